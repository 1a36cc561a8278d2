"""The rules that look at one node by itself. Their results are cached by shape.

A new rule is a class here with `@register`. It is made from the shape and the policy and is shown
only a view of the table, so it cannot depend on anything that the cache's key leaves out.
Refusals are told in the order of this file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from muster.model.decisions import Miss
from muster.model.hardware import WHOLE_CARD
from muster.model.node import CORES, CPU, GPU, PORTS, REVOCABLE, amount_for_json, amount_in_words
from muster.model.request import ANY_ADDRESS, AnyOf, HostPort, Request, Shape
from muster.model.selectors import Selector, Taint, Toleration, selector_text
from muster.scheduler.rules.base import POINTS_PER_WEIGHT, Filter, Policy, Score, register
from muster.scheduler.rules.inputs import Traits, Usage, Values
from muster.scheduler.table import Column

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


@register
@dataclass
class NodeLabels(Filter):
    code: ClassVar[str] = "node_labels"
    job_key = "`placement.nodes`"
    pod_field = "nodeSelector and nodeAffinity"
    any_of: AnyOf

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [] if () in shape.nodes else [cls(shape.nodes)]

    def passes(self, nodes: Traits) -> Values:
        verdict = np.False_
        for selector in self.any_of:
            verdict = verdict | nodes.match(selector)
        return verdict

    could_pass = passes

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        if keys := self._keys_if_only_required_to_exist():
            return f"no {' or no '.join(keys)} label"
        wanted = " or ".join(map(selector_text, self.any_of))
        return f"no match for {wanted or 'an empty nodeSelectorTerm'}"

    def asked_by(self, is_job: bool) -> str:
        # A job's `apart_from: db by zone` also requires the label, so `nodes` may not be why.
        return "" if is_job and self._keys_if_only_required_to_exist() else super().asked_by(is_job)

    def _keys_if_only_required_to_exist(self) -> list[str]:
        selector = self.any_of[0] if len(self.any_of) == 1 else ()
        return [r.key for r in selector] if all(r.operator == "Exists" for r in selector) else []

    def miss(self, node: Traits) -> Miss:
        keys = sorted({requirement.key for selector in self.any_of for requirement in selector})
        values = {key.removeprefix("/"): node.only.label(key) for key in keys}
        has = [f"no label {key}" if v is None else f"{key}={v}" for key, v in values.items()]
        message = f"has {', '.join(has)}" if has else "an empty nodeSelectorTerm matches no node"
        return Miss(self.code, message)


@register
class VolumeNodes(NodeLabels):
    code: ClassVar[str] = "volume"
    job_key = pod_field = ""

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(any_of) for any_of in shape.volume_nodes]

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        where = " or ".join(map(selector_text, self.any_of))
        return f"no access to its volume, which is on {where}"


def untolerated(
    taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], *, soft: bool = False
) -> list[Taint]:
    return [
        taint
        for taint in taints
        if (taint.effect == "PreferNoSchedule") == soft
        and not any(toleration.covers(taint) for toleration in tolerations)
    ]


@register
@dataclass
class Taints(Filter):
    code = "taint"
    job_key = "`placement.tolerate`"
    pod_field = "tolerations"
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape.tolerations)]

    def passes(self, nodes: Traits) -> Values:
        return nodes.by_taint_set(
            [not untolerated(s, self.tolerations) for s in nodes.taint_sets()]
        )

    could_pass = passes

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        sets = nodes.taint_sets()
        codes = np.broadcast_to(nodes.by_taint_set(list(range(len(sets)))), refused.shape)[refused]
        found = {str(t) for code in set(codes) for t in untolerated(sets[code], self.tolerations)}
        return f"the taint {' or '.join(sorted(found)[:3])}, which it does not tolerate"


@register
class Containers(Filter):
    code = "no_podman"

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls()] if shape.container else []

    def passes(self, nodes: Traits) -> Values:
        return nodes.containers()

    could_pass = passes

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        return "no podman, which `image` needs"


@register
@dataclass
class AgentFeature(Filter):
    code = "old_agent"
    feature: str

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(feature) for feature in shape.features]

    def passes(self, nodes: Traits) -> Values:
        return nodes.has_feature(self.feature)

    could_pass = passes

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        return f"an older Muster: `{self.feature}` needs a newer agent"


@register
class Connected(Filter):
    code = "not_connected"

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls()]

    def passes(self, nodes: Traits) -> Values:
        return nodes.connected()

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        return "no agent connected"


@register
@dataclass
class NotCordoned(Filter):
    code = "cordoned"
    tolerant: bool

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(not untolerated((CORDON_TAINT,), shape.tolerations))]

    def passes(self, nodes: Traits) -> Values:
        return ~(nodes.withdrawn() if self.tolerant else nodes.cordoned())

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        return "a cordon, which keeps new work off"


def _too_little(resource: str, where: str, asked: str, most: str) -> str:
    little = "few" if resource == "cores" else "little"
    return f"too {little} {resource} {where} (needs {asked}, the best has {most})"


@register
@dataclass
class Room(Filter):
    code = "resources"
    reads_usage = True
    resource: str
    amount: int

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(name, amount) for name, amount in shape.amounts if name != REVOCABLE]

    def passes(self, nodes: Usage) -> Values:
        return nodes.free(self.resource) >= self.amount

    def could_pass(self, nodes: Usage) -> Values:
        return nodes.potential(self.resource) >= self.amount

    def shortfall(self, nodes: Usage) -> Values:
        return 1 - np.clip(nodes.free(self.resource) / self.amount, 0, 1)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        most = (nodes.potential if never else nodes.free)(self.resource)[refused].max()
        asked, have = self._words(self.amount), self._words(most)
        words = _too_little(self.resource, "in total" if never else "free", asked, have)
        is_short_of_cards = (nodes.total(self.resource) < nodes.potential(self.resource))[
            refused
        ].any()
        return words + "; `muster nodes` shows GPUs that are out of use" * bool(is_short_of_cards)

    def miss(self, node: Usage) -> Miss:
        resource, free = self.resource, max(int(node.free(self.resource)), 0)
        asked, total = self._words(self.amount), self._words(node.total(resource))
        if node.total(resource) <= 0:
            has = "none"
        elif self.could_pass(node):
            has = f"{self._words(free)} of {total} free"
        else:
            has = f"only {total} in total"
        message = f"needs {asked} {resource}, but this node has {has}"
        numbers = amount_for_json(resource, self.amount), amount_for_json(resource, free)
        return Miss(self.code, message, resource, *numbers)

    def held_by(self, other: Request) -> int:
        return dict(other.shape.amounts).get(self.resource, 0)

    def _words(self, amount: int) -> str:
        return amount_in_words(self.resource, max(int(amount), 0))


@register
@dataclass
class RoomToLend(Filter):
    """Finds CPU for revocable work: what nobody holds, and what its holders leave idle."""

    code = "revocable"
    reads_usage = True
    amount: int

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(amount) for resource, amount in shape.amounts if resource == REVOCABLE]

    def passes(self, nodes: Usage) -> Values:
        return self._spare(nodes) >= self.amount

    def could_pass(self, nodes: Usage) -> Values:
        return nodes.total(CPU) >= self.amount

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        most = (nodes.total(CPU) if never else self._spare(nodes))[refused].max()
        asked, have = (amount_in_words(CPU, max(int(n), 0)) for n in (self.amount, most))
        return _too_little(CPU, "in total" if never else "free or idle", asked, have)

    def held_by(self, other: Request) -> int:
        return any(resource in (CPU, REVOCABLE) for resource, _ in other.shape.amounts)

    def _spare(self, nodes: Usage) -> Values:
        return np.maximum(nodes.free(CPU), 0) + nodes.free(REVOCABLE)


@register
@dataclass
class NotReserved(Filter):
    """Keeps work off what is reserved for other users. A plain lack is `Room`'s to refuse."""

    code = "reserved"
    reads_usage = True
    resource: str
    amount: int
    shape: Shape

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        asked = shape.amounts if policy.has_reservations else ()
        return [cls(name, n, shape) for name, n in asked if name not in (CORES, PORTS, REVOCABLE)]

    def passes(self, nodes: Usage) -> Values:
        kept, free = nodes.kept_from(self.shape.user, self.resource), nodes.free(self.resource)
        left = free - self.amount
        if self.resource == GPU:  # Whole cards are kept, so a fraction may have to share one.
            cards = nodes.cards()
            shares = ((cards >= self.shape.gpu_milli) & (cards < WHOLE_CARD)).any(axis=-1)
            left = np.where(shares, left, (nodes.whole_cards() - self.shape.gpus) * WHOLE_CARD)
        elif self.resource == CPU and self.shape.cores:  # Their siblings come too.
            left = free - np.round(self.shape.cores * nodes.total(CPU) * nodes.per_unit(CORES))
        return (kept == 0) | (left >= kept) | (free < self.amount)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        return f"free {self.resource} that is reserved for another user"


