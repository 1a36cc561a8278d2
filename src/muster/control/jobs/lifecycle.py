"""An attempt's lifecycle in the record. Every rule about its phases is in `LIFECYCLE`.

The phase is not stored. It follows from the two halves of the attempt's record: what its node last
reported (`seen`), and what the server wants (`stop_reason` and `stop_at`). A node reports states
and not changes, so it may skip a phase or repeat one. Only the node's word, or its proven absence,
ends an attempt: asking it to stop frees nothing.

What follows for the instance, such as a retry, is up to the job's kind (see `kinds`).
"""

from enum import StrEnum, auto
from typing import Literal, NamedTuple

from muster.model.records import Attempt
from muster.model.states import State
from muster.model.wire.attempts import Observation


class Phase(StrEnum):
    ORDERED = auto()  # Placed and charged. Its node has not reported it yet.
    READY = auto()  # Its node has accepted it, and waits for the rest of its gang.
    RUNNING = auto()  # Its node has begun it.
    LINGERING = auto()  # Out of the endpoints, and stopped once its clients have had time to move.
    STOPPING = auto()  # Told to stop.
    CANCELLING = auto()  # Told to stop before it was known to have begun.
    # The last three free its resources.
    ENDED = auto()  # With a result.
    LOST = auto()  # It may have run, and its result is unknown.
    WITHDRAWN = auto()  # Nothing ran, so it leaves no record and spends no retry.


class Move(StrEnum):
    # Its node reports it as:
    ACCEPTED = auto()
    BEGUN = auto()
    EXITED = auto()
    REFUSED = auto()
    # The server:
    RETIRE = auto()  # Stops it gently, since it has clients.
    STOP = auto()


class Rules(NamedTuple):
    shown_as: State
    order: Literal["run", "stop", None]  # What its node is told, on each connection if need be.
    has_begun: bool
    moves: dict[Move, Phase]  # One of the server's that is not listed changes nothing.


_BEFORE_IT_BEGINS = {
    Move.ACCEPTED: Phase.READY,
    Move.BEGUN: Phase.RUNNING,
    Move.EXITED: Phase.ENDED,
    Move.REFUSED: Phase.WITHDRAWN,
    Move.RETIRE: Phase.CANCELLING,
    Move.STOP: Phase.CANCELLING,
}
# A node that refuses what it had begun has forgotten it.
_ONCE_BEGUN = {Move.EXITED: Phase.ENDED, Move.REFUSED: Phase.LOST}
_ONCE_STOPPED = {Move.ACCEPTED: Phase.CANCELLING, Move.BEGUN: Phase.STOPPING}

LIFECYCLE = {
    Phase.ORDERED: Rules(State.STARTING, "run", False, _BEFORE_IT_BEGINS),
    Phase.READY: Rules(State.STARTING, "run", False, _BEFORE_IT_BEGINS),
    Phase.RUNNING: Rules(
        State.RUNNING,
        "run",
        True,
        {
            Move.ACCEPTED: Phase.READY,  # After a rollback, we only supposed that it had begun.
            Move.BEGUN: Phase.RUNNING,
            **_ONCE_BEGUN,
            Move.RETIRE: Phase.LINGERING,
            Move.STOP: Phase.STOPPING,
        },
    ),
    Phase.LINGERING: Rules(
        State.STOPPING,
        None,
        True,
        {
            Move.ACCEPTED: Phase.LINGERING,
            Move.BEGUN: Phase.LINGERING,
            **_ONCE_BEGUN,
            Move.STOP: Phase.STOPPING,
        },
    ),
    Phase.STOPPING: Rules(State.STOPPING, "stop", True, _ONCE_STOPPED | _ONCE_BEGUN),
    Phase.CANCELLING: Rules(
        State.STOPPING,
        "stop",
        False,
        _ONCE_STOPPED | {Move.EXITED: Phase.ENDED, Move.REFUSED: Phase.WITHDRAWN},
    ),
}


def phase_of(attempt: Attempt) -> Phase:
    """Of an attempt that has not ended."""
    if attempt.stop_at:
        return Phase.LINGERING
    seen = attempt.seen
    if seen is not None and not seen.awaits_gang:
        return Phase.STOPPING if attempt.stop_reason else Phase.RUNNING
    if attempt.stop_reason:
        return Phase.CANCELLING
    return Phase.ORDERED if seen is None else Phase.READY


def rules_for(attempt: Attempt) -> Rules:
    return LIFECYCLE[phase_of(attempt)]


def move_of(seen: Observation) -> Move:
    if seen.result:
        return Move.REFUSED if seen.refused else Move.EXITED
    return Move.ACCEPTED if seen.awaits_gang else Move.BEGUN
