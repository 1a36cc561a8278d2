"""The columns of `sacct`."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from muster.errors import BadInput
from muster.slurm import CLUSTER_NAME
from muster.slurm.queries import states
from muster.slurm.queries.filters import DEFAULT_QOS
from muster.slurm.queries.options import items_of
from muster.slurm.queries.rows import Row
from muster.slurm.queries.users import account_of
from muster.slurm.queries.words import long_time, moment, size, tres


class Line(NamedTuple):
    """A job's line, or that of its batch script."""

    row: Row
    is_script: bool
    unit: str  # For sizes. Empty to choose one for each.

    @property
    def cpus(self) -> int:
        return math.ceil(self.row.attempts[0].cpu) if self.is_script else self.row.cpus

    @property
    def nodes(self) -> int:
        return 1 if self.is_script else self.row.node_count

    @property
    def suffix(self) -> str:
        return ".batch" if self.is_script else ""


class Column(NamedTuple):
    name: str
    width: int  # Below zero, it is aligned to the left.
    value: Callable[[Line], object]


def state_of(row: Row) -> str:
    """Clients take any state but this and PENDING for an end, so it lasts as the processes do."""
    return states.RUNNING if row.state == states.COMPLETING else row.state


def _state(line: Line) -> str:
    """A script's is by how its process ended, whatever became of the job."""
    row = line.row
    if not line.is_script or row.state == "OUT_OF_MEMORY" or row.attempts[0].exit_code is None:
        return state_of(row)
    code, signal = row.exit
    return states.CANCELLED if signal else states.FAILED if code else states.COMPLETED


def _exit_code(line: Line) -> str:
    """What a script was stopped with shows on its own line, and not on the job's."""
    was_stopped = line.row.state in ("TIMEOUT", states.CANCELLED, states.REQUEUED)
    code, signal = (0, 0) if was_stopped and not line.is_script else line.row.exit
    return f"{code}:{signal}"


def _node_list(line: Line) -> str:
    return line.row.nodes[0] if line.is_script else line.row.node_list or "None assigned"


def _allocated(line: Line) -> str:
    summary = line.row.job.summary
    if line.is_script:
        found = tres(line.cpus, summary.memory_bytes or 0, 1, summary.gpu, unit=line.unit)
        return ",".join(sorted(found))
    return _requested(line) if line.row.attempts else ""


def _requested(line: Line) -> str:
    return "" if line.is_script else ",".join(sorted(line.row.resources(line.unit)))


def _requested_memory(line: Line) -> str:
    size_bytes = (line.row.job.summary.memory_bytes or 0) * line.row.members
    return "" if line.is_script else size(size_bytes, line.unit)