@register
@dataclass
class PortFree(Filter):
    code = "host_port"
    job_key = "`ports`"
    pod_field = "hostPort"
    reads_usage = True
    port: HostPort

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(port) for port in shape.host_ports]

    def passes(self, nodes: Usage) -> Values:
        number, protocol, address = self.port.number, self.port.protocol, self.port.address
        if address == ANY_ADDRESS:
            return nodes.port_holders((number, protocol, None)) == 0
        here = nodes.port_holders((number, protocol, address))
        return here + nodes.port_holders((number, protocol, ANY_ADDRESS)) == 0

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        return f"port {self.port.number}/{self.port.protocol} in use"

    def held_by(self, other: Request) -> int:
        ours = self.port
        return any(
            (port.number, port.protocol) == (ours.number, ours.protocol)
            and (port.address == ours.address or ANY_ADDRESS in (port.address, ours.address))
            for port in other.shape.host_ports
        )


@register
@dataclass
class PreferredLabels(Score):
    code = "preferred_labels"
    weight: int
    selector: Selector

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(weight, selector) for weight, selector in shape.preferred_nodes]

    def points(self, nodes: Traits) -> Values:
        return nodes.match(self.selector) * (self.weight * POINTS_PER_WEIGHT)

    def in_words(self, node: Traits) -> str:
        verb = "matches" if node.match(self.selector) else "does not match"
        return f"{verb} the preferred {selector_text(self.selector)}"


