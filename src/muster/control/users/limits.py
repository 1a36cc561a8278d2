"""What one user may keep in the server's memory, whatever their quota."""

from collections.abc import Sequence

from muster.control.state.cluster import Cluster
from muster.control.state.jobs import bytes_held_by
from muster.errors import Refused
from muster.model.spec import JobSpec
from muster.model.wording import about_size

MOST_JOBS = 100_000
MOST_JOB_BYTES = 256 * 2**20
MOST_OWN_INSTANCES = 25_000  # At once, since each is made in the step that submits it.
MOST_SCHEDULES = 100
MOST_ON_EVERY_NODE = 10  # Each has an instance for each node, even where that only waits.


def check_may_add(cluster: Cluster, user: str, specs: Sequence[JobSpec]) -> None:
    """Refuses new jobs if the server's disk is full, or if their owner has too many unfinished."""
    cluster.check_room()
    if sum(spec.own_instances for spec in specs) > MOST_OWN_INSTANCES:
        words = f"one apply may have {MOST_OWN_INSTANCES:,} instances with volumes of their own"
        raise Refused("too_many", f"{words}. Apply these in parts.")
    for key, most, live in (
        ("every_node", MOST_ON_EVERY_NODE, cluster.jobs.tied_to_nodes),
        ("schedule", MOST_SCHEDULES, cluster.jobs.schedules),
    ):
        if new := {spec.name for spec in specs if getattr(spec, key)}:
            records = (job.record for job in live.values() if not job.finished)
            if len(new | {job.name for job in records if job.owner == user}) > most:
                words = f"{user} may have at most {most} live jobs with `{key}`"
                raise Refused("too_many", f"{words}. Stop one first.")
    count, size_bytes = cluster.jobs.count_of[user], cluster.jobs.bytes_of[user]
    if count + len(specs) > MOST_JOBS:
        limit = f"{MOST_JOBS:,} unfinished jobs"
    elif size_bytes + sum(map(bytes_held_by, specs)) > MOST_JOB_BYTES:
        limit = f"{about_size(MOST_JOB_BYTES)} of unfinished jobs, as JSON"
    else:
        return
    remedy = "Wait for some or stop them, or submit one job with a `count` instead of many"
    raise Refused("too_many", f"{user} may have at most {limit}. {remedy}.")
