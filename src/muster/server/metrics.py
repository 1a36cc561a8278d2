"""Prometheus metrics. No label's values come from a user, a node or a plug-in."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from muster.control.state.cluster import Cluster
from muster.control.views import cards
from muster.control.views.overview import condition_of, overview
from muster.server.tallies import Buckets, Tallies

_CONDITIONS = ("ready", "cordoned", "draining", "disconnected", "unreachable")
_UNITS = {"cpu": "cpu_threads", "memory": "memory_bytes", "gpu": "gpus"}
_REPAIRS = ("pruned", "corrected", "replacing", "stopping", "orphan_found", "volume_found")


def render(cluster: Cluster, tallies: Tallies) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Metrics(cluster, tallies))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Metrics(Collector):
    def __init__(self, cluster: Cluster, tallies: Tallies) -> None:
        self._cluster, self._tallies = cluster, tallies

    def collect(self) -> Iterator[Metric]:
        cluster, tallies = self._cluster, self._tallies
        whole, cache = overview(cluster, with_nodes=False), cluster.engine.cache.counts
        tasks = (job for job in cluster.jobs.values() if job.record.kind == "task")
        oldest = min((key.since for job in tasks for key in job.queue_keys), default=cluster.now)
        used = cards.totals(cluster)
        for name, words, value in (
            ("gpus_busy", "Granted cards, times their load.", used["busy_milli"] / 1000),
            ("gpus_idle", "Granted cards with no load for 10 minutes.", used["idle_milli"] / 1000),
            ("gpu_memory_bytes", "What attempts use of their cards.", used["memory_bytes"]),
            ("gpu_shares_overrun", "Attempts beyond their share of a card.", used["over_share"]),
            ("nodes_with_faulty_gpus", "Nodes that have a faulty GPU.", len(whole.faulty)),
            ("jobs_live", "Jobs that have not finished.", whole.live_jobs),
            ("attempts_live", "Attempts that hold resources.", whole.attempts),
            ("queue_jobs", "Jobs that wait for room or quota.", whole.queued_jobs),
            ("queue_instances", "Their instances that have no attempt.", whole.queued_instances),
            (
                "queue_oldest_seconds",
                "The longest that a task among them has waited.",
                cluster.now - oldest,
            ),
            ("generation", "Changes to the scheduler's view.", whole.generation),
            (
                "operations_pending",
                "Operations with no outcome yet.",
                len(cluster.resources.operations),
            ),
        ):
            yield GaugeMetricFamily(f"muster_{name}", words, value)
        for name, words, value in (
            ("placements", "Attempts placed.", tallies.placed),
            ("shape_cache_hits", "Shapes found in the cache.", cache.hits),
            ("shape_cache_misses", "Shapes scored afresh.", cache.misses),
        ):
            yield CounterMetricFamily(f"muster_{name}", words, value)
        yield _histogram(
            "queue_wait",
            "From a task's submission to an instance's first placement.",
            tallies.waits,
        )
        yield _histogram(
            "placement", "Deciding, in each step that placed anything.", tallies.placing
        )
        yield _histogram("commit", "Storing a step's changes.", tallies.commits)
        nodes = GaugeMetricFamily("muster_nodes", "Nodes.", labels=["condition"])
        conditions = Counter(map(condition_of, cluster.nodes.values()))
        for condition in _CONDITIONS:
            nodes.add_metric([condition], conditions[condition])
        yield nodes
        for resource, name in _UNITS.items():
            words = "In all, granted to jobs, and used by anything on the nodes."
            family = GaugeMetricFamily(f"muster_{name}", words, labels=["state"])
            for state, amounts in (
                ("total", whole.total),
                ("granted", whole.granted),
                ("used", whole.used),
            ):
                if resource in amounts:
                    family.add_metric([state], amounts[resource])
            yield family
        repairs = CounterMetricFamily(
            "muster_repairs", "By the converger.", labels=["kind", "cause"]
        )
        others = CounterMetricFamily(
            "muster_events", "Every other event.", labels=["kind", "cause"]
        )
        for (kind, cause), count in sorted(tallies.events.items()):
            (repairs if kind in _REPAIRS else others).add_metric([kind, cause], count)
        yield from (repairs, others)


def _histogram(name: str, words: str, buckets: Buckets) -> Metric:
    counts = list(zip([*map(str, buckets.bounds), "+Inf"], accumulate(buckets.counts), strict=True))
    return HistogramMetricFamily(f"muster_{name}_seconds", words, counts, buckets.total)
