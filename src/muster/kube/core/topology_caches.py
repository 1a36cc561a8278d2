"""Three ways to live with NUMA topology reports, which come some time after a pod is bound.

A report says what each zone has free, and its *fingerprint* is a hash of the pods that it *covers*.
A cache turns the reports, and the pods that it knows of, into a *view* of each node's zones. A view
that is not *fresh* takes no aligned pod. A *dirty* node waits for a report that matches its pods.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.core.fingerprint import PREFIX, fingerprint, hash_of
from muster.kube.core.pods import ENDED, Pod
from muster.kube.numa import Report, is_exclusive
from muster.model.zones import Aligned, Charge, Zones

_MOST_IN_DOUBT = 8  # Up to this many pods, every combination is tried against a fingerprint.
_MOST_GONE = 64
_REVIEWS_FOR_A_REPORT = 12


class View(NamedTuple):
    zones: Zones | None
    fresh: bool
    generation: int
    report: str  # The resource version of the one behind it.


class TopologyCache:
    """The interface, and also `passthrough`, which believes the latest report.

    The caller tells it of each change to a node's pods, and then reads that node's view again.
    """

    def __init__(self, on_resync: Callable[[str, Report], None]) -> None:
        self.generation = 0
        self.dirty: dict[str, str] = {}  # Why, by node.
        self.reports: dict[str, Report] = {}  # The latest, believed or not.
        self._on_resync = on_resync

    def view(self, node: str) -> View:
        report = self.reports.get(node)
        zones, version = (report.zones, report.version) if report else (None, "")
        return View(zones, True, self.generation, version)

    def take_report(self, node: str, report: Report, pods: list[Pod]) -> None:
        self.reports[node] = report

    def drop_report(self, node: str) -> None:
        self.reports.pop(node, None)

    def pod_changed(self, node: str, pod: Pod) -> None:
        """Notes that a pod is being bound there, is bound there, or has changed."""

    def pod_gone(self, node: str, pod: Pod) -> None:
        """Notes that a pod was deleted, or was not bound after all."""

    def note_refusal(self, refuses: Callable[[Zones], bool]) -> None:
        """Notes that a pod fitted nowhere. `refuses` says whether given zones would refuse it."""

    def mark_dirty(self, node: str, why: str) -> None:
        pass

    def let_go(self, node: str) -> list[Aligned] | None:
        """What the view still shows as used, though its pods have gone. None if nobody knows."""
        return []

    def review(self) -> list[str]:
        """Returns the nodes whose views time has changed. Call it every few seconds."""
        return []

    def mismatch(self, node: str) -> str:
        """Why its latest report is not believed, if it is not."""
        return ""


class DiscardReserved(TopologyCache):
    """Believes the latest report, but a node is not fresh while a pod is being bound to it."""

    def __init__(self, on_resync: Callable[[str, Report], None]) -> None:
        super().__init__(on_resync)
        self._binding: dict[str, set[Pod]] = {}

    def view(self, node: str) -> View:
        view = super().view(node)
        if view.zones and node in self._binding:
            zones = replace(view.zones, doubt="a pod that is being bound")
            return view._replace(zones=zones, fresh=False)
        return view

    def pod_changed(self, node: str, pod: Pod) -> None:
        if pod.waiting:
            self._binding.setdefault(node, set()).add(pod)
        else:
            self.pod_gone(node, pod)

    def pod_gone(self, node: str, pod: Pod) -> None:
        self._binding.get(node, set()).discard(pod)
        if not self._binding.get(node, True):
            del self._binding[node]


@dataclass(eq=False)
class _Tenant:
    """A pod, as it bears on one node's reports."""

    key: str
    hash: int
    aligned: Aligned | None
    foreign: bool
    since: int  # How many reports the node had sent by then. Only a later one can cover it.
    admitted_since: int | None = None
    covered: bool = False  # By the report that is believed.
    ended: bool = False  # Some kubelets go on listing it.
    ended_since: int = -1
    gone: bool = False
    reviews: int = 0  # Since it was admitted, with no report that could show it.


@dataclass
class _Node:
    believed: Report
    reports: int = 0
    matched: bool = False  # Whether the latest report is the one believed, by its fingerprint.
    tenants: dict[Pod, _Tenant] = field(default_factory=dict)
    gone: list[_Tenant] = field(default_factory=list)  # A late report may still cover them.


