"""Why an instance waits, or went where it did."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Route
from muster.model.api.jobs import InstanceView
from muster.model.decisions import Decision, NearMiss, Refusal


class TopologyBasis(Struct):
    """On Kubernetes: the topology cache, as a decision saw it."""

    cache: str
    generation: int
    report: str | None  # The resource version of the node's NodeResourceTopology.


class Turn(Struct):
    """The place of a job that waits in the queue."""

    position: int  # Among such jobs, from 1.
    share: float  # Its owner's.
    reserved_nodes: list[str]
    expected_start: datetime | None  # By time limits, if no later job goes ahead of it.


class Why(Struct, kw_only=True):
    job: str
    owner: str | None = None  # None for a pod.
    index: int
    state: str
    reason: str | None
    message: str
    node: str | None
    refusal: Refusal | None = None  # While no node will take it.
    nearest: list[NearMiss] = []
    queue: Turn | None = None
    decision: Decision | None  # Of the attempt that `ps` shows.
    attempts: list[InstanceView]
    topology: TopologyBasis | None = None


class WhyQuery(Struct):
    index: Annotated[int, Meta(ge=0, lt=10**9)] | None = None


WHY = Route("GET /v1/jobs/{job}/why", WhyQuery, list[Why], "Explain a job", READERS)
