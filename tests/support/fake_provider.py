"""A provider at the end of a pipe that a test controls."""

from collections import deque

import msgspec
from msgspec.structs import replace

from muster.agent.providers.built_in import BuiltIn
from muster.agent.providers.supervisor import Fault
from muster.model.wire import providers as says


class Crash(Exception):
    pass


class Scripted(BuiltIn):
    """It says what the test sets. An operation stays pending until the test ends it."""

    def __init__(self, name, state, kinds=()):
        self.name, self.state, self.kinds = name, state, kinds
        self.operations = {}
        self.applied = []

    def handle(self, message):
        if isinstance(message, says.Apply):
            self.applied.append(message.id)
            what = {"kind": message.kind, "holds": message.holds}
            self.operations[message.id] = says.OperationState(message.id, "pending", **what)
        elif isinstance(message, says.Acknowledge):
            del self.operations[message.id]
        operations = tuple(self.operations.values())
        return replace(self.state, revision=message.revision, operations=operations)

    def end(self, operation_id, state="finished"):
        self.operations[operation_id] = replace(self.operations[operation_id], state=state)


def counts(**amounts):
    return tuple(says.Resource(name, amount) for name, amount in amounts.items())


class Pipe:
    """`make` gives the provider afresh at each start, with only what it keeps for itself."""

    def __init__(self, make, *, built_in=True):
        self.make, self.built_in = make, built_in
        self.down, self.up = deque(), deque()
        self.is_up = False

    def attach(self, providers):
        self.providers, self.provider, self.is_up = providers, self.make(), False
        self.number = providers.declare(self.provider.name, built_in=self.built_in)

    def start(self):
        self.provider, self.is_up = self.make(), True
        self.down, self.up = deque([says.Poll(0)]), deque()
        try:
            self.up.append(self.provider.start())
        except Fault as fault:
            self.crash(str(fault))

    def crash(self, problem="it crashed"):
        self.is_up, self.down, self.up = False, deque(), deque()
        self.providers.lose(self.number, problem)

    def handle_one(self):
        try:
            self.up.append(self.provider.handle(self.down.popleft()))
        except (Crash, Fault) as fault:
            self.crash(str(fault) or "it crashed")

    def deliver_one(self):
        line = says.decode_from_provider(msgspec.json.encode(self.up.popleft()))
        take = self.providers.update if isinstance(line, says.State) else self.providers.subscribe
        take(self.number, line)

    def flow(self):
        """False if there was nothing to do."""
        busy = self.is_up and bool(self.down or self.up)
        while self.is_up and self.down:
            self.handle_one()
        while self.is_up and self.up:
            self.deliver_one()
        return busy
