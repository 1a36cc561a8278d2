"""A node as the server holds it in memory: its record, its connection and what is on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.model.node import BUILT_IN, DISK
from muster.model.records import Attempt, Node, Operation, Volume
from muster.model.wire import protocol
from muster.model.wire.attempts import Grant, Holding, Observation, Sample
from muster.model.wire.providers import VOLUME_KINDS, Kind, VolumeState
from muster.model.wire.supply import Provider, Share
from muster.scheduler.hardware.ports import HeldPorts
from muster.scheduler.queue.openings import Opening


@dataclass(eq=False)
class Session:
    """One connection of one agent."""

    connection: int
    run_id: str
    clock_ms: int  # The agent's, as it last told it.
    revision: int = 0  # Numbers our messages. The agent tells the last that it has read.
    draft: protocol.Assign | None = None  # The message that this step is filling.
    draft_bytes: int = 0
    # The revision that carried each order which the node has not reported on yet.
    ordered: dict[str, int] = field(default_factory=dict)
    operations_ordered: dict[str, int] = field(default_factory=dict)  # Likewise.
    agreed_at: int = 0  # The revision at which record and node were last found to agree.
    list_asked: bool = False  # The digests differed, and its full list is awaited.
    serial_told: int = 0
    used: tuple[int, int] = (0, 0)  # See `protocol.Beat`.
    problems: list[str] = field(default_factory=list)  # As its agent last told them.


class Sampled(NamedTuple):
    at: float
    sample: Sample
    cpu: float  # How many CPUs the attempt kept busy since its sample before.


class Evidence(NamedTuple):
    """A job has failed on a node, and then done well on another."""

    failed_at: float
    at: float
    owner: str
    by_admin: bool
    never_ran: bool
    words: str


@dataclass
class Orphan:
    seen: Observation
    holding: Holding | None = None  # It is charged once its node has described it.


@dataclass(eq=False)
class LiveNode:
    record: Node
    heard_at: float
    session: Session | None = None
    check_at: float | None = None  # When its silence is next looked at.
    fence_at: float | None = None  # When the next of its leases has surely ended.
    has_connected: bool = False  # Since the server began.
    repairs: int = 0  # How often the record of it had to be corrected.
    changes: int = 0  # How long its history would be if nothing were dropped,
    last_change: int = 0  # and the generation of its last entry.
    attempts: dict[str, Attempt] = field(default_factory=dict)
    digest: int = 0  # Of those attempts.
    samples: dict[str, Sampled] = field(default_factory=dict)  # Of those attempts.
    # What `placement.room` last worked out, with all that it depends on.
    openings: tuple[object, Sequence[Opening]] = (None, ())
    evidence: dict[str, Evidence] = field(default_factory=dict)  # By job.
    orphans: dict[str, Orphan] = field(default_factory=dict)
    ports: HeldPorts = field(default_factory=HeldPorts)
    revocable_milli: int = 0
    volumes: dict[str, Volume] = field(default_factory=dict)
    shares: tuple[Share, ...] = ()  # As last reported, while some of its volumes are hidden.
    # By provider, the volumes on its disks that are unused because another has the same name.
    hidden_volumes: list[tuple[str, VolumeState]] = field(default_factory=list)
    operations: dict[str, Operation] = field(default_factory=dict)  # Those that are pending.

    def provider(self, name: str) -> Provider | None:
        return next((p for p in self.record.providers if p.name == name), None)

    def booked(self, provider: str) -> Counter[str]:
        """What volumes and pending operations take of one provider's resources."""
        sizes = [v.size_bytes for v in self.volumes.values() if v.made and v.provider == provider]
        sizes += [v.size_bytes for where, v in self.hidden_volumes if where == provider]
        booked = Counter({DISK: sum(sizes)})
        for op in self.operations.values():
            if op.provider == provider and op.kind != Kind.RESERVE:
                booked.update({k: n for k, n in op.holds.items() if k == DISK or k not in BUILT_IN})
        return booked

    def operations_on(self, volume: str) -> list[Operation]:
        pending = (op for op in self.operations.values() if op.kind in VOLUME_KINDS)
        return [op for op in pending if op.parameters.get("name") == volume]

    def reservations(self) -> dict[str, dict[str, int]]:
        """What is reserved for each user. During a change, the larger of the old and the new."""
        by_user = {u: dict(r) for p in self.record.providers for u, r in p.reservations.items()}
        for operation in self.operations.values():
            if operation.kind == Kind.RESERVE and operation.owner:
                user = operation.parameters.get("user", "")
                by_user[user] = Counter(by_user.get(user)) | Counter(operation.holds)
        return by_user

    def unreserved(self, *, but_for: str) -> Counter[str]:
        """What it offers, less the reservations of every user but this one."""
        left = Counter(self.record.offer.total)
        for user, amounts in self.reservations().items():
            left.subtract(amounts if user != but_for else {})
        return left

    def orphan_grants(self) -> list[Grant]:
        return [orphan.holding.grant for orphan in self.orphans.values() if orphan.holding]

    def check(self) -> None:
        grants = [*(attempt.grant for attempt in self.attempts.values()), *self.orphan_grants()]
        assert self.ports.counts == Counter(p for grant in grants for p in grant.ports.values())
        states = ((key, attempt.seen or Observation()) for key, attempt in self.attempts.items())
        assert self.digest == protocol.digest(states)
        assert self.unreachable or not self.record.given_up

    @property
    def unreachable(self) -> bool:
        return self.record.silent_since is not None

    @property
    def topic(self) -> str:
        return f"node/{self.record.name}"
