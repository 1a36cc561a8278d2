"""The node rules that only pods meet: NUMA zones, attached volumes, accelerators, claims."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from muster.model.request import Attachment, Need, Request, Shape
from muster.model.selectors import NODE_NAME, Requirement, selector_text
from muster.model.zones import Aligned, Zones, ZoneScore
from muster.scheduler.hardware import kubelet
from muster.scheduler.rules.base import POINTS_PER_WEIGHT, Filter, Policy, Score, register
from muster.scheduler.rules.inputs import Traits, Usage, Values
from muster.scheduler.rules.node import NodeLabels
from muster.scheduler.table import Column

ZONE_POINTS = 10.0  # More than a few peers cost a spread, and less than any preference.


def _for_each(nodes: Usage, judge: Callable[[Zones], Any], absent: Any) -> Values:
    """Applies `judge` to each node's zones. Equal zones are common, so judges cache by them."""
    views = nodes.zones()
    if not isinstance(views, np.ndarray):
        return absent if views is None else judge(views)
    return np.array(
        [absent if view is None else judge(view) for view in views.tolist()], type(absent)
    )


@register
@dataclass
class KubeletAdmits(Filter):
    code = "numa"
    reads_usage = True
    aligned: Aligned

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape.aligned)] if shape.aligned and policy.has_zones else []

    def passes(self, nodes: Usage) -> Values:
        return _for_each(nodes, lambda view: not kubelet.refusal(view, self.aligned), True)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        views = nodes.zones()
        chosen = views[refused].tolist() if isinstance(views, np.ndarray) else [views]
        causes = Counter(kubelet.refusal(view, self.aligned) for view in chosen)
        return ", or ".join(cause for cause, _ in causes.most_common(3))

    def held_by(self, other: Request) -> int:
        return other.shape.aligned is not None


@register
@dataclass
class ZoneFit(Score):
    code = "numa_fit"
    reads_usage = True
    aligned: Aligned
    strategy: ZoneScore

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape.aligned, policy.zone_score)] if shape.aligned and policy.has_zones else []

    def points(self, nodes: Usage) -> Values:
        return ZONE_POINTS * _for_each(
            nodes, lambda view: kubelet.score(view, self.aligned, self.strategy), 0.0
        )

    def in_words(self, node: Usage) -> str:
        if node.zones() is None:
            return "has no NUMA report"
        return f"its NUMA nodes score {self.points(node) / ZONE_POINTS:.0%} for {self.strategy}"


@register
@dataclass
class RoomToAttach(Filter):
    """Enforces a CSI attach limit. A node's total is the limit plus one, so 0 means no limit."""

    code = "attach_limit"
    reads_usage = True
    attachment: Attachment

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(attachment) for attachment in shape.attachments]

    def passes(self, nodes: Usage) -> Values:
        resource, new = self.attachment.resource, self.attachment.count
        for holders in self.attachment.attached_at:
            new = new - nodes.match((Requirement(NODE_NAME, "In", holders),)).astype(int)
        return (nodes.total(resource) == 0) | (new == 0) | (nodes.free(resource) > new)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        return f"no room to attach more volumes of {self.attachment.driver}"


def packing_points(left: Values) -> Values:
    """Scores a node by the devices that would stay free on it. Fewer is better.

    That keeps whole nodes for large pods. It never outweighs a stated preference.
    """
    return -POINTS_PER_WEIGHT * left / (left + 8)


@register
@dataclass
class AcceleratorsLeft(Score):
    code = "accelerators"
    reads_usage = True
    resource: str
    amount: int

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(name, amount) for name, amount in shape.amounts if name in shape.packed]

    def points(self, nodes: Usage) -> Values:
        return packing_points(np.maximum(nodes.free(self.resource) - self.amount, 0))

    def in_words(self, node: Usage) -> str:
        left = int(node.free(self.resource)) - self.amount
        return f"would leave {left:,} {self.resource} free, where less is better"


@register
class DeviceNodes(NodeLabels):
    code: ClassVar[str] = "devices"
    pod_field = "resourceClaims"

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(any_of) for any_of in shape.device_nodes]

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        where = " or ".join(map(selector_text, self.any_of))
        return f"no access to its allocated devices, which are on {where}"


@register
@dataclass
class ClaimsMet(Filter):
    code = "claims"
    reads_usage = True
    need: Need

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(need) for need in shape.needs]

    def passes(self, nodes: Usage) -> Values:
        return nodes.verdicts(self.need)["room"] > 0

    def could_pass(self, nodes: Usage) -> Values:
        return nodes.verdicts(self.need, if_empty=True)["room"] > 0

    def shortfall(self, nodes: Usage) -> Values:
        return nodes.verdicts(self.need)["shortfall"]

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        lacks = np.atleast_1d(nodes.verdicts(self.need, if_empty=never)["lack"])
        causes = Counter(lacks[np.atleast_1d(refused)].tolist())
        return ", or ".join(cause for cause, _ in causes.most_common(3))


@register
@dataclass
class ClaimsFit(Score):
    code = "claims_fit"
    reads_usage = True
    need: Need

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(need) for need in shape.needs]

    def points(self, nodes: Usage) -> Values:
        return nodes.verdicts(self.need)["points"].astype(float)

    def in_words(self, node: Usage) -> str:
        words = "loses points for devices left free, or for a later choice in firstAvailable"
        return words if self.points(node) else ""
