"""A node's providers: their shares of its one total, and the operations that are under way.

Nothing here is stored. A provider keeps each operation until its outcome is acknowledged, and the
server until it has one, so after a restart the two of them tell the agent all that it knew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import msgpack
from msgspec.structs import replace

from muster.ledger.total import amounts_of, sum_up
from muster.model.node import Offer
from muster.model.wire import providers as says
from muster.model.wire.providers import Kind, OperationState, State, VolumeState
from muster.model.wire.supply import OperationOrder, Provider, Share, Supply

_MOST_BYTES = 192 * 1024  # Of one plug-in.


@dataclass
class _Tracked:
    status: OperationState
    order: OperationOrder | None = (
        None  # Until it is passed on, or the provider is seen to have it.
    )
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
    outbox: list[says.ToProvider] = field(default_factory=list)

    def next_revision(self) -> int:
        self.revision += 1
        return self.revision


class Providers:
    """A method that raises ValueError has changed nothing, and its provider should be dropped."""

    def __init__(self, base: Offer, is_in_use: Callable[[str], bool]) -> None:
        self._base = base
        self._is_in_use = is_in_use
        self._slots: list[_Slot] = []
        self._supply: Supply | None = None
        self._absent: dict[str, _Slot] = {}  # Those that the server names, and none of ours is.
        self.offer = sum_up(base, [])

    def declare(self, name: str, *, built_in: bool) -> int:
        """A plug-in's `name` is only for messages, until it subscribes. Returns its number."""
        self._slots.append(_Slot(name, built_in, is_named=False))
        self._supply = None
        return len(self._slots) - 1

    def subscribe(self, number: int, message: says.Subscribe) -> None:
        slot = self._slots[number]
        if message.protocol != says.PROTOCOL:
            raise ValueError(f"it speaks protocol {message.protocol}, and not {says.PROTOCOL}")
        if slot.is_named and message.name != slot.name:
            raise ValueError(f"it came back under another name, {message.name}")
        if any(
            o.name == message.name and (o.is_named or o.built_in)
            for o in self._slots
            if o is not slot
        ):
            raise ValueError(f"another provider is named {message.name}")
        if not slot.built_in and {Kind.RESERVE, Kind.UNRESERVE} & set(message.kinds):
            raise ValueError("reservations are the host's")
        slot.name, slot.is_named, slot.kinds = message.name, True, message.kinds
        if waiting := self._absent.pop(slot.name, None):
            slot.tracked |= waiting.tracked
        self._supply = None

    def update(self, number: int, state: State) -> None:
        slot = self._slots[number]
        self._check(slot, state)
        if slot.problem or (slot.state.resources, slot.state.hardware) != (
            state.resources,
            state.hardware,
        ):
            others = [s.state for s in self._slots if s is not slot and not s.problem]
            sum_up(self._base, [*others, state])
            slot.state, slot.problem = state, ""
            self._sum_up()
        slot.state, self._supply = state, None
        slot.acknowledged = {
            key: at for key, at in slot.acknowledged.items() if at > state.revision
        }
        listed = {one.id: one for one in state.operations if one.id not in slot.acknowledged}
        for key, status in listed.items():
            tracked = slot.tracked.setdefault(key, _Tracked(status))
            tracked.order, tracked.was_listed = None, True
            if tracked.status.state == "pending":  # An outcome never changes.
                outcome = {
                    "state": status.state,
                    "message": status.message,
                    "reason": status.reason,
                }
                tracked.status = replace(tracked.status, **outcome)
        for key, tracked in slot.tracked.items():
            if tracked.order:
                self._pass_on(slot, tracked, tracked.order)
            elif key not in listed and tracked.revision <= state.revision:
                _end(tracked, "dropped", "not_listed", f"{slot.name} has no record of it")

    def lose(self, number: int, problem: str) -> None:
        """What it was sent must take effect before it next subscribes, or never."""
        slot = self._slots[number]
        slot.problem, slot.revision, slot.outbox, slot.acknowledged = problem, 0, [], {}
        for tracked in slot.tracked.values():
            tracked.revision = 0
        self._sum_up()

    def poll(self, number: int) -> None:
        slot = self._slots[number]
        slot.outbox.append(says.Poll(slot.next_revision()))

    def unanswered(self, number: int) -> range:
        """The revisions that it has yet to reflect. One with no operations need not say."""
        slot = self._slots[number]
        answered = 0 if slot.problem else slot.state.revision
        return range(answered + 1, slot.revision + 1) if slot.kinds else range(0)

    def order(self, order: OperationOrder) -> None:
        """It waits for a provider that is away, which may have had it before."""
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
        """A provider that is away will list it again, and so have it acknowledged again."""
        for slot in (*self._slots, *self._absent.values()):
            tracked = slot.tracked.get(operation_id)
            if tracked and (tracked.order or tracked.status.state != "pending"):
                del slot.tracked[operation_id]
                self._supply = None
                if not slot.problem and any(
                    one.id == operation_id for one in slot.state.operations
                ):
                    slot.acknowledged[operation_id] = slot.next_revision()
                    slot.outbox.append(says.Acknowledge(slot.revision, operation_id))

    def take_messages(self) -> list[tuple[int, says.ToProvider]]:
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
        """A disk that has come back may have an older volume of the same name."""
        for slot in self._slots:
            is_going = any(_deletes(tracked.status, name) for tracked in slot.tracked.values())
            if slot.name == provider and not (slot.problem or is_going):
                return next(
                    (v for v in slot.state.volumes if v.name == name and not v.problem), None
                )
        return None

    def check(self) -> None:
        assert self.offer == sum_up(self._base, self.states())
        kept, self._supply = self._supply, None
        assert kept in (None, self.supply())

    def _sum_up(self) -> None:
        self.offer, self._supply = sum_up(self._base, self.states()), None

    def _check(self, slot: _Slot, state: State) -> None:
        if state.revision > slot.revision:
            raise ValueError(f"it claims revision {state.revision}, which it was never sent")
        if any(slot.acknowledged.get(one.id, 2**60) <= state.revision for one in state.operations):
            raise ValueError("it still lists an operation that was acknowledged")
        if slot.built_in:
            return
        amounts_of(state, is_plug_in=True)
        # What is tracked is kept until the server has it, and must fit in a message to it.
        kept = {key: tracked.status for key, tracked in slot.tracked.items()}
        kept |= {one.id: one for one in state.operations}
        if len(kept) > 3 * says.MAX_OPERATIONS:
            raise ValueError("it has too many operations that are not yet acknowledged")
        if len(msgpack.encode((kept, state.volumes, state.resources))) > _MOST_BYTES:
            raise ValueError(f"its state takes over {_MOST_BYTES // 1024} KiB")

    def _pass_on(self, slot: _Slot, tracked: _Tracked, order: OperationOrder) -> None:
        tracked.order = None
        if order.was_listed:
            _end(tracked, "dropped", "not_listed", f"{slot.name} no longer has a record of it")
        elif order.version != slot.state.version:
            _end(tracked, "dropped", says.STALE, f"{slot.name} changed after it was planned")
        elif order.kind not in slot.kinds:
            _end(tracked, "failed", "unknown_kind", f"{slot.name} cannot {order.kind}")
        elif order.kind == Kind.DELETE_VOLUME and self._is_in_use(order.parameters.get("name", "")):
            _end(tracked, "failed", "volume_in_use", "something on its node still uses it")
        else:
            tracked.revision = slot.next_revision()
            what = (order.id, order.kind, order.version, order.parameters, order.holds)
            slot.outbox.append(says.Apply(slot.revision, *what))


def _end(tracked: _Tracked, state: str, reason: str, message: str) -> None:
    if tracked.status.state == "pending":
        tracked.status = replace(tracked.status, state=state, reason=reason, message=message)


def _deletes(status: OperationState, volume: str) -> bool:
    is_delete = (status.kind, status.state) == (Kind.DELETE_VOLUME, "pending")
    return is_delete and status.parameters.get("name") == volume


def _share_of(slot: _Slot) -> Share:
    state = slot.state
    facts = (state.version, slot.kinds, amounts_of(state), state.reservations, slot.problem)
    operations = tuple(tracked.status for tracked in slot.tracked.values())
    listed = tuple(key for key, tracked in slot.tracked.items() if tracked.was_listed)
    volumes = () if slot.problem else state.volumes
    return Share(Provider(slot.name, *facts), volumes, operations, listed)
