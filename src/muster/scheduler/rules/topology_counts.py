"""Counts placed instances by domain, for the rules that span nodes.

A *domain* is the nodes that have one value for a label, such as zone=a. A *tally* counts, in each
domain of one label, the instances that its *subject* selects: "app=web by zone" may be a: 2, b: 0.

The primary record is which `Affinity` is on which rows. A tally is built from that on first use,
and each placement then updates it. A change to labels, taints or namespaces drops every tally, so
there is no list of dependencies to get wrong.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from muster.model.request import Affinity, AffinityTerm, AnyOf, PeerSelector
from muster.model.selectors import JOB_NAME, Selector, Toleration, matches
from muster.scheduler.rules.inputs import ALL, Traits
from muster.scheduler.rules.node import NodeLabels, Taints
from muster.scheduler.table import Column, NodeTable

T = TypeVar("T")
Label = tuple[str, str]
NAMESPACE_NAME = "kubernetes.io/metadata.name"
_LIMIT_BYTES = 32 * 1024 * 1024


def job_of(affinity: Affinity) -> str | None:
    """The name of an instance's job, which may be blank while it waits. None for a pod."""
    return dict(affinity.labels).get(JOB_NAME)


class PlacedTerm(NamedTuple):
    """An affinity term of placed work, which binds newcomers. Weight 0 is a required `apart`."""

    weight: int
    term: AffinityTerm


class Scope(NamedTuple):
    """The nodes that count."""

    keys: tuple[str, ...] = ()
    nodes: AnyOf = ((),)
    tolerations: tuple[Toleration, ...] | None = None


class Subject(NamedTuple):
    """What a tally counts: instances that match all `peers`, or that have the `placed_term`."""

    key: str
    peers: tuple[PeerSelector, ...] = ()
    placed_term: PlacedTerm | None = None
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
        self.domains: Column = np.flatnonzero(np.bincount(self.codes[self._counted]))  # As codes.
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
    """The placed instances that have the same affinity."""

    __slots__ = ("rows", "tallies", "tallies_version")

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self.tallies: list[Tally] = []
        self.tallies_version = -1


