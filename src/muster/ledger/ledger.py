"""The attempts that a node holds, from the order to run until the word to forget.

Only the acceptance of an order is stored, and before anything is started. That is enough to never
run an id twice: everything else is seen again after a restart, in the keepers' own files.

The ledger never judges the server's record. It starts what fits, stops what it is told to stop,
and keeps each result until the server has committed it. Heartbeats, reports and stops never wait
for a commit: an order that was not stored has not run, and the server sends it again.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.ledger.providers import Providers
from muster.ledger.total import environment_for
from muster.model.hardware import WHOLE_CARD
from muster.model.node import CPU, MEMORY, REVOCABLE, Offer
from muster.model.states import Reason, State
from muster.model.wire import protocol
from muster.model.wire.attempts import MAX_WORDS, Grant, Holding, Observation, Order, Result, Sample
from muster.model.wire.providers import ToProvider
from muster.model.wire.supply import Supply

_REVOCABLE_STEP_MILLI = 100
_MOST_STARTS = 64  # At a time, so that another job's order need not wait for a whole array.


@dataclass
class Effects:
    """What the agent must do. `start` and `forget` are stored first, and the rest never waits."""

    to_providers: list[tuple[int, ToProvider]] = field(default_factory=list)
    start: list[Order] = field(default_factory=list)
    go: list[str] = field(default_factory=list)
    stop: list[str] = field(default_factory=list)
    evict: list[str] = field(default_factory=list)
    time_limits: dict[str, float] = field(default_factory=dict)
    forget: list[str] = field(default_factory=list)
    deleted_jobs: list[str] = field(default_factory=list)
    confirmed_ms: int | None = None  # Leases run from here.
    reports: list[protocol.Report | protocol.Beat] = field(default_factory=list)


def refusal(reason: Reason, message: str) -> Observation:
    return Observation(result=Result(State.FAILED, reason, message), refused=True)


class Ledger:
    def __init__(
        self, base: Offer, accepted: Iterable[Order] = (), mark: protocol.Mark | None = None
    ) -> None:
        """`base` has all of the offer but the total and the hardware, which providers bring."""
        self.providers = Providers(base, self._uses_volume)
        self.mark = mark or protocol.Mark()  # Store it with whatever else is stored.
        self.is_called = False  # A roll call waits for the next effects.
        self._reported_supply: Supply | None = None
        self._reported_revocable = 0
        self._problems: dict[str, str] = {}  # By subject.
        self._reported_problems: list[str] = []
        self._idle: dict[str, int] | None = None  # Reserved CPU, by attempt, once it is known.
        self._evicted: set[str] = set()
        self._leased: set[str] = set()
        self._seen: dict[str, Observation] = {}
        self._live: dict[str, Holding] = {}  # Until there is proof of exit.
        self._used: Counter[str] = Counter()
        self._ports: set[int] = set()
        self._changed: set[str] = set()
        self._to_describe: set[str] = set()
        self._effects = Effects()
        self._to_start: dict[str, dict[str, Order]] = {}  # By job and attempt. Jobs take turns.
        self._being_stored: set[str] = set()
        self._revision = 0  # Zero until a connection's first `Assign`.
        self._server_takes_any_reason = False
        self._beat_due = False
        self._list_due = False
        self._machine_use: tuple[int, int] | None = None
        self._samples: dict[str, Sample] = {}
        for order in accepted:
            self._add_live(order)

    @property
    def offer(self) -> Offer:
        return self.providers.offer

    def disconnect(self) -> None:
        """Ends a connection. Results are reported again on the next, as the digest omits them."""
        self._revision, self._reported_supply, self._reported_revocable = 0, None, 0
        self._reported_problems = []
        self._changed.update(self._seen.keys() - self._live.keys())

    def follow(self, message: protocol.Welcome) -> bool:
        """Accepts a server as leader. False if another has succeeded it: take no orders then."""
        if is_latest := message.mark.leader >= self.mark.leader:
            self.mark, self._server_takes_any_reason = message.mark, message.takes_any_reason
        return is_latest

    def confirm(self, message: protocol.Echo) -> None:
        self._advance(message.serial)
        self._effects.confirmed_ms = message.clock_ms

    def assign(self, message: protocol.Assign) -> None:
        if message.revision <= self._revision:
            return
        self._beat_due |= message.beat_now
        self.is_called |= message.beat_now or message.list_all
        self._to_describe.update(message.describe)
        self._list_due |= message.list_all
        self._revision = message.revision
        self._advance(message.serial)
        for attempt_id in message.forget:
            if attempt_id in self._seen and attempt_id not in self._live:
                del self._seen[attempt_id]
                self._changed.discard(attempt_id)
                self._effects.forget.append(attempt_id)
        for operation_id in message.acknowledge:
            self.providers.acknowledge(operation_id)
        for order in message.run:
            if order.attempt_id not in self._seen:
                self._admit(order)
        self._effects.go += [attempt_id for attempt_id in message.go if attempt_id in self._live]
        self._effects.time_limits |= message.time_limits
        for attempt_id in message.stop:
            if attempt_id in self._live:
                self._stop(attempt_id)
            elif attempt_id not in self._seen:
                self._record(attempt_id, refusal(Reason.STOPPED, "stopped before it started"))
        for operation in message.operations:
            self.providers.order(operation)
        self._effects.deleted_jobs += message.deleted_jobs

    def observe(self, attempt_id: str, seen: Observation) -> None:
        if attempt_id not in self._live or self._seen[attempt_id] == seen:
            return
        self._record(attempt_id, seen)
        if seen.result:
            grant = self._live.pop(attempt_id).grant
            self._evicted.discard(attempt_id)
            self._leased.discard(attempt_id)
            self._used.subtract(_amounts(grant))
            self._ports.difference_update(grant.ports.values())

    def adopt(self, order: Order) -> bool:
        """Takes in an attempt that was found on the node. False if it is known already."""
        if is_new := order.attempt_id not in self._seen:
            self._add_live(order)
        return is_new

    def set_idle(self, idle_milli: dict[str, int]) -> None:
        """Notes each attempt's idle CPU. Eviction waits for this, so a restart evicts nothing."""
        self._idle = idle_milli

    def note_problem(self, subject: str, words: str) -> bool:
        """Notes what is wrong with one thing on the node, or "" for nothing. True if it is news."""
        before, self._problems[subject] = self._problems.get(subject, ""), words
        return words != before

    def grants(self) -> Iterable[Grant]:
        return [holding.grant for holding in self._live.values()]

    def heartbeat(self, used: tuple[int, int] | None = None) -> None:
        self._beat_due, self._machine_use = True, used

    def note_samples(self, samples: dict[str, Sample]) -> None:
        """They go with the next heartbeat."""
        self._samples = samples

    def stop_everything(self) -> None:
        for attempt_id in list(self._live):
            self._stop(attempt_id)

    @property
    def holds_lease(self) -> bool:
        return bool(self._leased)

    @property
    def is_idle(self) -> bool:
        return not self._live

    def take_effects(self, clock_ms: int, *, is_storing: bool = False) -> Effects:
        """`is_storing` until the last `start` and `forget` are done. No more of those come then."""
        self._evict()
        effects, self._effects = self._effects, Effects()
        if is_storing:
            effects.forget, self._effects.forget = [], effects.forget
        else:
            effects.start = self._take_starts()
            self._being_stored = {order.attempt_id for order in effects.start}
        if self._being_stored or self._to_start:
            effects.go, self._effects.go = self._now_and_later(effects.go)
            effects.stop, self._effects.stop = self._now_and_later(effects.stop)
            effects.evict, self._effects.evict = self._now_and_later(effects.evict)
        effects.to_providers = self.providers.take_messages()
        if self._revision:
            effects.reports += self._reports()
            if self._beat_due:
                digest = protocol.digest((key, self._seen[key]) for key in self._live)
                effects.reports.append(
                    protocol.Beat(
                        self._revision, digest, clock_ms, self._machine_use, self._samples
                    )
                )
                self._samples = {}
            self._changed.clear()
            self._to_describe.clear()
            self._beat_due = self._list_due = self.is_called = False
        return effects

    def check(self) -> None:
        """Rebuilds the indexes the slow way."""
        assert set(self._live) == {key for key, seen in self._seen.items() if not seen.result}
        assert +self._used == sum(map(Counter, map(_amounts, self.grants())), Counter())
        ports = [port for grant in self.grants() for port in grant.ports.values()]
        assert sorted(ports) == sorted(self._ports)
        assert self._changed <= set(self._seen)
        self.providers.check()

    def _take_starts(self) -> list[Order]:
        starts: list[Order] = []
        while self._to_start and len(starts) < _MOST_STARTS:
            orders = self._to_start.pop(job_id := next(iter(self._to_start)))
            if orders:
                starts.append(orders.pop(next(iter(orders))))
                self._to_start[job_id] = orders
        return starts

    def _now_and_later(self, attempt_ids: list[str]) -> tuple[list[str], list[str]]:
        """Parts the attempts that the agent has in hand from those that it has yet to start."""
        later = [key for key in attempt_ids if key in self._being_stored or self._is_in_line(key)]
        return [key for key in attempt_ids if key not in later], later

    def _is_in_line(self, attempt_id: str) -> bool:
        holding = self._live.get(attempt_id)
        return holding is not None and attempt_id in self._to_start.get(holding.job_id, ())

    def _stop(self, attempt_id: str) -> None:
        if self._is_in_line(attempt_id):
            del self._to_start[self._live[attempt_id].job_id][attempt_id]
            self.observe(attempt_id, refusal(Reason.STOPPED, "stopped before it started"))
        else:
            self._effects.stop.append(attempt_id)

    def _advance(self, serial: int) -> None:
        if serial > self.mark.serial:
            self.mark = protocol.Mark(self.mark.leader, serial)

    def _reports(self) -> list[protocol.Report]:
        changed = list(self._seen) if self._list_due else sorted(self._changed)
        described = sorted(self._to_describe & self._live.keys())
        most = protocol.MAX_CHANGES_REPORTED
        supply, revocable = self._supply_if_changed(), self._revocable_if_changed()
        problems = self._problems_if_changed()
        is_due = self._list_due or (supply, revocable, problems) != (None, None, None)
        needed = max(len(changed), len(described), is_due)
        reports = [
            protocol.Report(
                self._revision,
                {key: self._as_reported(key) for key in changed[start : start + most]},
                {key: self._live[key] for key in described[start : start + most]},
            )
            for start in range(0, needed, most)
        ]
        if reports:
            reports[0].supply, reports[0].revocable_milli = supply, revocable
            reports[0].problems = problems
        if self._list_due:
            reports[-1].held = changed
        return reports

    def _as_reported(self, attempt_id: str) -> Observation:
        seen = self._seen[attempt_id]
        return seen if self._server_takes_any_reason else protocol.with_first_reason(seen)

    def _supply_if_changed(self) -> Supply | None:
        supply, before = self.providers.supply(), self._reported_supply
        self._reported_supply = supply
        return None if supply is before or supply == before else supply

    def _problems_if_changed(self) -> list[str] | None:
        problems, before = (
            [*map(_clip, filter(None, self._problems.values()))],
            self._reported_problems,
        )
        self._reported_problems = problems
        return None if problems == before else problems

    def _revocable_if_changed(self) -> int | None:
        """The CPU to lend, if it fell or rose by a tenth: each report costs a generation."""
        milli = self._idle_milli() // _REVOCABLE_STEP_MILLI * _REVOCABLE_STEP_MILLI
        before = self._reported_revocable
        if before <= milli <= before * 1.1:
            return None
        self._reported_revocable = milli
        return milli

    def _idle_milli(self) -> int:
        idle = self._idle or {}
        return max(sum(milli for key, milli in idle.items() if key in self._live), 0)

    def _evict(self) -> None:
        """Evicts revocable attempts until the rest fit, newest first, as it has done least."""
        if not self._used[REVOCABLE] or self._idle is None or not self.offer.total[CPU]:
            return
        staying = [
            (self._seen[key].started_at or float("inf"), key, holding.grant.revocable_milli)
            for key, holding in self._live.items()
            if holding.grant.revocable_milli
            and key not in self._evicted
            and not self._seen[key].stopping
        ]
        excess = sum(milli for _, _, milli in staying) - self._limit(REVOCABLE)
        for _, key, milli in sorted(staying, reverse=True):
            if excess > 0:
                excess -= milli
                self._evicted.add(key)
                self._effects.evict.append(key)

    def _uses_volume(self, name: str) -> bool:
        return any(name in holding.grant.volumes.values() for holding in self._live.values())

    def _admit(self, order: Order) -> None:
        short = [
            name
            for name, amount in _amounts(order.grant).items()
            if amount and self._used[name] + amount > self._limit(name)
        ]
        taken = self._ports.intersection(order.grant.ports.values())
        volumes = {
            variable: self.providers.usable_volume(order.grant.volume_providers[name], name)
            for variable, name in order.grant.volumes.items()
        }
        if missing := [order.grant.volumes[key] for key, found in volumes.items() if not found]:
            message = f"its volume {missing[0]} is not there"
            self._record(order.attempt_id, refusal(Reason.VOLUME_NOT_READY, message))
        elif short:
            self._record(order.attempt_id, refusal(Reason.NODE_FULL, f"{short[0]} is not free"))
        elif taken:
            message = f"port {min(taken)} is in use"
            self._record(order.attempt_id, refusal(Reason.PORT_IN_USE, message))
        else:
            if volumes or order.grant.custom:
                env = environment_for(order.grant, self.providers.states())
                env |= {variable: volume.path for variable, volume in volumes.items() if volume}
                order = replace(order, env=order.env | env)
            self._add_live(order)
            self._to_start.setdefault(order.job_id, {})[order.attempt_id] = order

    def _limit(self, name: str) -> int:
        kind, _, which = name.partition(" ") if " " in name else ("", "", "")
        hardware = self.offer.hardware
        if kind == "thread":
            return any(int(which) in core.cpu_ids for core in hardware.cores)
        if kind == "card":
            return WHOLE_CARD * any(gpu.uuid == which and not gpu.problem for gpu in hardware.gpus)
        if kind == "device":
            return any(f"{device.resource} {device.id}" == which for device in hardware.devices)
        if name == REVOCABLE:
            return max(self.offer.total[CPU] - self._used[CPU], 0) + self._idle_milli()
        return self.offer.total.get(name, 0)

    def _add_live(self, order: Order) -> None:
        self._seen[order.attempt_id] = Observation()
        self._live[order.attempt_id] = order.holding
        if order.lease:
            self._leased.add(order.attempt_id)
        self._used.update(_amounts(order.grant))
        self._ports.update(order.grant.ports.values())

    def _record(self, attempt_id: str, seen: Observation) -> None:
        result = seen.result and replace(seen.result, message=_clip(seen.result.message))
        self._seen[attempt_id] = replace(
            seen, check_message=_clip(seen.check_message), result=result
        )
        self._changed.add(attempt_id)


def _clip(text: str) -> str:
    """Shortens a message in the middle, where a long path or command would be."""
    half = MAX_WORDS // 2 - 2
    return text if len(text) <= MAX_WORDS else f"{text[:half]}...{text[-half:]}"


def _amounts(grant: Grant) -> dict[str, int]:
    """What a grant uses, by resource. Each thread, card and device is a resource of its own."""
    threads = {f"thread {cpu}": 1 for cpu in grant.cpu_ids}
    cards = {f"card {share.uuid}": share.milli for share in grant.gpus}
    devices = {f"device {resource} {unit}": 1 for resource, unit in grant.devices}
    shares = {CPU: grant.cpu_milli, REVOCABLE: grant.revocable_milli, MEMORY: grant.memory_bytes}
    return shares | grant.custom | threads | cards | devices
