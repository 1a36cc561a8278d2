"""Everything that can happen to the server from outside. Each input has a name and a source.

They say what a step was applying when it failed, and let the innocent be applied again.
"""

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


@dataclass(eq=False, slots=True)
class Input(Generic[T]):
    """Its `action` may be run again after a reload, so it changes nothing but the cluster."""

    name: str
    source: Source
    action: Callable[[Cluster], T]
    jobs: Sequence[str] = ()  # The names and ids that it will look up.
    connection: int = 0  # Of the agent that it came from.
    clock_ms: int = 0  # Of a heartbeat, so that it can be echoed even during a reload.
    is_suspect: bool = False  # It must have a step to itself.
    result: Any = None
    error: MusterError | None = None


def request(
    name: str, user: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()
) -> Input[T]:
    """A user's request to change something. `name` is its method and path."""
    about = f" for {jobs[0]}" if jobs and jobs[0] not in name else ""
    return Input(name, Source("request", f"{name}{about} by {user}"), action, jobs)


def housekeeping(name: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> Input[T]:
    """Something that the server's shell does of its own accord."""
    return Input(name, Source("activity", name), action, jobs)


class FromAgent:
    """Makes the inputs of one agent's connection."""

    def __init__(self, node: str, connection: int) -> None:
        self._source, self._connection = Source("node", node), connection

    def hello(self, message: protocol.Hello, token: Token, peer: str) -> Input[None]:
        return self._input("hello", joining.hello, message, token, peer)

    def report(self, message: protocol.Report) -> Input[None]:
        return self._input("report", roll_call.report, message)

    def heartbeat(self, message: protocol.Beat) -> Input[None]:
        beat = self._input("heartbeat", roll_call.beat, message)
        beat.clock_ms = message.clock_ms
        return beat

    def disconnect(self) -> Input[None]:
        return self._input("disconnect", liveness.disconnect)

    def _input(self, name: str, handle: Callable[..., None], *arguments: object) -> Input[None]:
        number = self._connection
        return Input(name, self._source, lambda c: handle(c, number, *arguments), (), number)
