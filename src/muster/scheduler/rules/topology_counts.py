"""Counts of instances by domain, for the rules that span nodes.

The primary facts are which `Ties` are on which rows. A tally is made from them when a rule first
asks for it, and from then on each placement updates it. Whatever else it could depend on (labels,
taints, namespaces) drops every tally at once, so there is no list of dependencies to get wrong.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from muster.model.request import Affinity, AffinityTerm, AnyOf, PeerSelector
from muster.model.selectors import Selector, Toleration, matches
from muster.scheduler.rules.inputs import ALL, Traits
from muster.scheduler.rules.node import NodeLabels, Taints
from muster.scheduler.table import Column, NodeTable

T = TypeVar("T")
Label = tuple[str, str]
NAMESPACE_NAME = "kubernetes.io/metadata.name"
_LIMIT_BYTES = 32 * 1024 * 1024


class Wish(NamedTuple):
    """A term that placed work has about newcomers. Weight 0 is a required `apart`."""

    weight: int
    term: AffinityTerm


class Scope(NamedTuple):
    """The nodes that count."""

    keys: tuple[str, ...] = ()
    nodes: AnyOf = ((),)
    tolerations: tuple[Toleration, ...] | None = None


class Subject(NamedTuple):
    """What a tally counts: those in all of `kin`, or else those who have the `wish`."""

    key: str
    peers: tuple[PeerSelector, ...] = ()
    wish: Wish | None = None
    scope: Scope | None = None  # Given for a spread, which also leaves out what is terminating.


class Tally:
    def __init__(self, subject: Subject, table: NodeTable) -> None:
        label = table.label(subject.key)
        self.subject = subject
        self.codes: Column = label.codes
        self.values: list[str] = label.values
        self._counted = self.codes != 0
        if scope := subject.scope:
            nodes = Traits(table, ALL)
            self._counted &= NodeLabels(scope.nodes).passes(nodes) & ~table.withdrawn
            for key in scope.keys:
                self._counted &= table.label(key).codes != 0
            if scope.tolerations is not None:
                self._counted &= Taints(scope.tolerations).passes(nodes)
        self._one_node_each = label.follows_rows
        size = table.capacity + 1 if label.follows_rows else len(label.values)
        self.counts: Column = np.zeros(size)  # By code. That of nodes without the key stays 0.
        self.domains: Column = np.flatnonzero(
            np.bincount(self.codes[self._counted])
        )  # Their codes.
        self.total = 0

    @property
    def size_bytes(self) -> int:
        return sum(column.nbytes for column in (self.counts, self._counted, self.domains)) + 1024

    def add(self, row: int, count: int) -> None:
        if self._counted[row]:
            self.counts[self.codes[row]] += count
            self.total += count

    def by_row(self, by_code: Column) -> Column:
        return by_code[1:] if self._one_node_each else by_code.take(self.codes)


class _BySelector(Generic[T]):
    """Finds the few items whose selector might match some labels."""

    def __init__(self) -> None:
        self._items: dict[Label | None, dict[T, None]] = {}

    def add(self, selector: Selector, item: T) -> None:
        for label in _one_of(selector) or (None,):
            self._items.setdefault(label, {})[item] = None

    def remove(self, selector: Selector, item: T) -> None:
        for label in _one_of(selector) or (None,):
            del self._items[label][item]
            if not self._items[label]:
                del self._items[label]

    def candidates(self, labels: Iterable[Label]) -> list[T]:
        return [item for label in (*labels, None) for item in self._items.get(label, ())]


class _Group:
    """The placed instances that have the same ties."""

    __slots__ = ("rows", "tallies", "tallies_version")

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.tallies: list[Tally] = []
        self.tallies_version = -1


class TopologyCounts:
    def __init__(self, table: NodeTable) -> None:
        self.version = 0  # Whoever keeps tallies or wishes asks again when this has moved.
        self.wish_ended_at = 0  # The generation.
        self._table = table
        self._groups: dict[Affinity, _Group] = {}
        self._labelled: dict[Label, dict[Affinity, None]] = {}
        self._wishers: dict[Wish, dict[Affinity, None]] = {}
        self._wishes: _BySelector[Wish] = _BySelector()
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._tallies_version = 0
        self.drop_tallies()

    @property
    def has_wishes(self) -> bool:
        return bool(self._wishers)

    def set_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        labels = {**labels, NAMESPACE_NAME: name}
        if changed := labels != self._labels_of(name):
            self._namespaces[name] = labels
            self.drop_tallies()
        return changed

    def add(self, row: int, affinity: Affinity, sign: int) -> None:
        group = self._groups.get(affinity) or self._enrol(affinity)
        group.rows[row] = left = group.rows.get(row, 0) + sign
        if self._tallies:
            self.refresh()
            if group.tallies_version != self._tallies_version:
                group.tallies, group.tallies_version = (
                    self._tallies_of(affinity),
                    self._tallies_version,
                )
            for tally in group.tallies:
                tally.add(row, sign)
        if not left:
            del group.rows[row]
            if not group.rows:
                self._strike_off(affinity)

    def refresh(self) -> None:
        """Call it before looking at `version`."""
        if self._as_of != self._table.domains_generation or self._size_bytes > _LIMIT_BYTES:
            self.drop_tallies()

    def drop_tallies(self) -> None:
        self._tallies: dict[Subject, Tally] = {}
        self._by_kin: _BySelector[Tally] = _BySelector()
        self._size_bytes = 0
        self._as_of = self._table.domains_generation
        self._tallies_version += 1
        self.version += 1

    def tally(self, subject: Subject) -> Tally:
        if subject not in self._tallies:
            tally = self._tallies[subject] = Tally(subject, self._table)
            self._size_bytes += tally.size_bytes
            self._tallies_version += 1
            members: Iterable[Affinity] = ()
            if subject.wish:
                members = self._wishers.get(subject.wish, ())
            elif subject.peers and (selector := subject.peers[0].selector) is not None:
                self._by_kin.add(selector, tally)
                members = [
                    affinity for affinity in self._maybe(selector) if self.counts(subject, affinity)
                ]
            for affinity in members:
                for row, count in self._groups[affinity].rows.items():
                    tally.add(row, count)
        return self._tallies[subject]

    def wishes_about(self, affinity: Affinity) -> list[Wish]:
        """In an order that does not depend on history, since sums of scores must not."""
        candidates = self._wishes.candidates(affinity.labels)
        return sorted(
            (wish for wish in candidates if self.is_peer(affinity, wish.term.peers)), key=repr
        )

    def is_peer(self, affinity: Affinity, peers: PeerSelector) -> bool:
        in_namespace = affinity.namespace in peers.namespaces or (
            peers.namespace_selector is not None
            and matches(peers.namespace_selector, self._labels_of(affinity.namespace))
        )
        return (
            in_namespace
            and peers.selector is not None
            and matches(peers.selector, dict(affinity.labels))
        )

    def counts(self, subject: Subject, affinity: Affinity) -> bool:
        if subject.wish:
            return subject.wish in _wishes_of(affinity)
        if not subject.peers or (subject.scope and affinity.terminating):
            return False
        return all(self.is_peer(affinity, peers) for peers in subject.peers)

    def check(self, placed: Iterable[tuple[int, Affinity]]) -> None:
        """Recounts everything the slow way."""
        self.refresh()
        facts = Counter(placed)
        groups = self._groups.items()
        assert facts == {
            (row, affinity): n for affinity, one in groups for row, n in one.rows.items()
        }
        assert set(self._wishers) == {
            wish for _, affinity in facts for wish in _wishes_of(affinity)
        }
        for subject, tally in self._tallies.items():
            fresh = Tally(subject, self._table)
            for (row, affinity), count in facts.items():
                fresh.add(row, count * self.counts(subject, affinity))
            assert (fresh.total, list(fresh.counts)) == (tally.total, list(tally.counts))

    def _labels_of(self, namespace: str) -> Mapping[str, str]:
        return self._namespaces.get(namespace) or {NAMESPACE_NAME: namespace}

    def _maybe(self, selector: Selector) -> Iterable[Affinity]:
        labels = _one_of(selector)
        return (
            [t for label in labels for t in self._labelled.get(label, ())]
            if labels
            else self._groups
        )

    def _tallies_of(self, affinity: Affinity) -> list[Tally]:
        wished = [
            self._tallies.get(Subject(wish.term.key, wish=wish)) for wish in _wishes_of(affinity)
        ]
        kindred = [
            t for t in self._by_kin.candidates(affinity.labels) if self.counts(t.subject, affinity)
        ]
        return [*kindred, *filter(None, wished)]

    def _enrol(self, affinity: Affinity) -> _Group:
        group = self._groups[affinity] = _Group()
        for label in affinity.labels:
            self._labelled.setdefault(label, {})[affinity] = None
        for wish in _wishes_of(affinity):
            if wish not in self._wishers:
                self._wishes.add(wish.term.peers.selector or (), wish)
                self.version += 1
            self._wishers.setdefault(wish, {})[affinity] = None
        return group

    def _strike_off(self, affinity: Affinity) -> None:
        del self._groups[affinity]
        for label in affinity.labels:
            del self._labelled[label][affinity]
            if not self._labelled[label]:
                del self._labelled[label]
        for wish in _wishes_of(affinity):
            del self._wishers[wish][affinity]
            if not self._wishers[wish]:
                del self._wishers[wish]
                self._wishes.remove(wish.term.peers.selector or (), wish)
                self.wish_ended_at = self._table.generation
                self.version += 1


def _wishes_of(affinity: Affinity) -> set[Wish]:
    """As in Kubernetes, a required `near` also draws its kin a little."""
    return {
        *(Wish(0, term) for term in affinity.apart),
        *(Wish(1, term) for term in affinity.near),
        *(Wish(weight, term) for weight, term in affinity.preferred),
    }


def _one_of(selector: Selector) -> list[Label]:
    """Labels of which anything that matches has exactly one, if the selector names such."""
    for requirement in selector:
        if requirement.operator == "In":
            return [(requirement.key, value) for value in requirement.values]
    return []
