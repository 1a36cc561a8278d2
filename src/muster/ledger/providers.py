"""A node's providers: their shares of its one total, and the operations that are under way.

Each provider has a *slot*. Its *version* changes when its resources do, which drops operations
planned before that. A *revision* counts the messages sent to it, and each of its states names the
last that it has read, which tells an operation that is lost from one still on the way.

Nothing here is stored. A provider keeps each operation until its outcome is acknowledged, and the
server until it has one, so after a restart the two of them tell the agent all that it knew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import msgpack
from msgspec.structs import replace

from muster.ledger.total import amounts_of, sum_up
from muster.model.node import Offer
from muster.model.wire import providers as wire
from muster.model.wire.providers import Kind, OperationState, State, VolumeState
from muster.model.wire.supply import OperationOrder, Provider, Share, Supply

_MOST_BYTES = 192 * 1024  # Of one plug-in.


@dataclass
class _Tracked:
    status: OperationState
    order: OperationOrder | None = None  # Until it is passed on, or the provider lists it.
    revision: int = 0  # That of the message which passed it on.
    was_listed: bool = False


@dataclass
class _Slot:
    name: str
    built_in: bool
    is_named: bool
    kinds: tuple[str, ...] = ()
    state: State = field(default_factory=State)
    problem: str = "it is starting"
    revision: int = 0
    tracked: dict[str, _Tracked] = field(default_factory=dict)
    acknowledged: dict[str, int] = field(default_factory=dict)  # With the revision that said so.
    outbox: list[wire.ToProvider] = field(default_factory=list)

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision


class Providers:
    """Tracks the providers. A ValueError has changed nothing, and its provider is to be dropped."""

    def __init__(self, base: Offer, is_in_use: Callable[[str], bool]) -> None:
        self._base = base
        self._is_in_use = is_in_use
        self._slots: list[_Slot] = []
        self._supply: Supply | None = None
        self._absent: dict[str, _Slot] = {}  # Those that the server names, and none of ours is.
        self.offer = sum_up(base, [])

    def note_check(self, failure: str) -> None:
        """Notes what the site's health check said, or "" if it passed."""
        if failure != self._base.failed_check:
            self._base = replace(self._base, failed_check=failure)
            self._sum_up()

    def declare(self, name: str, *, built_in: bool) -> int:
        """Adds a slot, and returns its number. A plug-in's `name` holds until it subscribes."""
        self._slots.append(_Slot(name, built_in, is_named=False))
        self._supply = None
        return len(self._slots) - 1

    def subscribe(self, number: int, message: wire.Subscribe) -> None:
        slot = self._slots[number]
        if message.protocol != wire.PROTOCOL:
            raise ValueError(f"it speaks protocol {message.protocol}, and not {wire.PROTOCOL}")
        if slot.is_named and message.name != slot.name:
            raise ValueError(f"it came back under another name, {message.name}")
        others = [other for other in self._slots if other is not slot]
        if any(o.name == message.name and (o.is_named or o.built_in) for o in others):
            raise ValueError(f"another provider is named {message.name}")
        if not slot.built_in and {Kind.RESERVE, Kind.UNRESERVE} & set(message.kinds):
            raise ValueError("only the built-in host provider can make reservations")
        slot.name, slot.is_named, slot.kinds = message.name, True, message.kinds
        if waiting := self._absent.pop(slot.name, None):
            slot.tracked |= waiting.tracked
        self._supply = None

    def update(self, number: int, state: State) -> None:
        slot = self._slots[number]
        self._validate(slot, state)
        old = slot.state
        if slot.problem or old.resources != state.resources or old.hardware != state.hardware:
            others = [s.state for s in self._slots if s is not slot and not s.problem]
            sum_up(self._base, [*others, state])
            slot.state, slot.problem = state, ""
            self._sum_up()
        slot.state, self._supply = state, None
        slot.acknowledged = {
            key: at for key, at in slot.acknowledged.items() if at > state.revision
        }
        listed = {op.id: op for op in state.operations if op.id not in slot.acknowledged}
        for key, status in listed.items():
            tracked = slot.tracked.setdefault(key, _Tracked(status))
            tracked.order, tracked.was_listed = None, True
            _end(tracked, status.state, status.reason, status.message)
        for key, tracked in slot.tracked.items():
            if tracked.order:
                self._pass_on(slot, tracked, tracked.order)
            elif key not in listed and tracked.revision <= state.revision:
                _end(tracked, "dropped", "not_listed", f"{slot.name} has no record of it")

    def lose(self, number: int, problem: str) -> None:
        """Marks a provider as away. What it was sent takes effect before it is back, or never."""
        slot = self._slots[number]
        slot.problem, slot.revision, slot.outbox, slot.acknowledged = problem, 0, [], {}
        for tracked in slot.tracked.values():
            tracked.revision = 0
        self._sum_up()

    def poll(self, number: int) -> None:
        slot = self._slots[number]
        slot.outbox.append(wire.Poll(slot.next_revision()))

    def is_behind(self, number: int) -> bool:
        slot = self._slots[number]
        return not slot.problem and slot.state.revision < slot.revision

    def unanswered(self, number: int) -> range:
        """The revisions that it has yet to reflect. Empty if it takes no operations."""
        slot = self._slots[number]
        answered = 0 if slot.problem else slot.state.revision
        return range(answered + 1, slot.revision + 1) if slot.kinds else range(0)

    def order(self, order: OperationOrder) -> None:
        """Passes an operation on, or keeps it until its provider, which may have it, is back."""
        slot = next((s for s in self._slots if s.is_named and s.name == order.provider), None)
        if slot is None:
            absent = _Slot(order.provider, False, True, problem="this agent has no such provider")
            slot = self._absent.setdefault(order.provider, absent)
        if order.id in slot.tracked:
            return
        name = {key: value for key, value in order.parameters.items() if key == "name"}
        status = OperationState(order.id, "pending", "", None, order.kind, name, order.holds)
        tracked = slot.tracked[order.id] = _Tracked(status, order)
        self._supply = None
        if not slot.problem:
            self._pass_on(slot, tracked, order)

    def acknowledge(self, operation_id: str) -> None:
        """Forgets an operation. A provider that is away lists it again later, and is told then."""
        for slot in (*self._slots, *self._absent.values()):
            tracked = slot.tracked.get(operation_id)
            if tracked and (tracked.order or tracked.status.state != "pending"):
                del slot.tracked[operation_id]
                self._supply = None
                is_listed = any(op.id == operation_id for op in slot.state.operations)
                if is_listed and not slot.problem:
                    slot.acknowledged[operation_id] = slot.next_revision()
                    slot.outbox.append(wire.Acknowledge(slot.revision, operation_id))

    def take_messages(self) -> list[tuple[int, wire.ToProvider]]:
        messages = [(n, message) for n, slot in enumerate(self._slots) for message in slot.outbox]
        for slot in self._slots:
            slot.outbox = []
        return messages

    def supply(self) -> Supply:
        if self._supply is None:
            waiting = [slot for slot in self._absent.values() if slot.tracked]
            self._supply = Supply(self.offer, tuple(map(_share_of, (*self._slots, *waiting))))
        return self._supply

    def states(self) -> list[State]:
        return [slot.state for slot in self._slots if not slot.problem]

    def usable_volume(self, provider: str, name: str) -> VolumeState | None:
        """Finds a sound volume at this provider only: another disk may have one of that name."""
        for slot in self._slots:
            is_going = any(_deletes(tracked.status, name) for tracked in slot.tracked.values())
            if slot.name == provider and not (slot.problem or is_going):
                sound = (volume for volume in slot.state.volumes if not volume.problem)
                return next((volume for volume in sound if volume.name == name), None)
        return None

    def check(self) -> None:
        assert self.offer == sum_up(self._base, self.states())
        kept, self._supply = self._supply, None
        assert kept in (None, self.supply())

    def _sum_up(self) -> None:
        self.offer, self._supply = sum_up(self._base, self.states()), None

    def _validate(self, slot: _Slot, state: State) -> None:
        if state.revision > slot.revision:
            raise ValueError(f"it claims revision {state.revision}, which it was never sent")
        if any(slot.acknowledged.get(op.id, 2**60) <= state.revision for op in state.operations):
            raise ValueError("it still lists an operation that was acknowledged")
        if slot.built_in:
            return
        amounts_of(state, is_plug_in=True)
        # What is tracked is kept until the server has it, and must fit in a message to it.
        kept = {key: tracked.status for key, tracked in slot.tracked.items()}
        kept |= {op.id: op for op in state.operations}
        if len(kept) > 3 * wire.MAX_OPERATIONS:
            raise ValueError("it has too many operations that are not yet acknowledged")
        if len(msgpack.encode((kept, state.volumes, state.resources))) > _MOST_BYTES:
            raise ValueError(f"its state takes over {_MOST_BYTES // 1024} KiB")

    def _pass_on(self, slot: _Slot, tracked: _Tracked, order: OperationOrder) -> None:
        tracked.order = None
        if order.was_listed:
            _end(tracked, "dropped", "not_listed", f"{slot.name} no longer has a record of it")
        elif order.version != slot.state.version:
            _end(tracked, "dropped", wire.STALE, f"{slot.name} changed after it was planned")
        elif order.kind not in slot.kinds:
            _end(tracked, "failed", "unknown_kind", f"{slot.name} cannot {order.kind}")
        elif order.kind == Kind.DELETE_VOLUME and self._is_in_use(order.parameters.get("name", "")):
            _end(tracked, "failed", "volume_in_use", "something on its node still uses it")
        else:
            tracked.revision = slot.next_revision()
            apply = wire.Apply(
                slot.revision, order.id, order.kind, order.version, order.parameters, order.holds
            )
            slot.outbox.append(apply)


def _end(tracked: _Tracked, state: str, reason: str | None, message: str) -> None:
    """Sets the outcome, unless there is one already: an outcome never changes."""
    if tracked.status.state == "pending":
        tracked.status = replace(tracked.status, state=state, reason=reason, message=message)


def _deletes(status: OperationState, volume: str) -> bool:
    is_delete = (status.kind, status.state) == (Kind.DELETE_VOLUME, "pending")
    return is_delete and status.parameters.get("name") == volume


def _share_of(slot: _Slot) -> Share:
    state = slot.state
    provider = Provider(
        name=slot.name,
        version=state.version,
        kinds=slot.kinds,
        total=amounts_of(state),
        reservations=state.reservations,
        problem=slot.problem,
    )
    operations = tuple(tracked.status for tracked in slot.tracked.values())
    listed = tuple(key for key, tracked in slot.tracked.items() if tracked.was_listed)
    volumes = () if slot.problem else state.volumes
    return Share(provider, volumes, operations, listed)