class TopologyCounts:
    def __init__(self, table: NodeTable) -> None:
        self.version = 0  # Whoever keeps tallies or terms asks again when this has moved.
        self.term_ended_at = 0  # The generation at which a placed term last went.
        self._table = table
        self._groups: dict[Affinity, _Group] = {}
        self._labelled: dict[Label, dict[Affinity, None]] = {}
        self._owners: dict[PlacedTerm, dict[Affinity, None]] = {}
        self._terms: _BySelector[PlacedTerm] = _BySelector()
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._tallies_version = 0
        self.drop_tallies()

    @property
    def has_placed_terms(self) -> bool:
        return bool(self._owners)

    def set_namespace(self, name: str, labels: Mapping[str, str]) -> bool:
        labels = {**labels, NAMESPACE_NAME: name}
        if changed := labels != self._labels_of(name):
            self._namespaces[name] = labels
            self.drop_tallies()
        return changed

    def add(self, row: int, affinity: Affinity, sign: int) -> None:
        group = self._groups.get(affinity) or self._add_group(affinity)
        group.rows[row] = left = group.rows.get(row, 0) + sign
        if self._tallies:
            self.refresh()
            if group.tallies_version != self._tallies_version:
                group.tallies = self._tallies_of(affinity)
                group.tallies_version = self._tallies_version
            for tally in group.tallies:
                tally.add(row, sign)
        if not left:
            del group.rows[row]
            if not group.rows:
                self._remove_group(affinity)

    def refresh(self) -> None:
        """Drops the tallies if they are stale or too large. Call it before reading `version`."""
        if self._as_of != self._table.domains_generation or self._size_bytes > _LIMIT_BYTES:
            self.drop_tallies()

    def drop_tallies(self) -> None:
        self._tallies: dict[Subject, Tally] = {}
        self._by_peers: _BySelector[Tally] = _BySelector()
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
            if subject.placed_term:
                members = self.owners_of(subject.placed_term)
            elif subject.peers and (selector := subject.peers[0].selector) is not None:
                self._by_peers.add(selector, tally)
                members = [a for a in self._candidates(selector) if self.includes(subject, a)]
            for affinity in members:
                for row, count in self._groups[affinity].rows.items():
                    tally.add(row, count)
        return self._tallies[subject]

    def terms_about(self, affinity: Affinity) -> list[PlacedTerm]:
        """The placed terms that select it, sorted so that summed scores ignore history."""
        candidates = self._terms.candidates(affinity.labels)
        return sorted((t for t in candidates if self.is_peer(affinity, t.term.peers)), key=repr)

    def owners_of(self, term: PlacedTerm) -> Iterable[Affinity]:
        """The placed work that has this term."""
        return self._owners.get(term, ())

    def is_peer(self, affinity: Affinity, peers: PeerSelector) -> bool:
        in_namespace = affinity.namespace in peers.namespaces or (
            peers.namespace_selector is not None
            and matches(peers.namespace_selector, self._labels_of(affinity.namespace))
        )
        selector = peers.selector
        return in_namespace and selector is not None and matches(selector, dict(affinity.labels))

    def includes(self, subject: Subject, affinity: Affinity) -> bool:
        if subject.placed_term:
            return subject.placed_term in _terms_of(affinity)
        if not subject.peers or (subject.scope and affinity.terminating):
            return False
        return all(self.is_peer(affinity, peers) for peers in subject.peers)

    def check(self, instances: Iterable[tuple[int, Affinity]]) -> None:
        """Recounts everything the slow way."""
        self.refresh()
        expected = Counter(instances)
        groups = self._groups.items()
        assert expected == {(row, a): n for a, group in groups for row, n in group.rows.items()}
        assert set(self._owners) == {t for _, affinity in expected for t in _terms_of(affinity)}
        for subject, tally in self._tallies.items():
            fresh = Tally(subject, self._table)
            for (row, affinity), count in expected.items():
                fresh.add(row, count * self.includes(subject, affinity))
            assert (fresh.total, list(fresh.counts)) == (tally.total, list(tally.counts))

    def _labels_of(self, namespace: str) -> Mapping[str, str]:
        return self._namespaces.get(namespace) or {NAMESPACE_NAME: namespace}

    def _candidates(self, selector: Selector) -> Iterable[Affinity]:
        if labels := _one_of(selector):
            return [affinity for label in labels for affinity in self._labelled.get(label, ())]
        return self._groups

    def _tallies_of(self, affinity: Affinity) -> list[Tally]:
        candidates = self._by_peers.candidates(affinity.labels)
        as_peer = [tally for tally in candidates if self.includes(tally.subject, affinity)]
        subjects = (Subject(placed.term.key, placed_term=placed) for placed in _terms_of(affinity))
        return [*as_peer, *filter(None, map(self._tallies.get, subjects))]

    def _add_group(self, affinity: Affinity) -> _Group:
        group = self._groups[affinity] = _Group()
        for label in affinity.labels:
            self._labelled.setdefault(label, {})[affinity] = None
        for placed in _terms_of(affinity):
            if placed not in self._owners:
                self._terms.add(placed.term.peers.selector or (), placed)
                self.version += 1
            self._owners.setdefault(placed, {})[affinity] = None
        return group

    def _remove_group(self, affinity: Affinity) -> None:
        del self._groups[affinity]
        for label in affinity.labels:
            del self._labelled[label][affinity]
            if not self._labelled[label]:
                del self._labelled[label]
        for placed in _terms_of(affinity):
            del self._owners[placed][affinity]
            if not self._owners[placed]:
                del self._owners[placed]
                self._terms.remove(placed.term.peers.selector or (), placed)
                self.term_ended_at = self._table.generation
                self.version += 1


def _terms_of(affinity: Affinity) -> set[PlacedTerm]:
    """Its terms about others. As in Kubernetes, a required `near` attracts with weight 1."""
    return {
        *(PlacedTerm(0, term) for term in affinity.apart),
        *(PlacedTerm(1, term) for term in affinity.near),
        *(PlacedTerm(weight, term) for weight, term in affinity.preferred),
    }


def _one_of(selector: Selector) -> list[Label]:
    """Labels of which anything that matches has exactly one, if the selector names such."""
    for requirement in selector:
        if requirement.operator == "In":
            return [(requirement.key, value) for value in requirement.values]
    return []
