"""The rules that span nodes: affinity, anti-affinity and spread, with Kubernetes' meaning.

They read the topology counts afresh for each placement, and never enter the shape cache.
A new one is a class here with `@register`. It judges domains, which `by_row` turns into nodes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import ClassVar, Self, TypeVar

import numpy as np

from muster.model.decisions import Miss, ScorePart
from muster.model.request import Request, Spread
from muster.model.selectors import NODE_NAME, selector_text
from muster.model.wording import counted
from muster.scheduler.rules.base import POINTS_PER_WEIGHT, Filter, Score
from muster.scheduler.rules.inputs import Usage, Values
from muster.scheduler.rules.topology_counts import (
    PlacedTerm,
    Scope,
    Subject,
    Tally,
    TopologyCounts,
    job_of,
)
from muster.scheduler.table import Column


@dataclass
class AffinityRule:
    counts: TopologyCounts
    tally: Tally

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> Iterable[Self]:
        raise NotImplementedError

    @property
    def domain(self) -> str:
        return self.tally.subject.key.removeprefix("/")

    @property
    def here(self) -> str:
        return "there" if self.tally.subject.key == NODE_NAME else f"in the same {self.domain}"

    @cached_property
    def peers(self) -> str:
        selectors = [peers.selector for peers in self.tally.subject.peers]
        return " and ".join("nothing" if s is None else selector_text(s) for s in selectors)

    def count_at(self, node: Usage) -> str:
        """What the node's domain holds, such as "2 instances of job=web in zone a"."""
        tally = self.tally
        code, subject = node.pick(tally.codes), tally.subject
        if not code:
            return f"no {self.domain} label"
        instances = counted(int(tally.counts[code]), "instance")
        where = "there" if subject.key == NODE_NAME else f"in {self.domain} {tally.values[code]}"
        if placed := subject.placed_term:
            return f"{instances} {where} whose {self.setting_of(placed)} matches it"
        return f"{instances} of {self.peers} {where}"

    def setting_of(self, placed: PlacedTerm) -> str:
        """The job key or pod field that gave placed work this term."""
        if any(map(job_of, islice(self.counts.owners_of(placed), 1))):
            return "`near`" if placed.weight > 0 else "`apart_from`"
        return "podAffinity" if placed.weight > 0 else "podAntiAffinity"


class AffinityScore(AffinityRule, Score):
    """Caches its parts, since points and words depend only on a domain and its count."""

    @cached_property
    def _parts(self) -> dict[tuple[int, float], ScorePart | None]:
        return {}

    def part(self, node: Usage) -> ScorePart | None:
        if not (code := node.pick(self.tally.codes)):
            return super().part(node)
        key = (0 if self.tally.subject.key == NODE_NAME else code, self.tally.counts.item(code))
        if key not in self._parts:
            if len(self._parts) > 100:
                self._parts.clear()
            self._parts[key] = super().part(node)
        return self._parts[key]


class AffinityFilter(AffinityRule, Filter):
    reads_usage = True
    needs_label: ClassVar[bool] = True

    def allowed_domains(self) -> Column:
        raise NotImplementedError

    def passes(self, nodes: Usage) -> Values:
        allowed = self.allowed_domains()
        allowed[0] = not self.needs_label
        return nodes.pick(self.tally.by_row(allowed))

    def could_pass(self, nodes: Usage) -> Values:
        return nodes.pick(self.tally.codes) != 0 if self.needs_label else True

    def miss(self, node: Usage) -> Miss:
        return Miss(self.code, f"has {self.count_at(node)}")

    def held_by(self, other: Request) -> int:
        return self.counts.includes(self.tally.subject, other.affinity)

    def neighbours(self, row: int) -> Iterable[int]:
        codes = self.tally.codes
        return np.flatnonzero(codes == codes[row]).tolist() if codes[row] else []


R = TypeVar("R", bound=type[AffinityRule])
AFFINITY_RULES: list[type[AffinityRule]] = []


def register(rule: R) -> R:
    AFFINITY_RULES.append(rule)
    return rule


@register
@dataclass
class Near(AffinityFilter):
    """Requires a peer in the same domain. One instance must match all the terms at once."""

    code = "near"
    job_key = "`near`"
    pod_field = "podAffinity"
    first_of_its_kind: list[Tally] | None  # It may go anywhere while all of these count nothing.

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        peers = tuple(term.peers for term in request.affinity.near)
        tallies = [counts.tally(Subject(term.key, peers)) for term in request.affinity.near]
        is_own_peer = all(counts.is_peer(request.affinity, each) for each in peers)
        return [cls(counts, tally, tallies if is_own_peer else None) for tally in tallies]

    def allowed_domains(self) -> Column:
        first = self.first_of_its_kind and not any(tally.total for tally in self.first_of_its_kind)
        return self.tally.counts >= (0 if first else 1)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        if never:
            return f"no {self.domain} label"
        return f"no instance of {self.peers} {self.here}"


