"""An agent with the real ledger, whose disk, keepers, clock and connection are make-believe."""

from collections import deque

from msgspec.structs import replace

from muster.ledger.ledger import Effects, Ledger, refusal
from muster.model.hardware import Gpu, Hardware
from muster.model.node import Enforcement, Offer
from muster.model.selectors import parse_taint
from muster.model.states import Reason, State
from muster.model.wire import protocol, providers
from muster.model.wire.attempts import Observation, Result
from muster.model.wire.features import STATED
from tests.support.fake_provider import Pipe, Scripted, counts


def on_the_wire(message, limit):
    data = protocol.encode(message)
    assert len(data) < limit
    return data


class Link:
    """One connection. Each end finds out by itself that it has closed."""

    def __init__(self, number):
        self.number = number
        self.up, self.down = deque(), deque()
        self.closed_by_server = False


class FakeNode:
    def __init__(self, world, name, cpu=4, memory_gib=8, labels=None, taints=(), gpus=0):
        self.world, self.name = world, name
        self.credential = f"{world.rng.getrandbits(160):040x}"
        self.cluster_id = None
        total = {"cpu": round(cpu * 1000), "memory": memory_gib * 2**30}
        enforcement, taints = Enforcement("v2", True, True), tuple(map(parse_taint, taints))
        self.base = Offer({}, labels or {}, enforcement, taints, features=STATED)
        self.total = total
        self.cards = [Gpu(n, f"GPU-{name}-{n}", "A100") for n in range(gpus)]

        def state(**keys):
            return providers.State(
                **keys, hardware=Hardware(gpus=tuple(self.cards)) if gpus else None
            )

        self.pipes = [Pipe(lambda: Scripted("host", state(resources=counts(**self.total))))]
        self.pipes_flow = True  # By themselves, whenever the agent works.
        self.accepted = {}  # The agent's disk.
        self.stored_mark = protocol.Mark()
        self.earlier_disks = deque(maxlen=3)  # `accepted` before each of its last commits.
        self.is_disk_stalled = False
        self.keepers = {}  # What each keeper would say, whatever becomes of the agent.
        self.gated = {}  # Orders that wait for the word to go, in the agent's memory.
        self.orders = {}  # What each was started with.
        self.stop_causes = {}
        self.booted_at, self.clock_rate = world.time - 100, 1.0
        self.confirmed_ms = 0
        self.link = None
        self.refuse = lambda order: None
        self.cannot_start = lambda order: None  # Or the reason for which it fails before `exec`.
        self.restart_agent()

    @property
    def offer(self):
        return self.ledger.offer

    @property
    def up(self):
        return self.link.up if self.link else deque()

    @property
    def down(self):
        return self.link.down if self.link else deque()

    @property
    def connection(self):
        return self.link and self.link.number

    @property
    def clock_ms(self):
        return round((self.world.time - self.booted_at) * self.clock_rate * 1000)

    def restart_agent(self):
        self.disconnect()
        self.rejection, self.gated, self.being_stored = None, {}, None
        self.run_id = f"{self.world.rng.getrandbits(64):016x}"
        self.ledger = Ledger(self.base, self.accepted.values(), self.stored_mark)
        self.ledger.set_idle({})
        for pipe in self.pipes:
            pipe.attach(self.ledger.providers)
            pipe.start()
            if self.pipes_flow or pipe is self.pipes[0]:
                pipe.flow()
        for attempt_id in [key for key in self.keepers if key in self.orders]:
            if self.ledger.adopt(self.orders[attempt_id]):
                self.accepted[attempt_id] = self.orders[attempt_id]
        for attempt_id in self.accepted:
            never_started = refusal(Reason.NODE_ERROR, "no process was started")
            self.see(attempt_id, self.keepers.get(attempt_id, never_started))

    def lose_last_commits(self):
        if self.earlier_disks:
            self.accepted = self.world.rng.choice(self.earlier_disks)
            self.earlier_disks.clear()
        self.restart_agent()

    def provide(self, make, *, built_in=False):
        pipe = Pipe(make, built_in=built_in)
        self.pipes.append(pipe)
        pipe.attach(self.ledger.providers)
        pipe.start()
        self.work()
        return pipe

    def poll(self, pipe):
        self.ledger.providers.poll(pipe.number)
        self.work()

    def resize(self, **total):
        self.total |= total
        self.pipes[0].provider = self.pipes[0].make()
        self.poll(self.pipes[0])

    def break_card(self, index, problem="it fell off the bus"):
        self.cards[index] = replace(self.cards[index], problem=problem)
        self.resize()

    def set_check(self, failure):
        self.base = replace(self.base, failed_check=failure)
        self.ledger.providers.note_check(failure)
        self.work()

    def reboot(self):
        for attempt_id in self.accepted:
            if not self.keepers.get(attempt_id, Observation()).result:
                self.vanish(attempt_id, Reason.NODE_REBOOTED)
        self.booted_at, self.confirmed_ms = self.world.time, 0
        self.abandon_link()
        self.restart_agent()

    def connect(self):
        self.disconnect()
        self.link = self.world.open_link()
        facts = (self.cluster_id, self.offer, self.clock_ms, None, self.ledger.mark)
        self.up.append(protocol.Hello(self.name, self.credential, self.run_id, *facts))

    def disconnect(self):
        """Both ends know at once."""
        if self.link:
            self.world.close_link(self.link)
            self.abandon_link()

    def abandon_link(self):
        """The server does not know yet, and what was sent may still reach it."""
        if self.link:
            self.ledger.disconnect()
        self.link = None

    def deliver_up(self):
        self.world.deliver_up(self.link)

    def deliver_down(self, *, then_work=True):
        data = on_the_wire(self.down.popleft(), protocol.MAX_SERVER_MESSAGE_BYTES)
        match message := protocol.decode_from_server(data):
            case protocol.Welcome():
                self.cluster_id = message.cluster_id
                if self.ledger.follow(message):
                    self.stored_mark = message.mark
                else:
                    self.disconnect()
            case protocol.Assign():
                self.ledger.assign(message)
            case protocol.Echo():
                self.ledger.confirm(message)
            case protocol.Rejection():
                self.rejection = message.reason
                if message.reason == protocol.FORGOTTEN:
                    self.ledger.stop_everything()
        if then_work:
            self.work()

    def work(self, crash_after=None):
        """As the agent does, and it can die after any number of these moves."""
        effects = self.ledger.take_effects(self.clock_ms, is_storing=bool(self.being_stored))
        if has_resumed := self.being_stored and not self.is_disk_stalled:
            effects.start, effects.forget = self.being_stored.start, self.being_stored.forget
            self.being_stored = None
        elif self.is_disk_stalled and (effects.start or effects.forget):
            self.being_stored = Effects(start=effects.start, forget=effects.forget)
            effects.start, effects.forget = [], []
        for moves, _ in enumerate(self._carry_out(effects)):
            if moves == crash_after:
                return self.restart_agent()
        flowed = self.pipes_flow and [pipe for pipe in self.pipes if pipe.flow()]
        signalled = effects.go or effects.stop or effects.evict or effects.time_limits
        if effects.start or signalled or flowed or has_resumed:
            self.work()
        self.ledger.check()

    def _carry_out(self, effects):
        yield
        for number, message in effects.to_providers:
            self.pipes[number].down.append(message)
        if effects.start or effects.forget:
            self.earlier_disks.append(dict(self.accepted))
            self.stored_mark = self.ledger.mark
        self.accepted |= {order.attempt_id: order for order in effects.start}
        for attempt_id in effects.forget:
            self.accepted.pop(attempt_id, None)
        yield
        for order in effects.start:
            if order.hosts and not (self.refuse(order) or self.cannot_start(order)):
                self.gated[order.attempt_id] = order
                self.ledger.observe(order.attempt_id, Observation(ready=True))
            else:
                self._start(order)
            yield
        for attempt_id in sorted(self.gated.keys() & effects.stop):
            del self.gated[attempt_id]
            self.ledger.observe(attempt_id, refusal(Reason.STOPPED, "stopped before it started"))
        for attempt_id in sorted(self.gated.keys() & effects.go):
            self._start(self.gated.pop(attempt_id))
            yield
        for attempt_id in effects.stop:
            self._signal(attempt_id, Reason.STOPPED)
            yield
        for attempt_id, limit_s in effects.time_limits.items():
            if attempt_id in self.alive():
                self.see(attempt_id, replace(self.keepers[attempt_id], time_limit_s=limit_s))
        for attempt_id in effects.evict:
            self._signal(attempt_id, Reason.EVICTED)
        self.confirmed_ms = effects.confirmed_ms or self.confirmed_ms
        for attempt_id in effects.forget:
            self.keepers.pop(attempt_id, None)
        for report in effects.reports:
            self.up.append(report)
            yield

    def _start(self, order):
        refused = self.refuse(order)
        if order.lease and self.clock_ms >= order.lease.confirmed_ms + order.lease.seconds * 1000:
            refused = refusal(Reason.LEASE_ENDED, "its lease had ended")
        if not refused and (reason := self.cannot_start(order)):
            result = Result(State.FAILED, reason, f"{reason} on {self.name}", None, self.world.time)
            self.world.results[order.attempt_id], refused = result, Observation(result=result)
        if not refused:
            self.orders[order.attempt_id] = order
            self.world.note_start(self, order)
        self.see(order.attempt_id, refused or Observation(1234, self.world.time))

    def _signal(self, attempt_id, cause):
        seen = self.keepers.get(attempt_id)
        if seen and not (seen.result or seen.stopping):
            self.stop_causes[attempt_id] = cause
            self.see(attempt_id, replace(seen, stopping=True))

    def keep_leases(self):
        """What keepers do by themselves. These processes take all the grace that they can."""
        for attempt_id in self.alive():
            if lease := self.orders[attempt_id].lease:
                age_s = (self.clock_ms - max(self.confirmed_ms, lease.confirmed_ms)) / 1000
                if age_s >= lease.seconds:
                    self._signal(attempt_id, Reason.LEASE_ENDED)
                if age_s >= lease.seconds + lease.grace_s:
                    self.exit(attempt_id)

    def see(self, attempt_id, seen):
        self.keepers[attempt_id] = seen
        self.ledger.observe(attempt_id, seen)

    def alive(self):
        return [attempt_id for attempt_id, seen in self.keepers.items() if not seen.result]

    def pass_check(self, attempt_id):
        self.see(attempt_id, replace(self.keepers[attempt_id], healthy=True))
        self.work()

    def exit(self, attempt_id, code=0, reason=Reason.EXITED):
        seen, now = self.keepers[attempt_id], self.world.time
        if seen.stopping:
            result = Result(State.STOPPED, self.stop_causes[attempt_id], "", code, now)
        elif code == 0 and not self.orders[attempt_id].service:
            result = Result(State.SUCCEEDED, None, "", 0, now)
        else:
            result = Result(State.FAILED, reason, f"exited with code {code}", code, now)
        self.world.results[attempt_id] = result
        self.see(attempt_id, Observation(seen.pid, seen.started_at, result=result))

    def end(self, attempt_id, code=0, reason=Reason.EXITED):
        self.exit(attempt_id, code, reason)
        self.work()

    def vanish(self, attempt_id, reason=Reason.VANISHED):
        """The process and its keeper are gone, and the agent finds that out."""
        result = self.world.results[attempt_id] = Result(State.LOST, reason, "gone")
        self.see(attempt_id, Observation(result=result))

    def lose_track(self, attempt_id):
        """A planted difference: the attempt is gone, and so is the agent's memory of it."""
        self.world.results[attempt_id] = Result(State.LOST, Reason.VANISHED)
        del self.accepted[attempt_id], self.keepers[attempt_id]
        self.earlier_disks.clear()
        self.ledger.observe(attempt_id, Observation(result=self.world.results[attempt_id]))
        del self.ledger._seen[attempt_id]
        self.ledger._changed.discard(attempt_id)
