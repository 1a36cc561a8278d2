"""Chooses a node for a request, or says why there is none. Every node is considered.

A request is a *shape*, which is judged against each node alone and cached, and an *affinity*, which
is judged against the work that is placed. Filters and scores run on whole columns; the *exact fit*
of cores and cards runs only on the winner. Choosing takes nothing: the caller then *charges* the
request to the node, and later *releases* it. Inside a `trial`, both are undone afterwards.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from muster.model.decisions import Candidate, Decision, Miss, NearMiss, Refusal, ScorePart
from muster.model.hardware import WHOLE_CARD
from muster.model.node import CPU, GPU, MEMORY, REVOCABLE
from muster.model.request import Request, Shape
from muster.model.selectors import NODE_NAME
from muster.model.spec import MAX_COUNT
from muster.model.wire.attempts import Grant
from muster.model.zones import Charge, Zones, ZoneScore
from muster.scheduler import explain
from muster.scheduler.cache import DEFAULT_BYTES, Entry, ShapeCache
from muster.scheduler.explain import ResidentsOf
from muster.scheduler.hardware.fit import fit
from muster.scheduler.rules.affinity import AFFINITY_RULES
from muster.scheduler.rules.base import UNFIT, Filter, Policy, Score, rounded
from muster.scheduler.rules.hardware import Stranding
from muster.scheduler.rules.inputs import ALL, Usage
from muster.scheduler.rules.mix import MixLearner
from muster.scheduler.rules.stranding import Gauge
from muster.scheduler.rules.topology_counts import TopologyCounts, job_of
from muster.scheduler.table import Column, NodeTable, NodeTraits

_MOST_PLANS = 4096
_MOST_PARTS = 16


class _AffinityPlan(NamedTuple):
    filters: list[Filter]
    scorers: list[Score]


_NO_AFFINITY = _AffinityPlan([], [])


class Engine:
    def __init__(self, generation: int = 0, cache_bytes: int = DEFAULT_BYTES) -> None:
        self.table = NodeTable(generation)
        self.cache = ShapeCache(self.table, Policy(), cache_bytes)
        self.topology_counts = TopologyCounts(self.table)
        self._all = Usage(self.table, ALL)
        self._plans: dict[Request, _AffinityPlan] = {}
        self._plans_version = -1
        self._learner = MixLearner()
        # Exact fits by row, for one generation, shape and policy. `grant_on` reuses the winner's.
        self._fits: dict[int, Grant | str] = {}
        self._fits_key: tuple[int, Shape, Policy] | None = None
        self._undo: list[Callable[[], object]] | None = None

    def set_node(self, node: NodeTraits) -> bool:
        """Adds or updates a node. Returns whether anything changed."""
        if node.hardware.gpus:
            self.cache.configure(replace(self.cache.policy, has_cards=True))
        if node.kept:
            self.cache.configure(replace(self.cache.policy, has_reservations=True))
        return self.table.set_node(node)

    def set_zones(self, node: str, zones: Zones | None) -> bool:
        if zones and not self.cache.policy.has_zones:
            self.cache.configure(replace(self.cache.policy, has_zones=True))
        if self._undo is not None:
            self._undo.append(partial(self.set_zones, node, self.zones_of(node)))
        return self.table.set_zones(self.table.rows[node], zones)

    def score_zones_by(self, strategy: ZoneScore) -> None:
        self.cache.configure(replace(self.cache.policy, zone_score=strategy))

    def zones_of(self, node: str) -> Zones | None:
        zones: Zones | None = self.table.zones[self.table.rows[node]]
        return zones

    def set_namespace(self, name: str, labels: Mapping[str, str]) -> None:
        if self.topology_counts.set_namespace(name, labels):
            self.table.note_change_elsewhere()

    def add_to_mix(self, request: Request, times: int = 1) -> None:
        """Adds work to the GPU mix that stranding is judged by, whether or not it will fit."""
        if request.shape.gpus and times and (mix := self._learner.add(request.shape, times)):
            self.cache.configure(replace(self.cache.policy, gauge=Gauge(mix)))

    def charge(
        self, node: str, request: Request, grant: Grant | None = None, sign: int = 1
    ) -> None:
        """Counts an instance as placed on a node. An exact fit's `grant` must be given."""
        row = self.table.rows[node]
        self.table.charge(row, request.shape, sign, grant)
        self.topology_counts.add(row, request.affinity, sign)
        if self._undo is not None:
            self._undo.append(partial(self.charge, node, request, grant, -sign))

    def release(self, node: str, request: Request, grant: Grant | None = None) -> None:
        self.charge(node, request, grant, -1)

    def take(self, node: str, request: Request) -> Grant:
        """Charges new work where it fits, in a trial or a simulation, and returns its grant.

        It also counts what a live scheduler tracks apart from charges: NUMA room, attached volumes
        and claims. So the next member of a gang sees all that this one took.
        """
        shape, grant = request.shape, self.grant_on(node, request)
        assert grant
        self.charge(node, request, grant)
        if shape.aligned and (zones := self.zones_of(node)) and zones.can_refuse:
            charge = Charge(shape.aligned, admitted=False, together=True)
            self.set_zones(node, replace(zones, charges=(*zones.charges, charge)))
        row = self.table.rows[node]
        for attachment in shape.attachments:
            new = attachment.count - sum(node in nodes for nodes in attachment.attached_at)
            if new and self.table.total.get(attachment.resource, self.table.zeros)[row]:
                self.table.charge(row, attached := Shape(((attachment.resource, new),)), 1)
                self._on_undo(partial(self.table.charge, row, attached, -1))
        for need in shape.needs:
            self._on_undo(self.table.supplies[need.supply].take(need.wanted, self.table.nodes[row]))
        return grant

    def give_back(self, node: str, request: Request, grant: Grant | None) -> None:
        """Releases placed work in a trial, with the claims that its `needs` say it holds."""
        self.release(node, request, grant)
        for need in request.shape.needs:
            self._on_undo(self.table.supplies[need.supply].give_back(need.wanted))

    def choose(self, request: Request, avoid: Collection[str] = ()) -> str | None:
        """The best node, or None. Of equals, the one that joined first."""
        if not self.table.count:
            return None
        entry = self.cache.entry(request.shape)
        if entry.fits_nowhere:
            return None
        row = self._best(entry, request.shape, self._scores(entry, self._plan(request), avoid))
        return None if row is None else self.table.nodes[row].name

    def grant_on(self, node: str, request: Request) -> Grant | None:
        """The CPU, memory and cards that it would hold there. None if the exact fit fails."""
        shape = request.shape
        if not shape.needs_exact_fit:
            amounts = dict(shape.amounts)
            revocable = amounts.get(REVOCABLE, 0)
            return Grant(amounts.get(CPU, 0), amounts.get(MEMORY, 0), revocable_milli=revocable)
        outcome = self._fit(self.table.rows[node], shape)
        return None if isinstance(outcome, str) else outcome

    def decide(self, request: Request, avoid: Collection[str] = ()) -> Decision | None:
        """As `choose`, with scores and runners-up. The winner is the first candidate."""
        table = self.table
        if not table.count:
            return None
        entry, plan = self.cache.entry(request.shape), self._plan(request)
        scores, found = self._scores(entry, plan, avoid), list[Candidate]()
        if scores is entry.scores:
            scores = scores.copy()
        while len(found) < explain.CANDIDATES:
            if (row := self._best(entry, request.shape, scores)) is None:
                break
            parts = self._own_parts(entry, row)
            if plan.scorers:
                parts = explain.score_parts(table, row, plan.scorers) + parts
            found.append(Candidate(table.nodes[row].name, rounded(scores.item(row)), parts))
            scores[row] = UNFIT
        if not found:
            return None
        reported = table.report_stamps[table.rows[found[0].node]]
        feasible = int(np.count_nonzero(scores != UNFIT)) + len(found)
        return Decision(table.generation, reported, table.count, feasible, found)

    def decide_at_once(
        self, request: Request, count: int, avoid: Collection[str] = ()
    ) -> list[Decision] | None:
        """What `decide` would give each of `count` instances in turn, or as many as fit.

        It is None unless each fills a node, so that placing one changes nothing for the others.
        """
        shape, table = request.shape, self.table
        if shape.needs or shape.aligned or shape.attachments or self.is_affected_by_others(request):
            return None
        if self.room_by_row(request, avoid).max() > 1:
            return None
        entry = self.cache.entry(shape)
        scores = self._scores(entry, _NO_AFFINITY, avoid)
        feasible = int(np.count_nonzero(scores != UNFIT))
        best = np.argsort(-scores, kind="stable")[:feasible].tolist()
        fitting = (row for row in best if not self._misfit(row, shape))
        rows = list(islice(fitting, count + explain.CANDIDATES - 1))
        found = [
            Candidate(table.nodes[row].name, rounded(scores.item(row)), self._own_parts(entry, row))
            for row in rows
        ]
        return [
            Decision(
                table.generation,
                table.report_stamps[row],
                table.count,
                feasible - n,
                found[n : n + explain.CANDIDATES],
            )
            for n, row in enumerate(rows[:count])
        ]

    def decide_on(self, node: str, request: Request) -> Decision | None:
        """As `decide`, for work that can go to this node only."""
        if not self.fits_on(node, request):
            return None
        table, only = self.table, [Candidate(node, 0, [])]
        return Decision(table.generation, table.report_stamps[table.rows[node]], 1, 1, only)

    def misses_on(self, node: str, request: Request) -> list[str]:
        """In words, what keeps it from this node."""
        row, filters = self.table.rows[node], self.cache.entry(request.shape).filters
        usage = Usage(self.table, row)
        refusing = [r for r in filters + self._plan(request).filters if not r.passes(usage)]
        words = [rule.miss(usage).message for rule in refusing]
        return words or list(filter(None, [self._misfit(row, request.shape)]))

    def feasible(self, request: Request) -> list[str]:
        if not self.table.count:
            return []
        scores = self._scores(self.cache.entry(request.shape), self._plan(request), ())
        rows = np.flatnonzero(scores != UNFIT).tolist()
        return [self.table.nodes[row].name for row in rows if not self._misfit(row, request.shape)]

    def fits_on(self, node: str, request: Request) -> bool:
        row = self.table.rows[node]
        if self.cache.entry(request.shape).scores[row] == UNFIT or self._misfit(row, request.shape):
            return False
        return all(rule.passes(Usage(self.table, row)) for rule in self._plan(request).filters)

    def most_of(
        self, request: Request, avoid: Collection[str] = (), *, if_empty: bool = False
    ) -> int:
        """An upper bound on how many instances fit at once, from amounts alone."""
        return (
            int(self.room_by_row(request, avoid, if_empty=if_empty).sum())
            if self.table.count
            else 0
        )

    def room_by_row(
        self, request: Request, avoid: Collection[str] = (), *, if_empty: bool = False
    ) -> Column:
        table, shape = self.table, request.shape
        entry, plan = self.cache.entry(shape), self._plan(request)
        fits = table.present if if_empty else self._scores(entry, _NO_AFFINITY, avoid) != UNFIT
        for rule in entry.filters + plan.filters if if_empty else ():
            fits = fits & rule.could_pass(self._all)
        is_alone = shape.host_ports or any(
            term.key == NODE_NAME and self.topology_counts.is_peer(request.affinity, term.peers)
            for term in request.affinity.apart
        )
        each: Column = fits * (1 if is_alone else MAX_COUNT)
        each[[table.rows[name] for name in avoid if name in table.rows]] = 0
        for name, amount in shape.amounts:
            if name != REVOCABLE:
                have = (self._all.potential if if_empty else self._all.free)(name)
                each = np.minimum(each, np.maximum(have, 0) // amount)
        for need in shape.needs:
            each = np.minimum(each, self._all.verdicts(need, if_empty=if_empty)["room"])
        return each

    def goes_by_amounts(self, request: Request) -> bool:
        """Whether free amounts alone decide if it fits on a node that suits it."""
        shape = request.shape
        return not (
            self.is_affected_by_others(request)
            or shape.needs_exact_fit
            or shape.host_ports
            or shape.needs
            or shape.aligned
            or shape.attachments
            or self.cache.policy.has_reservations
            or REVOCABLE in dict(shape.amounts)
        )

    def is_affected_by_others(self, request: Request) -> bool:
        """Whether a term about peers, its own or that of placed work, bears on where it goes."""
        return any(self._plan(request))

    def open_rows(self, request: Request) -> list[int]:
        """The rows that suit it, or would if the work on them were gone."""
        verdict = self.table.present
        for rule in self.cache.entry(request.shape).filters if self.table.count else ():
            verdict = verdict & (rule.could_pass if rule.reads_usage else rule.passes)(self._all)
        rows: list[int] = np.flatnonzero(verdict).tolist()
        return rows

    def explain(self, request: Request) -> Refusal:
        """How many nodes each rule refuses. The exact fit is counted only if no node is left."""
        if not self.table.count:
            return Refusal(self.table.generation, 0, 0, True, [], "no node has joined the cluster")
        shape = request.shape
        entry, plan = self.cache.entry(shape), self._plan(request)
        is_job = job_of(request.affinity) is not None  # Pods are told other settings.
        whose = request if plan.filters else is_job
        if entry.refusal is None or entry.refusal[0] != whose:
            fits = self._best(entry, shape, self._scores(entry, plan, ())) is not None
            misfit = None if fits else lambda row: self._misfit(row, shape)
            filters = entry.filters + plan.filters
            entry.refusal = (whose, explain.refusal(self.table, filters, misfit, is_job=is_job))
        return entry.refusal[1]

    def nearest(self, request: Request, residents_of: ResidentsOf) -> list[NearMiss]:
        """The nodes that came closest to taking it: what each lacks, and which jobs hold that.

        The engine does not know whose its charges are, so the caller says who is on a node.
        """
        nodes, found = self.table.nodes, []
        for row, misses in self._near_misses(request):
            for rule, miss in misses:
                residents = (r for n in rule.neighbours(row) for r in residents_of(nodes[n].name))
                miss.holders = explain.holders(rule, miss.resource, residents)
            found.append(NearMiss(nodes[row].name, [miss for _, miss in misses]))
        return found

    def _near_misses(self, request: Request) -> Iterable[tuple[int, list[tuple[Filter, Miss]]]]:
        if not self.table.count:
            return []
        filters = self.cache.entry(request.shape).filters + self._plan(request).filters
        return explain.near_misses(
            self.table, filters, lambda row: self._misfit(row, request.shape)
        )

    def helped_since(self, generation: int) -> Callable[[Request, Collection[str]], bool]:
        """Returns a test of whether work that fitted nowhere at that generation fits now.

        Most work is ruled out cheaply, by the most that is free on the nodes that changed.
        """
        table = self.table
        changed = table.changed_since(generation)
        nodes = Usage(table, ALL if changed is None else np.array(changed, np.intp))
        relieved = table.relief_generation > generation
        most_free: dict[str, int] = {}

        def fits_now(request: Request, avoid: Collection[str] = ()) -> bool:
            affinity = request.affinity
            if not (relieved or affinity.near or affinity.spreads):
                return False  # Placing other work can help only `near` and spreads.
            if not (affinity.near or affinity.apart or self._may_be_barred(request, generation)):
                for resource, amount in request.shape.amounts:
                    if resource not in most_free:
                        most_free[resource] = int(nodes.free(resource).max(initial=0))
                    if amount > most_free[resource] and resource != REVOCABLE:
                        return False
            return self.choose(request, avoid) is not None

        return fits_now

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes, on the way out, every charge and release made inside, and their generations.

        Trials nest: an inner one sees the outer one's charges, and undoes only its own.
        """
        bookmark, cache, outer = self.table.bookmark(), self.cache, self._undo
        undo: list[Callable[[], object]] = []
        self.cache, self._undo = ShapeCache(self.table, cache.policy, cache.limit_bytes), undo
        try:
            yield
        finally:
            self._undo = None  # Undoing is not itself recorded.
            for step in reversed(undo):
                step()
            self.table.rewind(bookmark)
            self.cache, self._undo = cache, outer
            self._fits_key = None  # The generations that it knew will be used again.

    def check(self, placed: Sequence[tuple[str, Request, Grant | None]]) -> None:
        """Asserts that the table and the topology counts equal a rebuild from `placed`."""
        table, fresh = self.table, NodeTable()
        for node in table.nodes:
            fresh.set_node(node)
        for name, request, grant in placed:
            fresh.charge(table.rows[name], request.shape, 1, grant)
        assert np.array_equal(table.cards.sum(axis=1), fresh.cards.sum(axis=1))
        for resource, free in table.free.items():
            assert np.array_equal(free, fresh.free.get(resource, fresh.zeros))
        assert {key: list(held) for key, held in table.ports.items()} == {
            key: list(held) for key, held in fresh.ports.items()
        }
        self.topology_counts.check((table.rows[name], r.affinity) for name, r, _ in placed)

    def _on_undo(self, step: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(step)

    def _best(self, entry: Entry, shape: Shape, scores: Column) -> int | None:
        """The best row that passes the exact fit. One that fails is UNFIT until it changes."""
        while scores[row := int(scores.argmax())] != UNFIT:
            if not self._misfit(row, shape):
                return row
            scores[row] = entry.scores[row] = UNFIT
        entry.fits_nowhere = scores is entry.scores or entry.scores.max() == UNFIT
        return None

    def _own_parts(self, entry: Entry, row: int) -> list[ScorePart]:
        """The shape's scores on a row, in words. Cached, since runners-up tend to recur."""
        key = (row, self.table.stamps[row])
        if key not in entry.parts:
            if len(entry.parts) >= _MOST_PARTS:
                entry.parts.clear()
            entry.parts[key] = explain.score_parts(self.table, row, entry.scorers)
        return entry.parts[key]

    def _misfit(self, row: int, shape: Shape) -> str:
        outcome = self._fit(row, shape) if shape.needs_exact_fit else ""
        return outcome if isinstance(outcome, str) else ""

    def _fit(self, row: int, shape: Shape) -> Grant | str:
        table, policy = self.table, self.cache.policy
        if (key := (table.generation, shape, policy)) != self._fits_key:
            self._fits, self._fits_key = {}, key
        if row not in self._fits:
            machine, node, loss = table.machine(row), Usage(table, row), {}
            if shape.gpus and node.only.only_counts_cards:
                shape = replace(shape, gpus=0, gpu_milli=0)
            if shape.gpu_milli < WHOLE_CARD and shape.gpus:
                levels = {card.uuid: machine.free_milli(card) for card in machine.cards}
                if len({level for level in levels.values() if level >= shape.gpu_milli}) > 1:
                    by_level = Stranding.for_shape(shape, policy).loss_by_level(node)
                    loss = {uuid: by_level.get(level, 0) for uuid, level in levels.items()}
                kept = node.kept_from(shape.user, GPU) if policy.has_reservations else 0
                if kept and (node.whole_cards() - 1) * WHOLE_CARD < kept:
                    loss |= {uuid: np.inf for uuid, level in levels.items() if level == WHOLE_CARD}
            self._fits[row] = fit(machine, shape, int(node.free(CPU)), loss)
        return self._fits[row]

    def _may_be_barred(self, request: Request, generation: int) -> bool:
        """Whether a change on one node can have opened another to it."""
        counts = self.topology_counts
        required = any(spread.required for spread in request.affinity.spreads)
        return required or counts.has_placed_terms or counts.term_ended_at > generation

    def _scores(self, entry: Entry, plan: _AffinityPlan, avoid: Collection[str]) -> Column:
        scores, fits = entry.scores, None
        for scorer in plan.scorers:
            scores = scores + scorer.points(self._all)
        for rule in plan.filters:
            fits = rule.passes(self._all) if fits is None else fits & rule.passes(self._all)
        if fits is not None:
            scores = np.where(fits, scores, UNFIT)
        if avoid:
            scores = scores.copy()
            scores[[self.table.rows[name] for name in avoid]] = UNFIT
        return scores

    def _plan(self, request: Request) -> _AffinityPlan:
        affinity, counts = request.affinity, self.topology_counts
        has_terms = affinity.spreads or affinity.apart or affinity.near or affinity.preferred
        if not (has_terms or counts.has_placed_terms):
            return _NO_AFFINITY
        counts.refresh()
        if self._plans_version != counts.version or len(self._plans) > _MOST_PLANS:
            self._plans, self._plans_version = {}, counts.version
        plan = self._plans.get(request)
        if plan is None:
            rules = [rule for kind in AFFINITY_RULES for rule in kind.between(request, counts)]
            plan = self._plans[request] = _AffinityPlan(
                [rule for rule in rules if isinstance(rule, Filter)],
                [rule for rule in rules if isinstance(rule, Score)],
            )
        return plan
