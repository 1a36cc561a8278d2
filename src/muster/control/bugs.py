"""After a bug: the cluster is read again, and the step is tried again without what caused it.

Nothing of the failed step was stored or said, so the innocent inputs can simply be applied again.
Agents stay connected. `quarantine` has the rule for what is set aside.
"""

from muster.control.inputs import Input, housekeeping
from muster.control.nodes import joining, liveness
from muster.control.state.cluster import Cluster
from muster.control.state.quarantine import Bug, Source
from muster.errors import Unavailable
from muster.model.wire import protocol

# Each try costs a reload. After so many of one step, a source is set aside at its first failure,
HASTY_AFTER_TRIES = 4
# and after so many, the bug is taken to be in the activity and not in its sources.
MOST_TRIES = 16
_PROBE = "probe"


def judge(failed: Cluster, inputs: list[Input[object]], error: Exception) -> Source | None:
    """Counts the failure against its source, and returns that if it is known.

    Some have none, as in writing the batch. Each input then gets a step to itself, and is blamed
    only if that fails just after a step has gone through.
    """
    quarantine, now, words = failed.quarantine, failed.now, repr(error.__cause__ or error)[:200]
    quarantine.failures_in_a_row += 1
    source, tries = None, quarantine.failures_in_a_row
    if isinstance(error, Bug):
        activity = Source("activity", error.during)
        is_known = error.source in quarantine  # Passing it over has not helped.
        source = (activity if error.in_activity else None) if is_known else error.source
        # Bad jobs are no reason to turn away a whole kind of input, such as every node's reports.
        if tries >= MOST_TRIES and (error.in_activity or error.source.kind != "job"):
            quarantine.set_aside(activity, words, now)
    if source is None and len(inputs) == 1 and tries == 1:
        source = inputs[0].source
    if source is None:
        for suspect in inputs:
            suspect.is_suspect = True
    elif tries > HASTY_AFTER_TRIES:
        quarantine.set_aside(source, words, now)
    else:
        quarantine.count_failure(source, words, now)
    return source


def carry_on(
    failed: Cluster, fresh: Cluster, inputs: list[Input[object]], culprit: Source | None
) -> list[Input[object]]:
    """Moves the connections to the reloaded cluster, and returns the inputs to apply again.

    The others get their errors. A node that is to blame is hung up on, so it reports afresh.
    """
    keep_connections(failed, fresh, inputs, culprit)
    for one in inputs:
        one.result, one.error = None, internal_error() if one.source == culprit else None
    again = [one for one in inputs if one.error is None]
    if culprit is None and again and again[0].name != _PROBE:
        # It shows whether an empty step works.
        probe: Input[object] = housekeeping(_PROBE, lambda cluster: None)
        probe.is_suspect = True
        return [probe, *again]
    return again


def keep_connections(
    failed: Cluster, fresh: Cluster, inputs: list[Input[object]], culprit: Source | None = None
) -> None:
    """Gives a reloaded cluster what only memory had, after a step with these inputs has failed."""
    unsent, fresh.lack_of_room = failed.batch, failed.lack_of_room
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


def internal_error() -> Unavailable:
    return Unavailable("internal_error", "the server failed; its log has the details")
