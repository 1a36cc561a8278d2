"""Why an instance waits, or went where it did."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Route
from muster.model.api.jobs import InstanceView
from muster.model.decisions import Decision, NearMiss, Refusal


class TopologyBasis(Struct):
    """On Kubernetes, the topology cache as a decision saw it."""

    cache: str
    """The scheduler's `--topology-cache` setting."""
    generation: int
    """The generation of that cache."""
    report: str | None
    """The resource version of the node's NodeResourceTopology."""


class Turn(Struct):
    """A waiting job's place in the queue."""

    position: int
    """The job's place among the jobs in the queue, from 1."""
    share: float
    """The fair-share figure of the job's owner."""
    reserved_nodes: list[str]
    """The nodes on which the job has a backfill reservation."""
    expected_start: datetime | None
    """When the job would start, going by time limits, if no later job goes ahead of it. Null if
    that is not known."""


class Why(Struct, kw_only=True):
    """Why one instance waits, or went where it did."""

    job: str
    owner: str | None = None
    """Null for a Kubernetes pod."""
    index: int
    state: str
    """The instance's state, as `muster ps` shows it."""
    reason: str | None
    message: str
    node: str | None
    refusal: Refusal | None = None
    """Null except while no node will take the instance."""
    nearest: list[NearMiss] = []
    """The nodes that come nearest to taking it."""
    queue: Turn | None = None
    """Null unless the instance waits in the queue."""
    decision: Decision | None
    """How the node was chosen for the attempt that `muster ps` shows."""
    attempts: list[InstanceView]
    topology: TopologyBasis | None = None
    """Null except for a Kubernetes pod."""
    failed_alike: int | None = None
    """How many other instances failed with the same reason and exit code. Null unless this one
    stands for them, as in a large task of which several instances failed."""


class WhyQuery(Struct):
    index: Annotated[int, Meta(ge=0, lt=10**9)] | None = None


WHY = Route("GET /v1/jobs/{job}/why", WhyQuery, list[Why], "Explain a job", READERS)
