"""The Kubernetes scheduler's core, with the API server's part played by the test."""

import msgspec

from muster.kube import objects
from muster.kube.core import intake, placing
from muster.kube.core.actions import Bind
from muster.kube.core.fingerprint import fingerprint, hash_of
from muster.kube.core.view import ClusterView, Settings
from muster.kube.live.decoding import decode
from tests.support import kube_objects


def read(document, kind):
    return decode(msgspec.Raw(msgspec.json.encode(document)), kind)


class KubeWorld:
    def __init__(self, **settings):
        self.view = ClusterView(Settings(**settings), 1000.0)
        self.pods, self.actions, self.versions = {}, [], 0

    def node(self, name, *arguments, **more):
        source, _ = read(kube_objects.node(name, *arguments, **more), objects.Node)
        intake.take_node(self.view, name, source)

    def pod(self, name, *arguments, phase="Pending", **more):
        self.versions += 1
        self.pods[name] = kube_objects.pod(name, *arguments, **more) | {"status": {"phase": phase}}
        self.pods[name]["metadata"] |= {"uid": f"uid-{self.versions}"}
        self.change(name)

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

    def message(self, name):
        return placing.waiting_message(self.view, self.view.pods[f"default/{name}"])

    def check(self):
        view = self.view
        charged = [pod for pod in view.pods.values() if pod.charged]
        view.engine.check([(pod.charged[0], pod.request, pod.charged[1]) for pod in charged])
        assert view.priorities.total() == len(charged)
        assert len(view.queue) == len(view.queued)
        for pod in view.waiting:
            waiting = pod.waiting
            assert pod.node or waiting.queue_key or waiting.held or waiting.nominated or view.timers
