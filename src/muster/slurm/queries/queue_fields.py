"""The columns of `squeue`."""

import math
from datetime import datetime, timedelta

from muster.slurm import CLUSTER_NAME
from muster.slurm.queries import states
from muster.slurm.queries.filters import DEFAULT_QOS
from muster.slurm.queries.layouts import Field, Fields
from muster.slurm.queries.rows import Row
from muster.slurm.queries.users import account_of
from muster.slurm.queries.words import MIB, NULL, moment, short_time, size


def expected_start(row: Row) -> datetime | None:
    """Of a job that waits, only a time that it asked for is known."""
    summary = row.job.summary
    is_timed = row.state == states.PENDING and summary.reason == "not_before"
    return summary.not_before if is_timed else row.started_at or row.ended_at


def expected_end(row: Row) -> datetime | None:
    start, limit_s = expected_start(row), row.job.summary.time_seconds
    return row.ended_at or (start + timedelta(seconds=limit_s) if start and limit_s else None)


def least_memory_bytes(row: Row) -> int:
    """For each CPU if it was asked for so, and otherwise for each node."""
    return row.job.submission.memory_per_cpu_mib * MIB or row.job.summary.memory_bytes or 0


def output_of(row: Row) -> str:
    return row.path_of(row.job.submission.output)


def error_of(row: Row) -> str:
    return row.path_of(row.job.submission.error) or output_of(row)


def dependency_of(row: Row) -> str:
    """A job that has run has met it."""
    return NULL if row.attempts else row.job.submission.dependency or NULL


def sharing_of(row: Row) -> str:
    return "NO" if row.job.submission.is_exclusive else "OK"


def _left_s(row: Row) -> float | None:
    limit_s = row.job.summary.time_seconds
    return limit_s and max(limit_s - row.elapsed_s, 0)


def _nodes_or_reason(row: Row) -> str:
    is_explained = row.state in (states.PENDING, states.FAILED, "TIMEOUT", "OUT_OF_MEMORY")
    return f"({row.reason})" if is_explained else row.node_list


def _by_id(row: Row) -> tuple[int, int]:
    return row.job.number, row.position


def _whole(text: str, width: int) -> str:
    """A time that is cut short would read as another."""
    return text


