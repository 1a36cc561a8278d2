"""Where the jobs of a dry run would land."""

from collections import Counter
from collections.abc import Collection, Iterable

from muster.control.jobs.dependencies import Scope, Siblings, is_unmet
from muster.control.jobs.kinds import kind_of
from muster.control.jobs.requests import resolve
from muster.control.jobs.waiting import wait_for, why_not_on
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import Caller
from muster.model.api.jobs import Applied, Landing
from muster.model.placement import request_of
from muster.model.request import Request
from muster.model.spec import JobSpec
from muster.model.states import Reason
from muster.scheduler import gang
from muster.scheduler.queue.fair_queue import Wait

# A dry run holds up the server, so it tries no more instances than this.
MAX_TRIAL_PLACEMENTS = 10_000
_NOT_TRIED = ("not_tried", f"a dry run tries only {MAX_TRIAL_PLACEMENTS:,} instances")


class Trial:
    """Places jobs one after another. Use it inside `Engine.trial`."""

    def __init__(self, cluster: Cluster, siblings: Siblings) -> None:
        self._cluster, self._siblings, self._budget = cluster, siblings, MAX_TRIAL_PLACEMENTS

    def place(self, spec: JobSpec, base: Request, by: Caller, plan: Applied) -> Landing:
        cluster, wanted = self._cluster, spec.count
        if spec.schedule:
            return Landing({}, wanted, Reason.SCHEDULED, "it runs at the times of its schedule")
        if job := cluster.jobs.get(plan.id or ""):
            base = request_of(spec, job.record.version)
            wanted -= self._make_way(job, spec, plan.action)
        if (kind := kind_of(spec)).is_tied_to_nodes:
            wanted = len(nodes := kind.nodes_for(cluster, base))
        if plan.action != "scaled" and not self._is_free_to_start(spec, by):
            words = f"it runs after {', '.join(list(spec.dependencies)[:3])}"
            return Landing({}, wanted, Reason.DEPENDENCY, words)
        if kind.is_tied_to_nodes:
            return self._land_on(nodes, base)
        indexes = range(spec.count - wanted, spec.count)[
            : min(spec.parallel or wanted, self._budget)
        ]
        landing = self._land(spec, (resolve(cluster, base, spec, by, i) for i in indexes), wanted)
        self._budget -= sum(landing.nodes.values())
        return landing

    def _is_free_to_start(self, spec: JobSpec, by: Caller) -> bool:
        scope = Scope(self._cluster, [by.user], self._siblings)
        return all(
            other.finished and not is_unmet(other, condition)
            if (other := scope.lookup(reference))
            else reference not in self._siblings
            for reference, condition in spec.dependencies.items()
        )

    def _make_way(self, job: LiveJob, spec: JobSpec, action: str) -> int:
        """Frees what a live service would give up, and returns how many instances would stay."""
        staying = freed = 0
        for index, attempts in job.attempts.items():
            if action == "scaled" and index < spec.count:
                staying += 1
            elif (freed := freed + 1) <= self._budget:
                for one in attempts:
                    self._cluster.engine.release(one.node, job.requests[one.version], one.grant)
        return staying

    def _land_on(self, nodes: list[str], request: Request) -> Landing:
        engine, tried = self._cluster.engine, nodes[: self._budget]
        fitting = [node for node in tried if engine.fits_on(node, request)]
        for node in fitting:
            engine.take(node, request)
        self._budget -= len(tried)
        landed, left = dict.fromkeys(fitting, 1), len(nodes) - len(fitting)
        if full := next((node for node in tried if node not in landed), None):
            return Landing(landed, left, *why_not_on(self._cluster, full, request))
        return Landing(landed, left, *(_NOT_TRIED if left else (None, "")))

    def _land(self, spec: JobSpec, resolved: Iterable[Request | Wait], wanted: int) -> Landing:
        engine, nodes = self._cluster.engine, Counter[str]()
        avoid: Collection[str] = ()
        if kind_of(spec).starts_together:
            resolved = list(resolved)
            members = [request for request in resolved if isinstance(request, Request)]
            _, room, avoid, _ = gang.fit(engine, members)
            if 0 < room < len(members):
                return Landing({}, wanted, *gang.too_little_room(room, wanted))
        for request in resolved:
            if isinstance(request, Wait):
                return Landing(nodes, wanted - nodes.total(), *request)
            if (place := next(gang.place_each(engine, [request], avoid), None)) is None:
                return Landing(nodes, wanted - nodes.total(), *wait_for(engine.explain(request)))
            nodes[place[0]] += 1
        left = wanted - nodes.total()
        if not left:
            return Landing(nodes, 0, None, "")
        if nodes.total() == spec.parallel:
            return Landing(nodes, left, "parallel_limit", f"at most {spec.parallel} run at a time")
        return Landing(nodes, left, *_NOT_TRIED)