@register
@dataclass
class SoftTaints(Score):
    code = "soft_taint"
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape.tolerations)]

    def points(self, nodes: Traits) -> Values:
        # Kubernetes too weighs these above the strongest preference for a label.
        counts = [len(untolerated(s, self.tolerations, soft=True)) for s in nodes.taint_sets()]
        return nodes.by_taint_set(counts) * (-150 * POINTS_PER_WEIGHT)

    def in_words(self, node: Traits) -> str:
        taints = untolerated(node.only.taints, self.tolerations, soft=True)
        return f"has the taint {', '.join(map(str, taints))}" if taints else ""


@register
@dataclass
class Fullness(Score):
    """Scores what would be left free: least to pack and keep nodes whole, most to spread."""

    code = "fullness"
    reads_usage = True
    amounts: list[tuple[str, int]]
    scale: float

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> Iterator[Self]:
        if shape.gpus and shape.strategy == "pack":
            return  # `Stranding` packs GPU work.
        asked = dict(shape.amounts)
        amounts = [(resource, asked.get(resource, 0)) for resource in policy.packed_resources]
        yield cls(amounts, (0.99 if shape.strategy == "spread" else -0.99) / len(amounts))

    def points(self, nodes: Usage) -> Values:
        left: Values = None
        for resource, amount in self.amounts:
            share = (nodes.free(resource) - amount) * nodes.per_unit(resource)
            left = share if left is None else left + share
        return left * self.scale

    def in_words(self, node: Usage) -> str:
        shares = [
            f"{(node.free(r) - amount) * node.per_unit(r):.0%} of {r}" for r, amount in self.amounts
        ]
        better = "more" if self.scale > 0 else "less"
        return f"would leave {' and '.join(shares)} free, where {better} is better"
