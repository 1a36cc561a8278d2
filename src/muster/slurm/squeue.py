"""`squeue`: the jobs that wait and run, and on request those that have just ended."""

import re
import sys
import time

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.slurm.flags import Given
from muster.slurm.queries import RECENT_S, states
from muster.slurm.queries.filters import Filters
from muster.slurm.queries.ids import JobId, parse_ids
from muster.slurm.queries.jobs import Target, combined, find_targets, list_jobs
from muster.slurm.queries.options import NO_RESERVATIONS, ONE_CLUSTER, Options, refuse_words
from muster.slurm.queries.queue_fields import FIELDS
from muster.slurm.queries.rows import Row, rows_of
from muster.slurm.queries.words import complain, write_lines

_OPTIONS = Options(
    """account,A= all,a array,r format,o= Format,O= hide iterate,i= jobs,j? long,l me name,n=
    nodelist,nodes,w= noheader,h partition,p= qos,q= sort,S= start states,t= user,users,u=""",
    {
        "steps,s?": "Muster does not list steps; leave it out to see their jobs",
        "json yaml": "use `muster jobs -o json`",
        "federation sibling": ONE_CLUSTER,
        "reservation,R=": NO_RESERVATIONS,
        "licenses,L=": "use `muster queue`, which shows what jobs ask of a plug-in's resources",
        "priority,P array-unique noconvert verbose,v": "leave it out",
    },
    lists="jobs",
    variables="""SQUEUE_ACCOUNT=account SQUEUE_ARRAY=array SQUEUE_FORMAT2=Format
    SQUEUE_FORMAT=format SQUEUE_NAMES=name SQUEUE_PARTITION=partition SQUEUE_QOS=qos
    SQUEUE_SORT=sort SQUEUE_STATES=states SQUEUE_USERS=user""",
)
_DEFAULT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = _OPTIONS.read(arguments)
    if "help" in given:
        return _OPTIONS.show_help("[OPTIONS]")
    # The value of `--jobs` is optional, so after a blank it comes as a word.
    ids = parse_ids(given["jobs"], *words) if "jobs" in given else []
    refuse_words([] if "jobs" in given else words)
    if not re.fullmatch("[1-9][0-9]{0,8}", given.get("iterate", "1")):
        raise BadInput("--iterate takes a number of seconds")
    while (status := _report(client, given, ids)) == 0 and "iterate" in given:
        print()
        sys.stdout.flush()
        time.sleep(int(given["iterate"]))
    return status


def _report(client: AdminClient, given: Given, ids: list[JobId]) -> int:
    default = _START if "start" in given else _LONG if "long" in given else _DEFAULT
    layout, filters = FIELDS.layout(given, default), Filters(client, given)
    wanted = states.parse_states(given.get("states") or ("PD" if "start" in given else "PD,R,CG"))
    since, with_ended = time.time() - RECENT_S, bool(wanted & states.CODES.keys() - states.LIVE)
    if ids:
        found = find_targets(client, ids, ended=with_ended).values()
        targets = combined(one for one in found if _is_recent(one, since))
        if len(ids) == 1 and not targets:
            complain("slurm_load_jobs error: Invalid job id specified")
            return 1
    else:
        query = filters.query(finished_since=since if with_ended else None)
        targets = [Target(job) for job in list_jobs(client, query)]
    rows = filters.apply([row for one in targets for row in rows_of(one) if row.state in wanted])
    rows = [row for row in rows if not (end := row.ended_at) or end.timestamp() >= since]
    if "array" in given:
        rows = [element for row in rows for element in row.one_by_one()]
    rows.sort(key=_default_order)
    FIELDS.sort(rows, given.get("sort", "S" if "start" in given else ""))
    if "noheader" not in given and given.keys() & {"long", "iterate"}:
        print(time.ctime())
    write_lines(layout.lines(rows, has_heading="noheader" not in given))
    return 0


def _is_recent(target: Target, since: float) -> bool:
    """Scripts wait for `squeue -j` to fail, as it does once Slurm has forgotten the job."""
    end = target.job.summary.finished_at
    return end is None or end.timestamp() >= since


def _default_order(row: Row) -> tuple[object, ...]:
    is_held, job = bool(row.job.summary.on_hold), row.job
    return row.partition, states.CODES[row.state], is_held, -row.priority, job.number, row.position
