"""Short ways to write Kubernetes objects."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def thing(kind, name, labels=None, metadata=None, **body):
    version = "apps/v1" if kind.endswith(("Set", "Deployment")) else "v1"
    metadata = {"name": name, "labels": labels or {}} | (metadata or {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata} | body


def node(name, cpu=4, spec=None, **labels):
    allocatable = {"cpu": cpu, "memory": "8Gi", "pods": 110}
    return thing(
        "Node", name, {"host": name} | labels, spec=spec or {}, status={"allocatable": allocatable}
    )


def pod_spec(cpu=1, **spec):
    return {"containers": [{"name": "c", "resources": {"requests": {"cpu": cpu}}}]} | spec


def pod(name, labels=None, metadata=None, status=None, **spec):
    return thing("Pod", name, labels, metadata, spec=pod_spec(**spec), status=status or {})


def workload(kind, name, template=None, metadata=None, status=None, **spec):
    labels = {"app": name.split("-")[0]}
    template = {"metadata": {"labels": labels}, "spec": template or pod_spec()}
    spec = {"selector": {"matchLabels": labels}, "template": template} | spec
    return thing(kind, name, labels, metadata, spec=spec, status=status or {})


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def term(key, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def spread(key, when="DoNotSchedule", **keys):
    return term(key, app="web") | {"maxSkew": 1, "whenUnsatisfiable": when} | keys
