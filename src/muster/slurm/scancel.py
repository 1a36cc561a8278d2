"""`scancel`: stops jobs, or sends them a signal."""

import signal
import sys
from typing import TYPE_CHECKING

from muster.client.admin import AdminClient
from muster.errors import BadInput, Forbidden, NotFound, Refused
from muster.model.api.access import WHOAMI
from muster.model.api.jobs import STOP, StopBody
from muster.slurm.flags import Given
from muster.slurm.messages import say, say_error
from muster.slurm.queries import changes, states
from muster.slurm.queries.filters import Filters
from muster.slurm.queries.ids import JobId, parse_ids
from muster.slurm.queries.jobs import Target, combined, find_targets, list_jobs
from muster.slurm.queries.options import NO_RESERVATIONS, ONE_CLUSTER, Options
from muster.slurm.queries.rows import Row, rows_of
from muster.slurm.queries.users import has_account
from muster.slurm.queries.words import printable

if TYPE_CHECKING:
    from muster.model.wire.streams import Addressee

_OPTIONS = Options(
    """account,A= batch,b ctld full,f interactive,i me name,jobname,n= nodelist,w= partition,p=
    qos,q= quiet,Q signal,s= state,t= user,u= verbose,v wckey=""",
    {"sibling=": ONE_CLUSTER, "reservation,R=": NO_RESERVATIONS, "hurry,H": "leave it out"},
    variables="""SCANCEL_ACCOUNT=account SCANCEL_NAME=name SCANCEL_PARTITION=partition
    SCANCEL_QOS=qos SCANCEL_STATE=state SCANCEL_USER=user SCANCEL_WCKEY=wckey""",
)
_HAS_ENDED = "Job/step already completing or completed"


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = _OPTIONS.read(arguments)
    if "help" in given:
        return _OPTIONS.show_help("[OPTIONS] [ID[_INDEX]]...")
    ids, filters, number = (
        parse_ids(*words),
        Filters(client, given, exact_name=True),
        _signal(given),
    )
    wanted = states.parse_states(given.get("state", "all"))
    if not (ids or filters or "state" in given):
        raise BadInput("No job identification provided")
    if steps := [one.text for one in ids if one.step]:
        raise BadInput(f"{steps[0]}: one step cannot be named; use --signal, or end its srun")
    if ids:
        targets, status = _by_id(client, ids, given, is_signal=number is not None)
    else:
        me, jobs = client.call(WHOAMI), list_jobs(client, filters.query())
        if "user" in given and not jobs and not has_account(given["user"]):
            raise BadInput(f"Invalid user name: {given['user']}")
        is_any = me.role == "admin" or "user" in given
        targets, status = [Target(job) for job in jobs if is_any or job.summary.owner == me.user], 0
    chosen = []
    for target in targets:
        every = rows_of(target)
        rows = [row for row in filters.apply(every) if row.state in wanted]
        is_whole = target.spans is None and len(rows) == len(every)
        if rows and ("interactive" not in given or _is_confirmed(rows)):
            chosen.append((rows, is_whole))
    # Those that wait go first, or they would start in the room that the others leave.
    for rows, is_whole in sorted(chosen, key=lambda one: bool(one[0][0].attempts)):
        try:
            if number is None:
                _stop(client, rows, given, is_whole=is_whole)
            else:
                _send(client, rows, given, number, is_named=bool(ids))
        except (NotFound, Forbidden, Refused) as error:
            _report(str(rows[0].job.number), changes.in_slurms_words(error))
            status = 1
    return status


def _signal(given: Given) -> signal.Signals | None:
    """None if the jobs are to be stopped, which is also what KILL means."""
    if "signal" not in given:
        return None
    from muster.client.signals import signal_named  # It brings asyncio, which is slow to import.

    try:
        number = signal_named(given["signal"])
    except BadInput:
        raise BadInput(f"Unknown job signal: {given['signal']}") from None
    return None if number is signal.SIGKILL else number


def _by_id(
    client: AdminClient, ids: list[JobId], given: Given, *, is_signal: bool
) -> tuple[list[Target], int]:
    """Also returns the exit status. That a job has gone is an error only for a signal."""
    found, status = find_targets(client, ids), 0
    for one in ids:
        if one in found and rows_of(found[one]):
            continue
        if "quiet" not in given and (is_signal or "verbose" in given):
            _report(one.text, _HAS_ENDED if one in found and not is_signal else changes.NO_SUCH_JOB)
            status = int(is_signal)
    return combined(found.values()), status


def _stop(client: AdminClient, rows: list[Row], given: Given, *, is_whole: bool) -> None:
    job = rows[0].job
    if "verbose" in given:
        for name in [job.number] if is_whole else [row.id for row in rows]:
            say(f"Terminating job {name}")
    spans = [span for row in rows for span in row.spans]
    for indexes in [None] if is_whole else job.index_lists(spans):
        client.call(STOP, StopBody(indexes), job=job.summary.id)


def _send(
    client: AdminClient, rows: list[Row], given: Given, number: signal.Signals, *, is_named: bool
) -> None:
    from muster.client.signals import send_signal

    job, running = rows[0].job, [row for row in rows if row.attempts]
    if not running and is_named:
        raise Refused("job_pending", changes.PENDING)
    to: Addressee = "steps" if job.submission.name else "all"  # A job of `muster` has no srun.
    to = "all" if "full" in given else "command" if "batch" in given else to
    members = 1 if to == "command" else None  # Only the batch host has the script.
    if indexes := [job.indexes[one.position] for row in running for one in row.attempts[:members]]:
        if "verbose" in given:
            say(f"Signal {number.value} to job {job.number}")
        send_signal(client.calls, job.summary.id, number, to=to, indexes=indexes)


def _is_confirmed(rows: list[Row]) -> bool:
    ids, row = ",".join(row.id for row in rows), rows[0]
    question = f"Cancel job_id={ids} name={row.job.name} partition={row.partition} [y/n]? "
    print(printable(question), end="", flush=True)
    return sys.stdin.readline().strip().lower().startswith("y")


def _report(job_id: str, words: str) -> None:
    say_error(f"Kill job error on job id {job_id}: {words}")
