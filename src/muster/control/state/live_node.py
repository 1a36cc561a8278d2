"""A node as the server holds it in memory: its record, its connection and what is on it."""

from collections import Counter
from dataclasses import dataclass, field

from muster.model.node import BUILT_IN, DISK
from muster.model.records import Attempt, Node, Operation, Volume
from muster.model.wire import protocol
from muster.model.wire.attempts import Grant, Holding, Observation
from muster.model.wire.providers import Kind, VolumeState
from muster.model.wire.supply import Provider, Share
from muster.scheduler.hardware.ports import HeldPorts


@dataclass(eq=False)
class Session:
    """One connection of one agent."""

    connection: int
    run_id: str
    clock_ms: int  # The agent's, as it last told it.
    revision: int = 0
    draft: protocol.Assign | None = None
    draft_bytes: int = 0
    # The revision that carried each order which the node has not reported on yet.
    ordered: dict[str, int] = field(default_factory=dict)
    operations_ordered: dict[str, int] = field(default_factory=dict)  # Likewise.
    agreed_at: int = 0  # The revision at which record and node were last found to agree.
    list_asked: bool = False
    serial_told: int = 0
    used: tuple[int, int] = (0, 0)  # See `protocol.Beat`.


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
    fence_at: float | None = None
    has_connected: bool = False  # Since the server began.
    repairs: int = 0
    changes: int = 0  # How long its history would be if nothing were dropped,
    last_change: int = 0  # and the generation of its last link.
    attempts: dict[str, Attempt] = field(default_factory=dict)
    digest: int = 0  # Of those attempts.
    orphans: dict[str, Orphan] = field(default_factory=dict)
    ports: HeldPorts = field(default_factory=HeldPorts)
    revocable_milli: int = 0
    volumes: dict[str, Volume] = field(default_factory=dict)
    shares: tuple[Share, ...] = ()  # As last reported, while some of its volumes are hidden.
    # With their providers. Other volumes have their names.
    hidden_volumes: list[tuple[str, VolumeState]] = field(default_factory=list)
    operations: dict[str, Operation] = field(default_factory=dict)  # Those that are pending.

    def provider(self, name: str) -> Provider | None:
        return next((one for one in self.record.providers if one.name == name), None)

    def booked(self, provider: str) -> Counter[str]:
        """What volumes and pending operations take of one provider's resources."""
        sizes = [
            one.size_bytes for one in self.volumes.values() if one.made and one.provider == provider
        ]
        sizes += [one.size_bytes for where, one in self.hidden_volumes if where == provider]
        booked = Counter({DISK: sum(sizes)})
        for operation in self.operations.values():
            if operation.provider == provider and operation.kind != Kind.RESERVE:
                booked.update(
                    {k: n for k, n in operation.holds.items() if k == DISK or k not in BUILT_IN}
                )
        return booked

    def reservations(self) -> dict[str, dict[str, int]]:
        """By user. While one is being changed, the larger of the old and the new."""
        held = {
            u: dict(each) for one in self.record.providers for u, each in one.reservations.items()
        }
        for operation in self.operations.values():
            if operation.kind == Kind.RESERVE and operation.owner:
                user = operation.parameters.get("user", "")
                held[user] = Counter(held.get(user)) | Counter(operation.holds)
        return held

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
