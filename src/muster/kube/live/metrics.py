"""Prometheus metrics, read from the view when they are asked for."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from muster.kube.core.pods import Pod
from muster.kube.live.scheduler import Scheduler

_COUNTS = {
    "bound": "Pods bound.",
    "bind_failures": "Binds that were refused and undone.",
    "preemptions": "Pods evicted for one of higher priority.",
    "gang_timeouts": "Times that a gang stayed half bound for its whole timeout.",
    "admission_refusals": "Pods that a kubelet refused at admission.",
    "lasting_mismatches": "Alarms about a node whose topology report does not match its pods.",
    "events_dropped": "Events that could not be sent.",
}


class Metrics(Collector):
    def __init__(self, current: Callable[[], Scheduler | None]) -> None:
        self._current = current

    def collect(self) -> Iterator[Metric]:
        scheduler = self._current()
        yield GaugeMetricFamily("muster_kube_leading", "Whether this one leads.", bool(scheduler))
        if scheduler is None:
            return
        view, cache = scheduler.view, scheduler.view.engine.cache.counts
        for name, words in _COUNTS.items():
            yield CounterMetricFamily(f"muster_kube_{name}", words, view.counts[name])
        for name, words, value in (
            ("placing_seconds", "Time spent deciding.", scheduler.placing_s),
            ("shape_cache_hits", "Shapes found in the cache.", cache.hits),
            ("shape_cache_misses", "Shapes scored afresh.", cache.misses),
        ):
            yield CounterMetricFamily(f"muster_kube_{name}", words, value)
        topology = view.topology
        for name, words, value in (
            ("current", "Whether every watch is up to date.", scheduler.is_current),
            ("nodes", "Nodes.", view.engine.table.count),
            ("view_generation", "Changes to the view of the nodes.", view.engine.table.generation),
            (
                "topology_generation",
                "Resyncs that changed the topology cache.",
                topology.generation,
            ),
            ("dirty_nodes", "Nodes that await a matching topology report.", len(topology.dirty)),
        ):
            yield GaugeMetricFamily(f"muster_kube_{name}", words, value)
        states = Counter(map(_state_of, view.waiting))
        waiting = GaugeMetricFamily(
            "muster_kube_waiting_pods", "Our pods that are not yet bound.", labels=["state"]
        )
        for state in ("queued", "held", "nominated", "binding"):
            waiting.add_metric([state], states[state])
        yield waiting


def _state_of(pod: Pod) -> str:
    assert pod.waiting
    if pod.node:
        return "binding"
    return "held" if pod.waiting.held else "nominated" if pod.waiting.nominated else "queued"