class OverReserve(TopologyCache):
    """Believes a report only if its fingerprint shows which pods it covers. Charges the rest."""

    def __init__(self, on_resync: Callable[[str, Report], None]) -> None:
        super().__init__(on_resync)
        self._nodes: dict[str, _Node] = {}
        self._with_charges: set[str] = set()

    def view(self, node: str) -> View:
        state = self._nodes.get(node)
        if state is None:
            return View(None, True, self.generation, "")
        # A change of policy needs no fingerprint: it is true whatever pods there are.
        latest, believed = self.reports[node].zones, state.believed
        zones = replace(
            believed.zones,
            policy=latest.policy,
            pod_scope=latest.pod_scope,
            most_zones=latest.most_zones,
        )
        charged = self._charged(state)
        charges = (Charge(t.aligned, t.admitted_since is not None) for t in charged if t.aligned)
        is_fresh = not (zones.can_refuse and any(tenant.foreign for tenant in charged))
        doubt = latest.doubt if is_fresh else "another scheduler's pod that it has not yet reported"
        zones = replace(zones, charges=tuple(charges), doubt=doubt)
        return View(zones, not doubt, self.generation, believed.version)

    def take_report(self, node: str, report: Report, pods: list[Pod]) -> None:
        before = self.reports.get(node)
        self.reports[node] = report
        if before and before.version == report.version:
            return  # Listed again, which says nothing new of when it was made.
        if before and before.zones.doubt and self._nodes[node].believed is before:
            del self._nodes[node]  # It has never had one that could be read.
        is_first = node not in self._nodes
        state = self._nodes.setdefault(node, _Node(report))
        for pod in pods if is_first else ():
            self._note(state, pod)
        state.reports, state.matched = state.reports + 1, False
        self._resync(node, state, is_first=is_first)
        if is_first and not state.matched:
            # There is nothing better, so it is taken to cover what had started by then.
            for tenant in state.tenants.values():
                tenant.covered = tenant.admitted_since is not None
            self._note_charges(node, state)

    def drop_report(self, node: str) -> None:
        super().drop_report(node)
        self._nodes.pop(node, None)
        self.dirty.pop(node, None)
        self._with_charges.discard(node)

    def pod_changed(self, node: str, pod: Pod) -> None:
        if state := self._nodes.get(node):
            tenant = state.tenants.get(pod)
            if tenant and tenant.aligned != pod.aligned:  # Resized, which no fingerprint shows.
                self._retire(state, pod)
                tenant = None
            had_ended = tenant is not None and tenant.ended
            self._note(state, pod)
            if tenant is None and not pod.ours:
                self.mark_dirty(node, f"{pod.key} was bound by another scheduler")
            if tenant is None or state.tenants[pod].ended != had_ended:
                self._resync(node, state)

    def pod_gone(self, node: str, pod: Pod) -> None:
        if (state := self._nodes.get(node)) and pod in state.tenants:
            self._retire(state, pod)
            self._resync(node, state)

    def note_refusal(self, refuses: Callable[[Zones], bool]) -> None:
        for node in self._with_charges - self.dirty.keys():
            if (zones := self.view(node).zones) and refuses(zones):
                self.mark_dirty(node, "a pod was refused while others were charged to every zone")

    def mark_dirty(self, node: str, why: str) -> None:
        if node in self._nodes:
            self.dirty.setdefault(node, why)

    def let_go(self, node: str) -> list[Aligned] | None:
        state = self._nodes.get(node)
        if state is None or not state.matched:
            return None if state else []
        tenants = (*state.gone, *state.tenants.values())
        return [
            t.aligned for t in tenants if t.aligned and t.covered and t.ended_since == state.reports
        ]

    def review(self) -> list[str]:
        """Counts as covered, after a minute, the admitted pods that no report would show.

        An exporter is silent about a pod that its method leaves out, or that replaced its namesake.
        """
        changed = []
        for node in sorted(self._with_charges):
            state, report = self._nodes[node], self.reports[node]
            shown = {tenant.hash for tenant in state.gone if tenant.covered}
            for tenant in self._charged(state) if state.matched else ():
                is_unseen = tenant.hash in shown or not self._counts(report, tenant)
                tenant.reviews += is_unseen and tenant.admitted_since is not None
                if tenant.reviews >= _REVIEWS_FOR_A_REPORT:
                    tenant.covered = True
                    state.gone = [other for other in state.gone if other.hash != tenant.hash]
                    changed.append(node)
            self._note_charges(node, state)
        return changed

    def mismatch(self, node: str) -> str:
        state = self._nodes.get(node)
        if state is None or (state.matched and not self._charged(state)):
            return ""
        report = self.reports[node]
        if not report.fingerprint.startswith(PREFIX):
            given = report.fingerprint[:40]
            said = f"the fingerprint {given!r}" if given else "no fingerprint"
            return f"its report has {said}, and one of {PREFIX} is needed; or use another cache"
        counted = [t for t in state.tenants.values() if not t.ended and self._counts(report, t)]
        names = ", ".join(sorted(tenant.key for tenant in counted)[:120]) or "none"
        ours = fingerprint(tenant.hash for tenant in counted)
        return f"its report has {report.fingerprint}, and these pods make {ours}: {names}"

    def _note(self, state: _Node, pod: Pod) -> None:
        if pod not in state.tenants:
            hashed = hash_of(pod.namespace, pod.name)
            state.tenants[pod] = _Tenant(
                pod.key, hashed, pod.aligned, foreign=not pod.ours, since=state.reports
            )
        tenant = state.tenants[pod]
        if pod.phase in ENDED and not tenant.ended:
            tenant.ended, tenant.ended_since = True, state.reports
        if pod.phase != "Pending" and tenant.admitted_since is None:
            tenant.admitted_since = state.reports

    def _retire(self, state: _Node, pod: Pod) -> None:
        tenant = state.tenants.pop(pod)
        tenant.ended_since = tenant.ended_since if tenant.ended else state.reports
        tenant.ended = tenant.gone = True
        state.gone = [*state.gone[-_MOST_GONE:], tenant]

    def _charged(self, state: _Node) -> list[_Tenant]:
        listed = {stock.name for stock in state.believed.zones.stocks}
        return [
            tenant
            for tenant in state.tenants.values()
            if not (tenant.covered or tenant.ended)
            and tenant.aligned
            and any(name in listed for name, _ in tenant.aligned.whole)
        ]

    def _resync(self, node: str, state: _Node, *, is_first: bool = False) -> None:
        report = self.reports[node]
        covered = None if state.matched else self._pods_behind(report, state)
        if covered is not None:
            before = (state.believed.zones, self._charged(state))
            for tenant in state.tenants.values():
                # One that the method leaves out shows in any report that follows its admission.
                unseen = not self._counts(report, tenant) and _admitted_before(tenant, state)
                tenant.covered = tenant in covered or unseen
            # Reports come in order, so none will again cover one that an earlier one did and this
            # does not. One that none has covered may still turn up.
            state.gone = [t for t in state.gone if t in covered or not t.covered]
            for tenant in state.gone:
                tenant.covered = tenant in covered
            state.believed, state.matched = report, True
            if is_first or before != (report.zones, self._charged(state)):
                self.generation += 1
                self._on_resync(node, report)
        self._note_charges(node, state)

    def _note_charges(self, node: str, state: _Node) -> None:
        (self._with_charges.add if self._charged(state) else self._with_charges.discard)(node)
        if not state.matched:
            self.mark_dirty(node, "its latest report does not match its pods")
        elif node not in self._with_charges:
            self.dirty.pop(node, None)

    def _pods_behind(self, report: Report, state: _Node) -> set[_Tenant] | None:
        counted = [t for t in (*state.gone, *state.tenants.values()) if self._counts(report, t)]
        ended = [tenant for tenant in counted if tenant.ended]
        sure = [tenant for tenant in counted if tenant.covered and not tenant.ended]
        # A pod that takes the name of one that has gone looks the same in a fingerprint.
        reused = {tenant.hash for tenant in ended}
        new = [
            tenant
            for tenant in counted
            if not (tenant.covered or tenant.ended)
            if tenant.since < state.reports or tenant.foreign
            if tenant.hash not in reused or _admitted_before(tenant, state)
        ]
        hashes = [tenant.hash for tenant in sure]
        for guess in _guesses(new, ended):
            if fingerprint([*hashes, *(tenant.hash for tenant in guess)]) == report.fingerprint:
                return {*sure, *guess}
        return None

    def _counts(self, report: Report, tenant: _Tenant) -> bool:
        return not report.only_exclusive or is_exclusive(tenant.aligned, report.zones)


def _admitted_before(tenant: _Tenant, state: _Node) -> bool:
    return tenant.admitted_since is not None and tenant.admitted_since < state.reports


def _guesses(new: list[_Tenant], ended: list[_Tenant]) -> Iterator[list[_Tenant]]:
    """Yields sets of pods that a report may cover, likeliest first: they come and go in order."""
    started = [tenant for tenant in new if tenant.admitted_since is not None]
    arrivals = [started, *(new[:count] for count in range(len(new), -1, -1))]
    lingering = [[], [t for t in ended if not t.gone], [t for t in ended if t.covered], ended]
    lingering += [ended[-count:] for count in range(1, min(len(ended), _MOST_IN_DOUBT))]
    for still in lingering if ended else [[]]:
        yield from ([*some, *still] for some in arrivals)
    in_doubt = [*new, *ended[::-1]]
    for count in range(1, min(len(in_doubt), _MOST_IN_DOUBT) + 1):
        yield from map(list, combinations(in_doubt[:_MOST_IN_DOUBT], count))


CACHES = {
    "over-reserve": OverReserve,
    "discard-reserved": DiscardReserved,
    "passthrough": TopologyCache,
}