FIELDS: Fields[Row] = Fields(
    "job",
    [
        Field("i jobarrayid", "JOBID", lambda row: row.id, _by_id),
        Field("A jobid", "JOBID", lambda row: row.raw_id),
        Field("F arrayjobid", "ARRAY_JOB_ID", lambda row: row.job.number),
        Field(
            "K arraytaskid",
            "ARRAY_TASK_ID",
            lambda row: row.indexes if row.job.is_array else "N/A",
            lambda row: row.position,
        ),
        Field("j name", "NAME", lambda row: row.job.name),
        Field("u username", "USER", lambda row: row.job.summary.owner),
        Field("U userid", "UID", lambda row: account_of(row.job.summary.owner).uid),
        Field("g groupname", "GROUP", lambda row: account_of(row.job.summary.owner).group),
        Field("G groupid", "GROUP", lambda row: account_of(row.job.summary.owner).gid),
        Field("a account", "ACCOUNT", lambda row: row.job.submission.account or NULL),
        Field("q qos", "QOS", lambda row: row.job.submission.qos or DEFAULT_QOS),
        Field("w wckey", "WCKEY", lambda row: row.job.submission.wckey or NULL),
        Field("k comment", "COMMENT", lambda row: row.job.submission.comment or NULL),
        Field("P partition", "PARTITION", lambda row: row.partition),
        Field("cluster", "CLUSTER", lambda row: CLUSTER_NAME),
        Field("T state", "STATE", lambda row: row.state),
        Field("t statecompact", "ST", lambda row: states.CODES[row.state]),
        Field("r reason", "REASON", lambda row: row.reason),
        Field("R reasonlist", "NODELIST(REASON)", _nodes_or_reason),
        Field("exit_code", "EXIT_CODE", lambda row: row.exit[0] * 256 + row.exit[1]),
        Field("restartcnt", "RESTART_COUNT", lambda row: row.restarts),
        Field("requeue", "REQUEUE", lambda row: int(row.job.summary.requeue)),
        Field("batchflag", "BATCH_FLAG", lambda row: int(row.job.submission.is_batch)),
        Field("Q prioritylong", "PRIORITY", lambda row: row.priority),
        Field("p priority", "PRIORITY", lambda row: row.priority),
        Field("y nice", "NICE", lambda row: row.job.submission.nice),
        Field("E dependency", "DEPENDENCY", dependency_of),
        Field("N nodelist", "NODELIST", lambda row: row.node_list),
        Field("B batchhost", "EXEC_HOST", lambda row: row.nodes[0] if row.attempts else "n/a"),
        Field("Y schednodes", "SCHEDNODES", lambda row: NULL),
        Field("n reqnodes", "REQ_NODES", lambda row: row.job.submission.nodelist),
        Field("x excnodes", "EXC_NODES", lambda row: row.job.submission.exclude),
        Field("f feature", "FEATURES", lambda row: row.job.submission.constraint or NULL),
        Field("v reservation", "RESERVATION", lambda row: NULL),
        Field("W licenses", "LICENSES", lambda row: NULL),
        Field("h oversubscribe", "OVER_SUBSCRIBE", sharing_of),
        Field("D numnodes", "NODES", lambda row: row.node_count),
        Field("C numcpus", "CPUS", lambda row: row.cpus),
        Field("c mincpus", "MIN_CPUS", lambda row: row.cpus_per_node),
        Field("numtasks", "TASKS", lambda row: row.job.submission.tasks),
        Field("cpus-per-task", "CPUS_PER_TASK", lambda row: row.job.submission.cpus_per_task),
        Field(
            "m minmemory",
            "MIN_MEMORY",
            lambda row: size(least_memory_bytes(row)),
            least_memory_bytes,
        ),
        Field("d mintmpdisk", "MIN_TMP_DISK", lambda row: 0),
        Field(
            "b tres-per-node gres",
            "TRES_PER_NODE",
            lambda row: f"gres:{row.gres}" if row.gres else "N/A",
        ),
        Field("tres-alloc tres", "TRES_ALLOC", lambda row: ",".join(row.resources())),
        Field(
            "l timelimit",
            "TIME_LIMIT",
            lambda row: short_time(row.job.summary.time_seconds),
            lambda row: row.job.summary.time_seconds or math.inf,
            cut=_whole,
        ),
        Field(
            "L timeleft",
            "TIME_LEFT",
            lambda row: short_time(_left_s(row)),
            lambda row: math.inf if (left_s := _left_s(row)) is None else left_s,
            cut=_whole,
        ),
        Field(
            "M timeused",
            "TIME",
            lambda row: short_time(row.elapsed_s),
            lambda row: row.elapsed_s,
            cut=_whole,
        ),
        Field("V submittime", "SUBMIT_TIME", lambda row: moment(row.job.summary.created_at)),
        Field("eligibletime", "ELIGIBLE_TIME", lambda row: moment(row.eligible_at, "N/A")),
        Field("S starttime", "START_TIME", lambda row: moment(expected_start(row), "N/A")),
        Field("e endtime", "END_TIME", lambda row: moment(expected_end(row), "N/A")),
        Field("o command", "COMMAND", lambda row: row.job.submission.command or NULL),
        Field("Z workdir", "WORK_DIR", lambda row: row.job.summary.workdir or NULL),
        Field("stdin", "STDIN", lambda row: row.path_of(row.job.submission.input) or "/dev/null"),
        Field("stdout", "STDOUT", output_of),
        Field("stderr", "STDERR", error_of),
    ],
)
