"""Everything that can happen to the server from outside. Each input has a name and a source.

They say what a step was applying when it failed, and let the innocent be applied again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from muster.control.jobs.converge import converge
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
    echo: protocol.Echo | None = None  # Answers a heartbeat while the cluster is being reloaded.
    is_suspect: bool = False  # It must have a step to itself.
    result: Any = None
    error: MusterError | None = None


def request(
    name: str, user: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()
) -> Input[T]:
    """A user's request to change something. `name` is its method and path."""
    about = f" for {jobs[0]}" if jobs and jobs[0] not in name else ""

    def on_converged_jobs(cluster: Cluster) -> T:
        converge(cluster)  # So that it sees what the inputs before it have led to.
        return action(cluster)

    return Input(name, Source("request", f"{name}{about} by {user}"), on_converged_jobs, jobs)


def housekeeping(name: str, action: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> Input[T]:
    """Something that the server's shell does of its own accord."""
    return Input(name, Source("activity", name), action, jobs)


def hello(connection: int, message: protocol.Hello, token: Token, peer: str) -> Input[None]:
    def action(cluster: Cluster) -> None:
        joining.hello(cluster, connection, message, token, peer)

    return Input("hello", Source("node", message.name), action, (), connection)


def report(node: str, connection: int, message: protocol.Report) -> Input[None]:
    def action(cluster: Cluster) -> None:
        roll_call.report(cluster, connection, message)

    return Input("report", Source("node", node), action, (), connection)


def heartbeat(node: str, connection: int, message: protocol.Beat) -> Input[None]:
    def action(cluster: Cluster) -> None:
        roll_call.beat(cluster, connection, message)

    echo = protocol.Echo(message.clock_ms)
    return Input("heartbeat", Source("node", node), action, (), connection, echo)


def disconnect(node: str, connection: int) -> Input[None]:
    def action(cluster: Cluster) -> None:
        liveness.disconnect(cluster, connection)

    return Input("disconnect", Source("node", node), action, (), connection)