def _peak_memory(line: Line) -> str:
    """It is on the script's line, as in Slurm, or on the job's if there is no such line."""
    peak = max((one.peak_memory_bytes or 0 for one in line.row.attempts), default=0)
    if not peak or (line.row.job.submission.is_batch and not line.is_script):
        return ""
    return size(-(-peak // 1024) * 1024, line.unit or "K")


def _used_cpu(line: Line) -> str:
    attempts = line.row.attempts[: 1 if line.is_script else None]
    seconds = round(sum(one.cpu_seconds or 0 for one in attempts), 3)
    return (
        f"{seconds // 60:02.0f}:{seconds % 60:06.3f}" if 0 < seconds < 3600 else long_time(seconds)
    )


def _limit_minutes(row: Row) -> object:
    limit_s = row.job.summary.time_seconds
    return math.ceil(limit_s / 60) if limit_s else "UNLIMITED"


def _waited(row: Row) -> str:
    start, eligible = row.started_at, row.eligible_at
    return long_time(max((start - eligible).total_seconds(), 0) if start and eligible else 0)


def _of_job(value: Callable[[Row], object]) -> Callable[[Line], object]:
    return lambda line: "" if line.is_script else value(line.row)


def _submitted(line: Line) -> str:
    return moment(line.row.started_at if line.is_script else line.row.job.summary.created_at)


def _eligible(line: Line) -> str:
    return moment(line.row.started_at if line.is_script else line.row.eligible_at)


# A name may be cut short, and then means the first of these that begins so.
COLUMNS = [
    Column("Account", 10, lambda line: line.row.job.submission.account),
    Column("AllocCPUS", 10, lambda line: line.cpus),
    Column("AllocNodes", 10, lambda line: line.nodes if line.row.attempts else 0),
    Column("AllocTRES", 10, _allocated),
    Column("Cluster", 10, lambda line: CLUSTER_NAME),
    Column("Comment", 14, _of_job(lambda row: row.job.submission.comment)),
    Column("Constraints", 19, _of_job(lambda row: row.job.submission.constraint)),
    Column("CPUTime", 10, lambda line: long_time(line.cpus * line.row.elapsed_s)),
    Column("CPUTimeRAW", 10, lambda line: line.cpus * line.row.elapsed_s),
    Column("DerivedExitCode", 15, _of_job(lambda row: "0:0")),
    Column("Elapsed", 10, lambda line: long_time(line.row.elapsed_s)),
    Column("ElapsedRaw", 10, lambda line: line.row.elapsed_s),
    Column("Eligible", 19, _eligible),
    Column("End", 19, lambda line: moment(line.row.ended_at)),
    Column("ExitCode", 8, _exit_code),
    Column("GID", 6, _of_job(lambda row: account_of(row.job.summary.owner).gid)),
    Column("Group", 9, _of_job(lambda row: account_of(row.job.summary.owner).group)),
    Column("JobID", -12, lambda line: line.row.id + line.suffix),
    Column("JobIDRaw", -12, lambda line: f"{line.row.raw_id}{line.suffix}"),
    Column("JobName", 10, lambda line: "batch" if line.is_script else line.row.job.name),
    Column("MaxRSS", 10, _peak_memory),
    Column("NCPUS", 10, lambda line: line.cpus),
    Column("NNodes", 8, lambda line: line.nodes),
    Column("NodeList", 15, _node_list),
    Column("NTasks", 8, lambda line: 1 if line.is_script else ""),
    Column("Partition", 10, _of_job(lambda row: row.partition)),
    Column("Priority", 10, _of_job(lambda row: row.priority)),
    Column("QOS", 10, _of_job(lambda row: row.job.submission.qos or DEFAULT_QOS)),
    Column("Reason", 22, _of_job(lambda row: "None" if row.attempts else row.reason)),
    Column("ReqCPUS", 8, lambda line: line.cpus),
    Column("ReqMem", 10, _requested_memory),
    Column("ReqNodes", 8, lambda line: line.nodes),
    Column("ReqTRES", 10, _requested),
    Column("Reserved", 10, _of_job(_waited)),
    Column("Start", 19, lambda line: moment(line.row.started_at or line.row.ended_at)),
    Column("State", 10, _state),
    Column("Submit", 19, _submitted),
    Column("SubmitLine", 20, _of_job(lambda row: row.job.submission.submit_line)),
    Column("Suspended", 10, lambda line: long_time(0)),
    Column("Timelimit", 10, _of_job(lambda row: long_time(row.job.summary.time_seconds))),
    Column("TimelimitRaw", 10, _of_job(_limit_minutes)),
    Column("TotalCPU", 10, _used_cpu),
    Column("UID", 6, _of_job(lambda row: account_of(row.job.summary.owner).uid)),
    Column("User", 9, _of_job(lambda row: row.job.summary.owner)),
    Column("WCKey", 10, _of_job(lambda row: row.job.submission.wckey)),
    Column("WorkDir", 20, _of_job(lambda row: row.job.summary.workdir or "")),
]


def parse_columns(text: str) -> list[Column]:
    """Reads a list such as `jobid,name%-30`."""
    columns: list[Column] = []
    for item in items_of(text.replace(" ", ",")):
        found = re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", item)
        name = found[1].lower() if found else item
        meant = (one for one in COLUMNS if one.name.lower().startswith(name))
        if name == "all":
            columns += COLUMNS
        elif found and (column := next(meant, None)):
            columns.append(column._replace(width=int(found[2] or 0) or column.width))
        else:
            raise BadInput(f'Invalid field requested: "{item}"; `sacct -e` lists those of Muster')
    return columns
