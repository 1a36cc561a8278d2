"""The Kubernetes scheduler's core, with the API server's part played by the test."""

from itertools import groupby

import msgspec

from muster.kube import objects
from muster.kube.claims.tracker import Write
from muster.kube.core import intake, placing, telling
from muster.kube.core.actions import Bind, Evict, Report, Tell
from muster.kube.core.fingerprint import fingerprint, hash_of
from muster.kube.core.view import ClusterView, Settings
from muster.kube.groups import PLUGINS
from muster.kube.live.decoding import decode
from tests.support import kube_objects


def read(document, kind):
    return decode(msgspec.Raw(msgspec.json.encode(document)), kind)


def merged(document, patch):
    if not isinstance(patch, dict):
        return patch
    changed = {key: merged((document or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in ((document or {}) | changed).items() if value is not None}


# By the plural in their paths.
_KINDS = {
    "persistentvolumeclaims": (objects.Claim, intake.take_claim, "default/"),
    "persistentvolumes": (objects.PersistentVolume, intake.take_volume, ""),
    "storageclasses": (objects.StorageClass, intake.take_storage_class, ""),
    "deviceclasses": (objects.DeviceClass, intake.take_device_class, ""),
    "resourceslices": (objects.ResourceSlice, intake.take_slice, ""),
    "resourceclaims": (objects.ResourceClaim, intake.take_resource_claim, "default/"),
}


class KubeWorld:
    def __init__(self, **settings):
        self.view = ClusterView(Settings(**settings), 1000.0)
        self.pods, self.actions, self.versions = {}, [], 0
        self.stored, self.writes = {}, []  # Claims and such, and the writes that have yet to land.

    def node(self, name, *arguments, **more):
        source, _ = read(kube_objects.node(name, *arguments, **more), objects.Node)
        intake.take_node(self.view, name, source)

    def pod(self, name, *arguments, phase="Pending", conditions=(), **more):
        self.versions += 1
        status = {"phase": phase, "conditions": conditions}
        self.pods[name] = kube_objects.pod(name, *arguments, **more) | {"status": status}
        self.pods[name]["metadata"] |= {"uid": f"uid-{self.versions}"}
        self.change(name)

    def group(self, name, minimum, api=PLUGINS, phase="", **more):
        document = kube_objects.pod_group(name, minimum, api, **more) | {"status": {"phase": phase}}
        intake.take_group(self.view, f"default/{name}", read(document, objects.PodGroup)[0], api)

    def gang(self, name, count, *arguments, **more):
        self.group(name, count)
        for number in range(count):
            self.pod(f"{name}-{number}", *arguments, **kube_objects.member_of(name), **more)

    def store(self, plural, document):
        (kind, take, prefix), name = _KINDS[plural], document["metadata"]["name"]
        self.versions += 1
        metadata = {"uid": f"uid-{self.versions}"} | document["metadata"]
        document = document | {"metadata": metadata | {"resourceVersion": str(self.versions)}}
        self.stored[plural, name] = document
        take(self.view, prefix + name, read(document, kind)[0])

    def patch(self, plural, name, patch):
        self.store(plural, merged(self.stored[plural, name], patch))

    def land(self, write):
        plural, name = write.path.split("/")[-2:]
        if self.stored[plural, name]["metadata"]["resourceVersion"] == write.version:
            self.patch(plural, name, msgspec.to_builtins(write.patch))

    def land_all(self):
        """Settles, and lets every write land, until there are no more. Returns the binds."""
        binds = self.settle()
        while self.writes:
            self.land(self.writes.pop(0))
            binds |= self.settle()
        return binds

    def change(self, name, **parts):
        for part, keys in parts.items():
            self.pods[name][part] |= keys
        intake.take_pod(self.view, f"default/{name}", *read(self.pods[name], objects.Pod))

    def delete(self, name):
        del self.pods[name]
        intake.take_pod(self.view, f"default/{name}", None)

    def report(self, name, free, pods, **more):
        self.versions += 1
        covers = fingerprint(hash_of("default", pod) for pod in pods)
        document = kube_objects.topology(name, free, **{"fingerprint": covers} | more)
        document["metadata"]["resourceVersion"] = str(self.versions)
        intake.take_topology(self.view, name, read(document, objects.Topology)[0])

    def settle(self, *, confirm=True):
        """Returns where pods were bound."""
        while placing.step(self.view, 100):
            pass
        actions, self.view.actions = self.view.actions, []
        self.actions += actions
        self.writes += [action for action in actions if isinstance(action, Write)]
        binds = {action.pod.name: action.node for action in actions if isinstance(action, Bind)}
        for name, node in binds.items() if confirm else ():
            self.change(name, spec={"nodeName": node})
        self.check()
        return binds

    def let_pass(self, seconds):
        binds = {}
        for _ in range(seconds):
            self.view.now += 1
            binds |= self.settle()
        return binds

    def of_kind(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    def evicted(self):
        return sorted(pod.name for action in self.of_kind(Evict) for pod in action.pods)

    def told(self, name):
        """The reason and the message in a pod's condition."""
        return [tell[1:3] for tell in self.of_kind(Tell) if tell.pod.name == name][-1]

    def phases(self, group):
        reports = (each for each in self.of_kind(Report) if each.gang.source.name == group)
        return [phase for phase, _ in groupby(each.status.phase for each in reports)]

    def message(self, name):
        return telling.wait_of(self.view, self.view.pods[f"default/{name}"]).message

    def check(self):
        view = self.view
        charged = [pod for pod in view.pods.values() if pod.charged]
        view.engine.check([(pod.charged[0], pod.request, pod.charged[1]) for pod in charged])
        assert view.priorities.total() == len(charged)
        assert len(view.queue) == len(view.queued)
        for pod in view.waiting:
            waiting = pod.waiting
            is_alone = pod.gang is None or pod.gang.has_minimum
            has_a_turn = waiting.queue_key if is_alone else pod.gang.starters or pod.gang.wait
            assert pod.node or has_a_turn or waiting.held or waiting.nominated or view.timers
