"""The objects of the engine's benchmark. Nodes and waiting pods are those of the kube baseline."""

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
SHAPES = [(cpu_milli, gib) for cpu_milli in (100, 250, 500, 1000, 2000) for gib in (1, 2, 4, 8)]
WHEN = "2026-01-01T00:00:00Z"


def node(index: int) -> dict:
    name = f"node-{index}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, ZONE: f"zone-{index % 10}"}},
        "status": {"allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"}},
    }


def pod(index: int, scenario: str, cpu_milli: int | None = None) -> dict:
    usual_cpu, gib = SHAPES[index % len(SHAPES)]
    labels = {"app": f"app-{index % len(SHAPES)}"}
    requests = {"cpu": f"{cpu_milli or usual_cpu}m", "memory": f"{gib}Gi"}
    spec = {"containers": [{"name": "main", "image": "pause", "resources": {"requests": requests}}]}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": HOST}
    if scenario == "spread":
        even = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [term | even]
    elif scenario == "anti-affinity":
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    metadata = {"name": f"pod-{index}", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def service(shape: int, count: int) -> dict:
    cpu_milli, gib = SHAPES[shape]
    resources = {"cpu": f"{cpu_milli}m", "memory": f"{gib}G"}
    return {
        "name": f"app-{shape}",
        "kind": "service",
        "command": "x",
        "count": count,
        "resources": resources,
    }


def running_pod(index: int) -> dict:
    """With the bulk of a real one. A fifth belong to StatefulSets, and have labels of their own."""
    app, name = f"app-{index % 3000}", f"app-{index % 3000}-{index}"
    labels = {"app": app, "team": f"team-{index % 30}", "pod-template-hash": f"{index % 3000:010x}"}
    if index % 5 == 0:
        labels["statefulset.kubernetes.io/pod-name"] = name
    requests = {"cpu": f"{100 + index % 7 * 50}m", "memory": f"{256 * (1 + index % 8)}Mi"}
    resources = {"requests": requests, "limits": {"memory": "4Gi"}}
    mounts = [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]
    container = {
        "name": "main",
        "image": f"example.org/{app}:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(5)],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "resources": resources,
        "volumeMounts": mounts,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
    }
    tolerations = [
        {
            "key": f"node.kubernetes.io/{key}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 300,
        }
        for key in ("not-ready", "unreachable")
    ]
    steps = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": f"team-{index % 30}",
            "uid": f"{index:036}",
            "creationTimestamp": WHEN,
            "labels": labels,
            "ownerReferences": [{"kind": "ReplicaSet", "name": app, "controller": True}],
        },
        "spec": {
            "containers": [container],
            "nodeName": f"node-{index % 5000}",
            "priority": 0,
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "tolerations": tolerations,
            "volumes": [
                {"name": "token", "projected": {"sources": [{"configMap": {"name": "ca"}}]}}
            ],
        },
        "status": {
            "phase": "Running",
            "conditions": [
                {"type": step, "status": "True", "lastProbeTime": None, "lastTransitionTime": WHEN}
                for step in steps
            ],
            "containerStatuses": [
                {
                    "name": "main",
                    "containerID": f"containerd://{index:064}",
                    "allocatedResources": requests,
                    "resources": resources,
                    "state": {"running": {"startedAt": WHEN}},
                    "volumeMounts": mounts,
                }
            ],
        },
    }
