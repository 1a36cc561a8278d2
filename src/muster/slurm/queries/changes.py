"""`scontrol hold`, `release` and `requeue`, and how any change to jobs reports its failures."""

import signal
from collections.abc import Callable

from muster.client.admin import AdminClient
from muster.errors import BadInput, Forbidden, MusterError, NotFound, Refused
from muster.model.api import jobs as api
from muster.model.api.access import WHOAMI
from muster.slurm.queries import states
from muster.slurm.queries.ids import parse_ids
from muster.slurm.queries.jobs import Job, Target, find_targets
from muster.slurm.queries.rows import rows_of
from muster.slurm.queries.words import complain

NO_SUCH_JOB, FINISHED = "Invalid job id specified", "Job has already finished"
PENDING = "Job is pending execution"
_IN_SLURMS_WORDS = {
    "not_found": NO_SUCH_JOB,
    "job_finished": FINISHED,
    "job_running": "Job is no longer pending execution",
}
Change = Callable[[AdminClient, Target], None]


def change_each(client: AdminClient, words: list[str], change: Change) -> int:
    """Goes on after a job that cannot be changed, and then returns 1."""
    if not (ids := parse_ids(*words)):
        raise BadInput("no job id was given")
    targets, status = find_targets(client, ids), 0
    for one in ids:
        try:
            if one not in targets or one.step:
                raise NotFound(NO_SUCH_JOB)
            if not rows_of(targets[one]):
                raise Refused("job_finished", FINISHED)
            change(client, targets[one])
        except (NotFound, Forbidden, Refused) as error:
            complain(f"{in_slurms_words(error)} for job {one.text}")
            status = 1
    return status


def in_slurms_words(error: MusterError) -> str:
    if isinstance(error, Forbidden):
        return f"Access/permission denied ({error.message})"
    return _IN_SLURMS_WORDS.get(error.reason, error.message)


def whole_job(target: Target) -> Job:
    """For a change that Muster makes only to all of an array."""
    job, spans = target
    if spans not in (None, [(0, job.summary.count)]):
        raise Refused("an_element", f"Only all of an array can be changed so (give {job.number})")
    return job


def hold(client: AdminClient, target: Target) -> None:
    client.call(api.HOLD, job=whole_job(target).summary.id)


def hold_for_owner(client: AdminClient, target: Target) -> None:
    if client.call(WHOAMI).user != target.job.summary.owner:
        raise Refused("not_owner", "Only its owner can place a hold that they may lift (use hold)")
    hold(client, target)


def release(client: AdminClient, target: Target) -> None:
    if target.job.summary.on_hold:
        client.call(api.RELEASE, api.ReleaseBody(on_hold=True), job=whole_job(target).summary.id)


def requeue(client: AdminClient, target: Target) -> None:
    job, running = target.job, _running(target)
    # A job that requeues itself is stopped at once, and must not take this for a failure.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for indexes in [None] if target.spans is None else job.index_lists(running):
        client.call(api.REQUEUE, api.RequeueBody(indexes), job=job.summary.id)


def requeue_and_hold(client: AdminClient, target: Target) -> None:
    _running(target)
    hold(client, target)  # First, or it could start again in between.
    requeue(client, target)


def _running(target: Target) -> list[tuple[int, int]]:
    if spans := [row.spans[0] for row in rows_of(target) if row.state != states.PENDING]:
        return spans
    raise Refused("job_pending", PENDING)
