"""A stand-in for kubelets and their exporter: `single-numa-node`, pod scope, CPUs only."""

import threading
from contextlib import suppress
from http.client import HTTPException

from muster.kube.core.fingerprint import fingerprint, hash_of
from tests.support.control_plane import NODES, PODS, TOPOLOGIES
from tests.support.kube_objects import node, topology


class Kubelets:
    """It admits pods as they are bound, and reports only when told to, and so as late as wanted."""

    def __init__(self, plane, names, zone_cpus):
        self.plane, self.zone_cpus = plane, zone_cpus
        self.zones = {name: [{}, {}] for name in names}  # Each pod's CPUs.
        self.refused, self.seen = [], set()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._admit_all)
        for name in names:
            plane.call("POST", NODES, node(name, cpu=2 * zone_cpus))
            plane.call("POST", TOPOLOGIES, self._report_of(name))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()

    @property
    def used_cpus(self):
        return sum(sum(zone.values()) for zones in self.zones.values() for zone in zones)

    def report(self):
        with self._lock:
            reports = [self._report_of(name) for name in self.zones]
        for report in reports:
            self.plane.call("PATCH", f"{TOPOLOGIES}/{report['metadata']['name']}", report)

    def _report_of(self, name):
        zones = self.zones[name]
        pods = [hash_of("default", pod) for zone in zones for pod in zone]
        free = [self.zone_cpus - sum(zone.values()) for zone in zones]
        return topology(name, free, size=self.zone_cpus, fingerprint=fingerprint(pods))

    def _admit_all(self):
        while not self._stop.wait(0.05):
            with suppress(OSError, HTTPException):
                for name, pod in self.plane.items(PODS).items():
                    if name not in self.seen and pod["spec"].get("nodeName") in self.zones:
                        status = self._admit(name, pod)
                        self.plane.call("PATCH", f"{PODS}/{name}/status", {"status": status})
                        self.seen.add(name)

    def _admit(self, name, pod):
        cpus = int(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"])
        with self._lock:
            for zone in self.zones[pod["spec"]["nodeName"]]:
                if sum(zone.values()) + cpus <= self.zone_cpus:
                    zone[name] = cpus
                    return {"phase": "Running"}
        self.refused.append(name)
        return {"phase": "Failed", "reason": "TopologyAffinityError"}
