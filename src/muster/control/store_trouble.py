"""Going on when the store is short of room, or takes no commit at all.

With a *lack of room* it still commits, from a reserve. So nothing new is accepted or started, but
results, stops and deletions are recorded, and services are kept up.

After a *failure* the cluster is read again and stands still until the store works. Requests for
changes are refused, and nodes' reports wait. Agents stay connected, and everything can be read.
"""

from typing import Any

from muster.control import bugs, step
from muster.control.inputs import DISCONNECT, OPENING_LOGS, Input
from muster.control.state.batch import Batch
from muster.control.state.cluster import Cluster
from muster.control.users import uploads
from muster.errors import MusterError

# Inputs that may be applied with no commit, since they change only memory and a node's history.
_NEED_NO_COMMIT = (OPENING_LOGS, DISCONNECT)


def note_room(cluster: Cluster, lack_of_room: str) -> None:
    """Notes what the store says of its room, before a step's inputs."""
    if lack_of_room != cluster.lack_of_room:
        cluster.lack_of_room = lack_of_room
        for job in cluster.jobs.values():
            if not job.is_set_aside:
                cluster.jobs.mark(job)
        if lack_of_room:
            cluster.events.of_node(
                None, "store_full", "disk", f"{lack_of_room}; nothing new starts"
            )
            cluster.batch.log("error", lack_of_room)
        else:
            cluster.events.of_node(
                None, "store_has_room", "disk", "the server's disk has room again"
            )
    if lack_of_room:
        uploads.drop_old(cluster)


def begin_failure(
    failed: Cluster, fresh: Cluster, inputs: list[Input[Any]], error: MusterError
) -> None:
    """Moves the connections to the reloaded cluster. The failed step's inputs must wait again."""
    bugs.keep_connections(failed, fresh, inputs)
    fresh.store_failure = error.message
    for one in inputs:
        one.result = one.error = None


def step_without_store(
    cluster: Cluster, waiting: list[Input[Any]], error: MusterError
) -> tuple[list[Input[Any]], Batch]:
    """Takes the inputs that cannot or need not wait. Returns them, and what to tell agents.

    Only what follows from the stored record is told. Any changes stay for the next real step.
    """
    closed = {one.connection for one in waiting if one.name == DISCONNECT}
    done, kept = [], []
    for one in waiting:
        if one.name in _NEED_NO_COMMIT:
            step.apply(cluster, one)
        elif not one.connection:
            one.error = error
        elif one.connection not in closed:  # Otherwise its agent will say it again.
            kept.append(one)
            continue
        done.append(one)
    waiting[:] = kept
    return done, cluster.batch.take_messages(cluster.recovery.serial.value)
