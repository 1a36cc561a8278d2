"""Each move in the lifecycle's table is made for real, and must lead where the table says."""

import pytest

from muster.control.jobs import attempts
from muster.control.jobs.lifecycle import LIFECYCLE, Move, Phase, phase_of
from muster.control.jobs.orders import stop_attempt
from muster.model.states import Reason, State
from muster.model.wire.attempts import Observation, Result
from tests.support.needs import REPOSITORY

FAILURE = Result(State.FAILED, Reason.NODE_ERROR)
REPORTS = {
    Move.ACCEPTED: Observation(ready=True),
    Move.BEGUN: Observation(pid=1, healthy=True),
    Move.EXITED: Observation(pid=1, result=FAILURE),
    Move.REFUSED: Observation(result=FAILURE, refused=True),
}
WAYS_TO = {
    Phase.ORDERED: [],
    Phase.READY: [Move.ACCEPTED],
    Phase.RUNNING: [Move.BEGUN],
    Phase.LINGERING: [Move.BEGUN, Move.RETIRE],
    Phase.STOPPING: [Move.BEGUN, Move.STOP],
    Phase.CANCELLING: [Move.STOP],
}


def make(move, cluster, attempt):
    if move in REPORTS:
        attempts.observe(cluster, attempt, REPORTS[move])
    else:
        stop_attempt(cluster, attempt, Reason.STOPPED if move is Move.STOP else Reason.SURPLUS)
    if attempt.id in cluster.nodes["a"].attempts:
        return phase_of(attempt)
    if attempt not in cluster.batch.ended:
        return Phase.WITHDRAWN
    return Phase.LOST if attempt.result.state is State.LOST else Phase.ENDED


@pytest.mark.parametrize("move", Move)
@pytest.mark.parametrize("phase", LIFECYCLE)
def test_a_move_leads_where_the_table_says(world, phase, move):
    world.apply({"name": "web", "kind": "service", "ports": ["http"]})
    (attempt,) = world.attempts("web")
    for earlier in WAYS_TO[phase]:
        make(earlier, world.cluster, attempt)
    assert phase_of(attempt) is phase
    moves = LIFECYCLE[phase].moves
    assert move in moves or move not in REPORTS, "a node may report anything"
    assert make(move, world.cluster, attempt) is moves.get(move, phase)


def test_the_architecture_page_shows_this_table():
    page = (REPOSITORY / "docs" / "architecture.md").read_text()
    for phase, rules in LIFECYCLE.items():
        cells = [rules.moves.get(move, phase) for move in Move]
        row = " | ".join("" if after is phase else after for after in cells)
        assert f"| **{phase}** | `{rules.shown_as}` | {row} |".replace("  ", " ") in page
