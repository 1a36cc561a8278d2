"""After a bug: the cluster is read again, and the step is tried again without what caused it.

Nothing of the failed step was stored or said, so the innocent inputs can simply be applied again.
Agents stay connected. `quarantine` has the rule for what is set aside.
"""

from muster.control.inputs import Input
from muster.control.nodes import joining, liveness
from muster.control.state.cluster import Cluster
from muster.control.state.quarantine import Bug, Source
from muster.errors import Unavailable
from muster.model.wire import protocol

# After so many failures of one step, the bug is taken to be in the activity and not in one source.
MOST_TRIES = 8


def judge(failed: Cluster, inputs: list[Input[object]], error: Exception) -> Source | None:
    """Counts the failure against its source, and returns that if it is known.

    One that has none, as in writing the batch, belongs to an input only if that had the step to
    itself. Otherwise each is given one.
    """
    quarantine, words = failed.quarantine, repr(error.__cause__ or error)[:200]
    quarantine.failures_in_a_row += 1
    if isinstance(error, Bug):
        source = error.source
        if quarantine.failures_in_a_row >= MOST_TRIES:
            quarantine.set_aside(Source("activity", error.during), words, failed.now)
    elif len(inputs) == 1:
        source = inputs[0].source
    else:
        for one in inputs:
            one.is_suspect = True
        return None
    quarantine.count_failure(source, words, failed.now)
    return source


def carry_on(
    failed: Cluster, fresh: Cluster, inputs: list[Input[object]], culprit: Source | None
) -> list[Input[object]]:
    """Moves the connections to the reloaded cluster, and returns the inputs to apply again.

    The others get their errors. A node that is to blame is hung up on, so it reports afresh.
    """
    unsent = failed.batch
    unwelcomed = {number for number, one in unsent.messages if isinstance(one, protocol.Welcome)}
    closed = {one.connection for one in inputs if one.source == culprit and one.connection}
    # A hello that was refused is applied again, so that its agent hears why.
    closed |= set(unsent.hang_up) - {one.connection for one in inputs if one.name == "hello"}
    for name, old in failed.nodes.items():
        if node := fresh.nodes.get(name):
            liveness.remember(fresh, node, old)
            if old.session and Source("node", name) == culprit:
                closed.add(old.session.connection)
            if old.session and not (
                old.session.connection in closed or old.session.connection in unwelcomed
            ):
                joining.resume(fresh, node, old)
    fresh.batch.hang_up += sorted(closed)
    for one in inputs:
        one.result, one.error = None, internal_error() if one.source == culprit else None
    return [one for one in inputs if one.error is None]


def internal_error() -> Unavailable:
    return Unavailable("internal_error", "the server failed; its log has the details")
