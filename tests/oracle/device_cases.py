"""Random clusters whose probes have ResourceClaims, with nothing that is alpha in 1.34."""

from tests.oracle.objects import (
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

GPU, NIC, LINK = "gpu.nvidia.com", "nic.example.com", "link.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
MODELS = [
    ("NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", "40Gi"),
    ("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "81559Mi"),
    ("NVIDIA L4", "Ada Lovelace", "8.9.0", "24G"),
]

# No selector can fail on a device that its class lets through. Whether kube-scheduler met such a
# failure would depend on the order in which it tried pools, and that is random.
OF_GPU, OF_NIC, OF_LINK = (f"device.attributes['{driver}']" for driver in (GPU, NIC, LINK))
MEMORY = f"device.capacity['{GPU}'].memory"
CLASSES = {
    "gpu": [f"device.driver == '{GPU}' && {OF_GPU}.type == 'gpu'"],
    "big-gpu": [f'device.driver == "{GPU}"', f"{MEMORY}.compareTo(quantity('40Gi')) >= 0"],
    "nic": [f"device.driver == '{NIC}'"],
    "link": [f"device.driver == '{LINK}'"],
    "any": [],
}
GPU_SELECTORS = [
    f"{OF_GPU}.productName == 'NVIDIA L4'",
    f"{OF_GPU}.index == 0 || {OF_GPU}.index == 2",
    f"{OF_GPU}.index in [1, 2, 3]",
    f"{OF_GPU}.architecture in ['Hopper', 'Ampere']",
    f"{OF_GPU}.productName.lowerAscii().matches('^.*[ah]100.*$')",
    f"{OF_GPU}.productName.matches('H100|L4')",
    f"!{OF_GPU}.productName.contains('A100')",
    f"has({OF_GPU}.nvlink) && {OF_GPU}.nvlink",
    f"!('nvlink' in {OF_GPU})",
    f"{OF_GPU}.?nvlink.orValue(true)",
    f"cel.bind(gpu, {OF_GPU}, gpu.index < 2 && gpu.architecture != 'Ampere')",
    f"{MEMORY}.isGreaterThan(quantity('40Gi'))",
    f"{MEMORY}.compareTo(quantity('24Gi')) >= 0",
    f"{MEMORY}.isLessThan(quantity('43G'))",
    f"{MEMORY} == quantity('40960Mi')",
    f"{OF_GPU}.cudaComputeCapability.isGreaterThan(semver('8.0.0'))",
    f"{OF_GPU}.driverVersion.compareTo(semver('550.100.0')) >= 0",
    f"{OF_GPU}.cudaComputeCapability.major() == 8",
    "device.attributes['resource.kubernetes.io'].?pcieRoot.orValue('') == 'pci0'",
    "!has(device.attributes['unknown.example.com'].model)",
]
SELECTORS = {
    "gpu": GPU_SELECTORS,
    "big-gpu": GPU_SELECTORS,
    "nic": [f"{OF_NIC}.speed >= 200", f"{OF_NIC}.?rdma.orValue(false)", f"{OF_NIC}.rdma || true"],
    "link": [f"{OF_LINK}.fabric == 'a'", f"{OF_LINK}['fabric'].startsWith('b')"],
    "any": [
        f"device.driver in ['{NIC}', '{LINK}']",
        f"has({OF_GPU}.index) && {OF_GPU}.index > 0",
        f"{OF_NIC}.?speed.orValue(0) == 400",
        f"'memory' in device.capacity['{GPU}']",
        "device.attributes['unknown.example.com'].?model.hasValue()",
    ],
    "missing": ["true"],
}


class DeviceCase(Case):
    def __init__(self, random):
        super().__init__(random)
        self.free = []  # Each device's place in an allocation, and the nodes that reach it.
        self.shared = []
        self.has_incomplete_pools = self.chance(0.4)
        for name, expressions in CLASSES.items():
            self.add("DeviceClass", name, spec={"selectors": cel(expressions)})
        for node in self.nodes:
            if self.chance(0.9):
                self.add_pool(GPU, node, {"nodeName": node}, self.gpus)
            if self.chance(0.7):
                self.add_pool(NIC, node, {"nodeName": node}, self.nics)
        if self.chance(0.7):
            self.add_pool(LINK, "everywhere", {"allNodes": True}, self.links)
        for zone in self.some(ZONES, 2):
            self.add_pool(LINK, zone, {"nodeSelector": node_selector(ZONE, zone)}, self.links)
        random.shuffle(self.free)
        for _ in range(len(self.free) // 6):
            self.allocated_claim()
        for number in range(PROBES_PER_CLUSTER):
            self.add_probe(f"probe-{number}")

    def gpus(self):
        model, version = self.random.choice(MODELS), self.random.choice(["550.54.15", "570.86.10"])
        for index in range(self.random.randint(1, 5)):
            product, architecture, capability, memory = (
                self.random.choice(MODELS) if self.chance(0.25) else model
            )
            attributes = {
                "type": {"string": self.weighted({"gpu": 12, "mig": 1})},
                "index": {"int": index},
                "productName": {"string": product},
                # A name may be written with its driver's domain or without.
                self.random.choice(["", f"{GPU}/"]) + "architecture": {"string": architecture},
                "cudaComputeCapability": {"version": capability},
                "driverVersion": {"version": version},
            }
            yield {
                "name": f"gpu-{index}",
                "attributes": attributes | self.flag("nvlink") | self.root(),
                "capacity": {"memory": {"value": memory}},
            }

    def nics(self):
        for index in range(self.random.randint(1, 2)):
            speed = {"speed": {"int": self.random.choice([100, 200, 400])}}
            yield {"name": f"nic-{index}", "attributes": speed | self.flag("rdma") | self.root()}

    def links(self):
        for index in range(self.random.randint(1, 2)):
            fabric = {"fabric": {"string": self.random.choice("ab")}}
            yield {"name": f"link-{index}", "attributes": fabric}

    def flag(self, name):
        return {name: {"bool": self.chance(0.6)}} if self.chance(0.6) else {}

    def root(self):
        return {ROOT: {"string": self.random.choice(["pci0", "pci1"])}} if self.chance(0.9) else {}

    def add_pool(self, driver, name, reach, make_devices):
        def add_slice(devices, generation, count):
            pool = {"name": name, "generation": generation, "resourceSliceCount": count}
            spec = {"driver": driver, "pool": pool, "devices": devices} | reach
            self.add("ResourceSlice", self.new_name("slice"), spec=spec)

        devices = list(make_devices())
        parts = [devices[::2], devices[1::2]] if self.chance(0.35) else [devices]
        missing = self.has_incomplete_pools and self.chance(0.2)
        for part in parts:
            add_slice(part, 2, len(parts) + missing)
        if self.chance(0.3):
            add_slice(list(make_devices()), 1, 1)
        nodes = only(reach["nodeName"]) if "nodeName" in reach else reach.get("nodeSelector")
        for device in devices:
            self.free.append(({"driver": driver, "pool": name, "device": device["name"]}, nodes))

    def add_claim(self, devices):
        return self.add("ResourceClaim", self.new_name("claim"), spec={"devices": devices})

    def allocated_claim(self):
        """With admin access it leaves its device free for others."""
        result, nodes = self.free.pop()
        access = {"adminAccess": True} if self.chance(0.15) else {}
        request = {"name": "it", "exactly": {"deviceClassName": "any"} | access}
        claim = self.add_claim({"requests": [request]})
        results = [{"request": "it"} | result | access]
        claim["status"] = {"allocation": {"devices": {"results": results}, "nodeSelector": nodes}}
        return claim

    def add_probe(self, name):
        entries, statuses, taken = [], [], []
        count = self.weighted({1: 6, 2: 3})
        for number in range(count):
            entry = {"name": f"devices-{number}"}
            sort = self.weighted({"own": 8, "template": 5, "shared": 2, "allocated": 2})
            others = [claim for claim in self.shared if claim not in taken]
            if sort == "template":
                claim = self.claim_from_template(name, entry)
                statuses.append({"name": entry["name"], "resourceClaimName": name_of(claim)})
            else:
                if sort == "shared" and others:
                    claim = self.random.choice(others)
                elif sort == "allocated" and self.free:
                    claim = self.allocated_claim()
                    if self.chance(0.5):
                        user = {"resource": "pods", "name": name, "uid": Uid("Pod", name)}
                        claim["status"]["reservedFor"] = [user]
                else:
                    claim = self.add_claim(self.wanted())
                entry["resourceClaimName"] = name_of(claim)
                taken.append(claim)
            entries.append(entry)
        self.shared += taken
        probe = pod(name, resourceClaims=entries)
        probe["spec"]["containers"][0]["resources"]["claims"] = [
            {"name": entry["name"]} for entry in entries
        ]
        if statuses:
            probe["status"] = {"resourceClaimStatuses": statuses}
        self.objects.append(probe)

    def claim_from_template(self, pod_name, entry):
        """Adds a template to a pod's entry, and makes its claim as the controller manager would."""
        claim = self.add_claim(self.wanted())
        claim["metadata"] |= owned_by(pod_name)
        claim["metadata"]["annotations"] = {"resource.kubernetes.io/pod-claim-name": entry["name"]}
        entry["resourceClaimTemplateName"] = self.new_name("template")
        self.add("ResourceClaimTemplate", self.new_name("template"), spec={"spec": claim["spec"]})
        return claim

    def wanted(self):
        return self.weighted({self.plain: 6, self.overlapping: 2, self.matched: 3})()

    def plain(self):
        requests = []
        for number in range(self.weighted({1: 4, 2: 1})):
            if self.chance(0.25):
                requests.append(first_available(f"r{number}", self.ask(), self.fallback()))
            else:
                access = {"adminAccess": True} if self.chance(0.1) else {}
                requests.append({"name": f"r{number}", "exactly": self.ask() | access})
        return {"requests": requests}

    def overlapping(self):
        """The first devices that suit the wide request are those that the narrow one needs."""
        wide = {"deviceClassName": "gpu", "count": self.random.randint(1, 2)}
        narrow = cel([f"{OF_GPU}.index {self.random.choice(['== 0', '<= 1', 'in [0, 2]'])}"])
        first = {"name": "wide", "exactly": wide}
        if self.chance(0.3):
            first = first_available("wide", wide, self.fallback())
        second = {"name": "narrow", "exactly": {"deviceClassName": "gpu", "selectors": narrow}}
        return {"requests": [first, second]}

    def matched(self):
        """Devices that must agree in an attribute, which some of them may lack."""
        gpus = {"deviceClassName": "gpu", "count": self.weighted({1: 2, 2: 3, 3: 1})}
        requests, scopes = [{"name": "gpus", "exactly": gpus}], [None, ["gpus"]]
        if self.chance(0.3):
            requests = [first_available("gpus", gpus, self.fallback())]
            scopes.append(["gpus/choice-0"])
        attributes = ["productName", "architecture", "nvlink", "cudaComputeCapability"]
        attribute = f"{GPU}/{self.random.choice(attributes)}"
        constraints = [{"matchAttribute": attribute, "requests": self.random.choice(scopes)}]
        if self.chance(0.5):
            requests.append({"name": "nic", "exactly": {"deviceClassName": "nic"}})
            near = {"matchAttribute": ROOT, "requests": self.random.choice([None, ["gpus", "nic"]])}
            constraints = self.random.choice([[near], [near], constraints, [near, *constraints]])
        return {"requests": requests, "constraints": constraints}

    def ask(self):
        asked = self.fallback()
        if self.chance(0.2):
            del asked["count"]
            asked["allocationMode"] = "All"
        return asked

    def fallback(self):
        """Never All: in a later choice, kube-scheduler 1.34 checks only the first device."""
        weights = {"gpu": 20, "big-gpu": 5, "nic": 5, "link": 7, "any": 6, "missing": 0.5}
        class_name = self.weighted(weights)
        selectors = self.random.choices(SELECTORS[class_name], k=self.weighted({0: 3, 1: 6, 2: 1}))
        count = self.weighted({1: 12, 2: 4, 3: 1})
        return {"deviceClassName": class_name, "selectors": cel(selectors), "count": count}


def cel(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def first_available(name, *asks):
    choices = [{"name": f"choice-{number}"} | ask for number, ask in enumerate(asks)]
    return {"name": name, "firstAvailable": choices}


def only(node):
    """The selector that kube-scheduler writes for a device of one node."""
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}
