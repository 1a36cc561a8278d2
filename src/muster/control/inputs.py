"""Everything that can happen to the server from outside. Each input has a name and a source.

They say what a step was applying when it failed, and let the innocent be applied again.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from muster.control.nodes import joining, liveness, roll_call
from muster.control.state.cluster import Cluster
from muster.control.state.quarantine import Source
from muster.errors import MusterError
from muster.model.records import Token
from muster.model.wire import protocol

T = TypeVar("T")
# The names of inputs that a server which is behind, or has no store, treats specially.
HEARTBEAT, DISCONNECT, OPENING_LOGS = "heartbeat", "disconnect", "opening logs"
_WEIGHT_OF_REQUEST = 10
# What one step takes on, by weight: of each user's requests, and of all the rest together.
_EACH_USERS_SHARE = 150
_NODES_SHARE = 1500


@dataclass(eq=False, slots=True)
class Input(Generic[T]):
    """Its `action` may be run again after a reload, so it changes nothing but the cluster."""

    name: str
    source: Source
    action: Callable[[Cluster], T]
    jobs: Sequence[str] = ()  # The names and ids that it will look up.
    connection: int = 0  # Of the agent that it came from.
    clock_ms: int = 0  # Of a heartbeat, until it has been echoed.
    user: str = ""  # Whose request it is.
    weight: int = 1  # Roughly how long it takes to apply, in heartbeats.
    is_suspect: bool = False  # It must have a step to itself.
    is_done: bool = False  # Its step has ended, or it will get none.
    result: Any = None
    error: MusterError | None = None

    @property
    def is_echoed_heartbeat(self) -> bool:
        return self.name == HEARTBEAT and not self.clock_ms


def take_for_step(waiting: list[Input[Any]]) -> list[Input[Any]]:
    """Removes and returns the inputs of the next step, which keep their order.

    A step is bounded, and each user has a share of it, so nobody waits for another's backlog.
    """
    if waiting and waiting[0].is_suspect:
        return [waiting.pop(0)]
    taken, left, spent = list[Input[Any]](), list[Input[Any]](), Counter[str]()
    for one in waiting:
        if spent[one.user] < (_EACH_USERS_SHARE if one.user else _NODES_SHARE):
            spent[one.user] += one.weight
            taken.append(one)
        else:
            left.append(one)
    waiting[:] = left
    return taken


def request(
    name: str, user: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()
) -> Input[T]:
    """A user's request to change something. `name` is its method and path."""
    about = f" for {jobs[0]}" if jobs and jobs[0] not in name else ""
    source, weight = Source("request", f"{name}{about} by {user}"), _WEIGHT_OF_REQUEST + len(jobs)
    return Input(name, source, action, jobs, user=user, weight=weight)


def housekeeping(name: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> Input[T]:
    """Something that the server's shell does of its own accord."""
    return Input(name, Source("activity", name), action, jobs)


class FromAgent:
    """Makes the inputs of one agent's connection."""

    def __init__(self, node: str, connection: int) -> None:
        self._source, self._connection = Source("node", node), connection

    def hello(self, message: protocol.Hello, token: Token, peer: str) -> Input[None]:
        hello = self._input("hello", joining.hello, message, token, peer)
        hello.weight = _WEIGHT_OF_REQUEST
        return hello

    def report(self, message: protocol.Report) -> Input[None]:
        report = self._input("report", roll_call.report, message)
        report.weight += len(message.changes)
        return report

    def heartbeat(self, message: protocol.Beat) -> Input[None]:
        beat = self._input(HEARTBEAT, roll_call.beat, message)
        beat.clock_ms = message.clock_ms
        return beat

    def disconnect(self) -> Input[None]:
        return self._input(DISCONNECT, liveness.disconnect)

    def _input(self, name: str, handle: Callable[..., None], *arguments: object) -> Input[None]:
        number = self._connection
        return Input(name, self._source, lambda c: handle(c, number, *arguments), (), number)