@register
class Apart(AffinityFilter):
    code = "apart"
    job_key = "`apart_from`"
    pod_field = "podAntiAffinity"
    needs_label = False

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        return [
            cls(counts, counts.tally(Subject(t.key, (t.peers,)))) for t in request.affinity.apart
        ]

    def allowed_domains(self) -> Column:
        allowed: Column = self.tally.counts == 0
        return allowed

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        return f"an instance of {self.peers} already {self.here}"


@register
class KeptApart(Apart):
    """Keeps it out of domains where placed work must be apart from it."""

    code = "kept_apart"
    job_key = pod_field = ""  # The setting is the other work's.

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        terms = [placed for placed in counts.terms_about(request.affinity) if placed.weight == 0]
        return [cls(counts, counts.tally(Subject(t.term.key, placed_term=t))) for t in terms]

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        placed = self.tally.subject.placed_term
        assert placed
        return f"{self._owner(placed)} {self.here}, whose {self.setting_of(placed)} keeps it away"

    def _owner(self, placed: PlacedTerm) -> str:
        """Names the job that has the term, unless several do."""
        names = map(job_of, self.counts.owners_of(placed))
        if not (first := next(names, "")):
            return "a pod"
        return f"the job {first}" if all(name == first for name in names) else "a job"


def _spreads(
    request: Request, counts: TopologyCounts, required: bool
) -> Iterator[tuple[Tally, Spread]]:
    """Each spread with its tally. A node that lacks one spread's key is in none of the tallies."""
    spreads = [spread for spread in request.affinity.spreads if spread.required == required]
    keys = tuple(sorted({spread.term.key for spread in spreads}))
    for spread in spreads:
        scope = Scope(
            keys,
            request.shape.nodes if spread.only_selected_nodes else ((),),
            request.shape.tolerations if spread.only_tolerated_nodes else None,
        )
        peers = (spread.term.peers,) if spread.term.peers.selector else ()  # Empty counts none.
        yield counts.tally(Subject(spread.term.key, peers, scope=scope)), spread


@register
@dataclass
class EvenSpread(AffinityFilter):
    code = "spread"
    job_key = "`spread`"
    pod_field = "topologySpreadConstraints"
    spread: Spread
    counts_itself: bool

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        return [
            cls(counts, tally, spread, counts.is_peer(request.affinity, spread.term.peers))
            for tally, spread in _spreads(request, counts, required=True)
        ]

    def allowed_domains(self) -> Column:
        return self.tally.counts <= self._fewest() + self.spread.max_skew - self.counts_itself

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        if never:
            return f"no {self.domain} label"
        return f"too many instances already {self.here}: {self._limit()}"

    def miss(self, node: Usage) -> Miss:
        limit = f"; {self._limit()}" if self.could_pass(node) else ""
        return Miss(self.code, f"has {self.count_at(node)}{limit}")

    def _fewest(self) -> float:
        domains = self.tally.domains
        enough = len(domains) >= self.spread.min_domains
        return float(self.tally.counts[domains].min()) if enough else 0

    def _limit(self) -> str:
        if len(self.tally.domains) < self.spread.min_domains:
            most, domains = self.spread.max_skew, self.spread.min_domains
            return f"each {self.domain} may have only {most} while there are fewer than {domains}"
        tally = self.tally
        codes = tally.domains[tally.counts[tally.domains] == self._fewest()]
        emptiest = f"{self.domain} {min(tally.values[code] for code in codes)}"
        allowed = f"counts may differ by at most {self.spread.max_skew}"
        return f"{emptiest} has {self._fewest():.0f}, and {allowed}"


@register
class PreferredSpread(AffinityScore):
    code = "preferred_spread"

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        return [cls(counts, tally) for tally, _ in _spreads(request, counts, required=False)]

    def points(self, nodes: Usage) -> Values:
        points = -self.tally.counts
        points[0] = -self.tally.total - 1  # A node outside every domain is the last resort.
        return nodes.pick(self.tally.by_row(points))

    def in_words(self, node: Usage) -> str:
        return f"has {self.count_at(node)}, where fewer is better"


@register
@dataclass
class PreferredAffinity(AffinityScore):
    """Scores its own preferred terms about placed work, and that work's terms about it."""

    code = "preferred_company"
    weight: int

    @classmethod
    def between(cls, request: Request, counts: TopologyCounts) -> list[Self]:
        affinity = request.affinity
        terms = [placed for placed in counts.terms_about(affinity) if placed.weight]
        own = [(Subject(term.key, (term.peers,)), weight) for weight, term in affinity.preferred]
        theirs = [(Subject(t.term.key, placed_term=t), t.weight) for t in terms]
        return [cls(counts, counts.tally(subject), weight) for subject, weight in own + theirs]

    def points(self, nodes: Usage) -> Values:
        return nodes.pick(self.tally.by_row(self.tally.counts * (self.weight * POINTS_PER_WEIGHT)))

    def in_words(self, node: Usage) -> str:
        better = "more" if self.weight > 0 else "fewer"
        return f"has {self.count_at(node)}, where {better} is better"
