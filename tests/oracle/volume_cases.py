"""Random clusters whose probes have PersistentVolumeClaims."""

from tests.oracle.objects import (
    HOST,
    PROBES_PER_CLUSTER,
    ZONE,
    ZONES,
    Case,
    Uid,
    name_of,
    node_selector,
    owned_by,
    pod,
)

LIMITED = "limited.example.com"  # Nodes can attach only a few of its volumes.
MEASURED = "measured.example.com"  # It publishes its capacity.
PLAIN = "plain.example.com"
PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "anywhere": PLAIN,
    "zonal": PLAIN,
    "measured": MEASURED,
    "measured-zonal": MEASURED,
    "limited": LIMITED,
    "immediate": PLAIN,
}
DYNAMIC = {"anywhere": 2, "zonal": 3, "measured": 4, "measured-zonal": 2, "limited": 3}
ONCE, MANY, READ = "ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"


class VolumeCase(Case):
    def __init__(self, random):
        super().__init__(random)
        # No two volumes have one size: kube-scheduler breaks such a tie at random, and its choice
        # for one claim decides what is left for the next.
        self.sizes = random.sample(range(4, 120), 116)
        self.claims = []
        self.add_classes()
        self.add_capacities()
        for _ in range(random.randint(14, 20)):
            self.add_static_volume()
        for node in self.nodes:
            self.add_attach_limit(node)
        for number in range(PROBES_PER_CLUSTER):
            self.add_probe(f"probe-{number}")

    def add_classes(self):
        for name, provisioner in PROVISIONERS.items():
            mode = "Immediate" if name == "immediate" else "WaitForFirstConsumer"
            made = self.add("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode)
            if "zonal" in name:
                made["allowedTopologies"] = self.topologies()
        self.add("CSIDriver", MEASURED, spec={"storageCapacity": self.chance(0.9)})
        if self.chance(0.5):
            self.add("CSIDriver", PLAIN, spec={"storageCapacity": False})

    def topologies(self):
        zones = {"key": ZONE, "values": self.some(ZONES, 2)}
        hosts = {"key": HOST, "values": self.some(self.nodes, 4)}
        terms = self.random.choice([[[zones]], [[zones]], [[zones, hosts]], [[zones], [hosts]]])
        return [{"matchLabelExpressions": term} for term in terms]

    def add_capacities(self):
        """Those of the class `anywhere` must be ignored, as its driver does not ask for them."""
        for class_name in ["measured"] * 5 + ["measured-zonal"] * 4 + ["anywhere"]:
            made = self.add(
                "CSIStorageCapacity", self.new_name("room"), storageClassName=class_name
            )
            for field, probability in (("capacity", 0.9), ("maximumVolumeSize", 0.4)):
                if self.chance(probability):
                    made[field] = f"{self.random.choice([0, 10, 20, 50, 100, 200])}Gi"
            zones = {"key": ZONE, "operator": "In", "values": self.some(ZONES, 2)}
            made["nodeTopology"] = {
                "absent": None,
                "empty": {},
                "host": {"matchLabels": {HOST: self.random.choice(self.nodes)}},
                "zones": {"matchExpressions": [zones]},
            }[self.weighted({"absent": 2, "empty": 1, "host": 5, "zones": 3})]

    def add_attach_limit(self, node):
        """Also a running pod, whose claims use some of the limit whether bound or not."""
        if self.chance(0.85):
            driver = {"name": LIMITED, "nodeID": node}
            if self.chance(0.9):
                driver["allocatable"] = {"count": self.random.randint(1, 3)}
            self.add("CSINode", node, spec={"drivers": [driver]})
        claims = [self.add_claim("limited") for _ in range(self.random.randint(0, 2))]
        for claim in claims:
            if self.chance(0.7):
                self.bind(claim)
        volumes = [mount(number, claim) for number, claim in enumerate(claims)]
        self.objects.append(pod(f"on-{node}", nodeName=node, volumes=volumes))

    def add_volume(self, class_name):
        name, reach = self.new_name("volume"), self.reach()
        spec = {
            "storageClassName": class_name,
            "capacity": {"storage": f"{self.sizes.pop()}Gi"},
            "accessModes": [ONCE],
            "nodeAffinity": reach and {"required": reach},
        }
        if class_name != "local":
            spec["csi"] = {"driver": PROVISIONERS.get(class_name, PLAIN), "volumeHandle": name}
        elif reach:
            spec["local"] = {"path": f"/mnt/{name}"}
        else:
            spec["hostPath"] = {"path": f"/mnt/{name}"}
        return self.add("PersistentVolume", name, spec=spec, status={"phase": "Available"})

    def reach(self):
        host = node_selector(HOST, self.random.choice(self.nodes))
        zones = node_selector(ZONE, *self.some(ZONES, 2))
        return {
            "host": host,
            "zones": zones,
            "either": {"nodeSelectorTerms": host["nodeSelectorTerms"] + zones["nodeSelectorTerms"]},
            "not a zone": node_selector(ZONE, self.random.choice(ZONES), operator="NotIn"),
            "all": None,
        }[self.weighted({"host": 14, "zones": 3, "either": 1, "not a zone": 1, "all": 1})]

    def add_static_volume(self):
        volume = self.add_volume(self.weighted({"local": 14, "zonal": 2, "measured": 1, "": 1}))
        spec = volume["spec"]
        spec["accessModes"] = list(self.weighted({(ONCE,): 5, (ONCE, MANY, READ): 3, (MANY,): 1}))
        spec["volumeMode"] = self.weighted({"Filesystem": 5, "Block": 1})
        if self.chance(0.7):
            volume["metadata"]["labels"] = {"tier": self.random.choice(["fast", "slow"])}
        volume["status"]["phase"] = self.weighted({"Available": 14, "Pending": 1, "Released": 1})
        if self.chance(0.1):
            spec["claimRef"] = {"namespace": "default", "name": "someone-else"}

    def add_claim(self, class_name, name=None):
        size = self.random.choice(["1Gi", "10Gi", "20Gi", "21G", "50Gi", "80Gi"])
        spec = {
            "storageClassName": class_name,
            "accessModes": [ONCE],
            "resources": {"requests": {"storage": size}},
        }
        claim = self.add("PersistentVolumeClaim", name or self.new_name("claim"), spec=spec)
        self.claims.append(claim)
        return claim

    def bind(self, claim, *, completed=True):
        volume = self.add_volume(claim["spec"]["storageClassName"])
        volume["spec"]["claimRef"] = reference(claim)
        volume["status"]["phase"] = "Bound"
        claim["spec"]["volumeName"] = name_of(volume)
        claim["spec"]["resources"]["requests"] = volume["spec"]["capacity"]
        if completed:
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            claim["status"] = {"phase": "Bound"}

    def add_probe(self, name):
        """Several claims of one sort compete, for volumes or for attachments."""
        count = self.weighted({1: 5, 2: 4, 3: 1})
        sorts = {
            self.static_claim: 10,
            self.dynamic_claim: 8,
            self.limited_claim: 2,
            self.bound_claim: 3,
            self.promised_claim: 3,
            self.selected_claim: 2,
            self.stuck_claim: 1,
        }
        sort, volumes = self.weighted(sorts), []
        for number in range(count):
            if self.chance(0.15):
                volumes.append(self.ephemeral_volume(name, f"data-{number}"))
            elif self.claims and self.chance(0.1):
                claim = self.random.choice(self.claims)
                # kube-scheduler wants two volumes for an unbound claim that a pod names twice.
                if "volumeName" in claim["spec"] or not is_mounted(claim, volumes):
                    volumes.append(mount(number, claim))
            else:
                volumes.append(mount(number, sort()))
            if self.chance(0.4):
                sort = self.weighted(sorts)
        self.objects.append(pod(name, volumes=volumes))

    def static_claim(self):
        claim = self.add_claim("local")
        spec = claim["spec"]
        spec["accessModes"] = list(self.weighted({(ONCE,): 6, (MANY,): 1, (ONCE, READ): 1}))
        spec["volumeMode"] = self.weighted({"Filesystem": 8, "Block": 1})
        if self.chance(0.3):
            not_slow = {"key": "tier", "operator": "NotIn", "values": ["slow"]}
            selectors = [{"matchLabels": {"tier": "fast"}}, {"matchExpressions": [not_slow]}]
            spec["selector"] = self.random.choice(selectors)
        return claim

    def dynamic_claim(self):
        return self.add_claim(self.weighted(DYNAMIC))

    def limited_claim(self):
        return self.add_claim("limited")

    def bound_claim(self):
        claim = self.add_claim(self.random.choice(["local", "limited", "immediate", "missing"]))
        self.bind(claim, completed=self.chance(0.75))
        return claim

    def promised_claim(self):
        """A volume names the claim, which does not yet name the volume."""
        claim = self.static_claim() if self.chance(0.6) else self.dynamic_claim()
        volume = self.add_volume(claim["spec"]["storageClassName"])
        uid = self.weighted({reference(claim)["uid"]: 3, None: 3, "of-an-earlier-claim": 1})
        volume["spec"]["claimRef"] = reference(claim) | {"uid": uid}
        volume["status"]["phase"] = self.weighted({"Available": 3, "Pending": 1})
        return claim

    def selected_claim(self):
        claim = self.dynamic_claim() if self.chance(0.85) else self.static_claim()
        node = self.random.choice([*self.nodes, "node-that-has-gone"])
        claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": node}
        return claim

    def stuck_claim(self):
        """One that is not the scheduler's to bind."""
        return self.add_claim(self.random.choice(["immediate", "missing", ""]))

    def ephemeral_volume(self, pod_name, name):
        """With the claim that the controller manager would make for it."""
        claim = self.add_claim(self.weighted(DYNAMIC | {"local": 5}), f"{pod_name}-{name}")
        self.claims.remove(claim)
        claim["metadata"] |= owned_by(pod_name)
        return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}


def mount(number, claim):
    return {"name": f"data-{number}", "persistentVolumeClaim": {"claimName": name_of(claim)}}


def is_mounted(claim, volumes):
    return any(one.get("persistentVolumeClaim") == {"claimName": name_of(claim)} for one in volumes)


def reference(claim):
    name = name_of(claim)
    return {"namespace": "default", "name": name, "uid": Uid("PersistentVolumeClaim", name)}
