"""Slurm's states and reasons, for Muster's."""

from muster.errors import BadInput
from muster.model.api.summaries import AttemptSummary, JobSummary
from muster.slurm.queries.options import items_of

PENDING, RUNNING, COMPLETING = "PENDING", "RUNNING", "COMPLETING"
COMPLETED, CANCELLED, FAILED, REQUEUED = "COMPLETED", "CANCELLED", "FAILED", "REQUEUED"
LIVE = frozenset((PENDING, RUNNING, COMPLETING))
CODES = {
    PENDING: "PD",
    RUNNING: "R",
    COMPLETING: "CG",
    COMPLETED: "CD",
    CANCELLED: "CA",
    FAILED: "F",
    REQUEUED: "RQ",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
}
# No job is ever in these, but scripts ask for them along with others.
_UNUSED_CODES = {
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
_BY_REASON = {
    "time_limit": "TIMEOUT",
    "out_of_memory": "OUT_OF_MEMORY",
    "preempted": "PREEMPTED",
    "evicted": "PREEMPTED",
    "dependency_failed": CANCELLED,
    **dict.fromkeys(
        ("node_error", "node_silent", "node_rebooted", "node_forgotten", "vanished", "gpu_fault"),
        "NODE_FAIL",
    ),
}
_BY_STATE = {"succeeded": COMPLETED, "failed": FAILED, "stopped": CANCELLED, "lost": "NODE_FAIL"}
_WHY_WAITING = {
    "queued": "Priority",
    "no_room": "Resources",
    "reserved": "Resources",
    "node_full": "Resources",
    "never_fits": "ReqNodeNotAvail",
    "parallel_limit": "JobArrayTaskLimit",
    "dependency": "Dependency",
    "not_before": "BeginTime",
    "back_off": "BeginTime",
    "quota": "AssocGrpTRES",
    "held": "JobHeldAdmin",
    "set_aside": "JobHeldAdmin",
    "gang_ended": "Cleaning",
}
_WHY_ENDED = {
    "exited": "NonZeroExitCode",
    "time_limit": "TimeLimit",
    "out_of_memory": "OutOfMemory",
    "dependency_failed": "DependencyNeverSatisfied",
}


def parse_states(text: str) -> frozenset[str]:
    """Takes names and codes in any case, and `all`."""
    known = CODES | _UNUSED_CODES
    names = {code: name for name, code in known.items()}
    states: set[str] = set()
    for word in items_of(text):
        state = names.get(word.upper(), word.upper())
        if state not in known and state != "ALL":
            raise BadInput(f"Invalid job state specified: {word}; use {','.join(CODES)} or all")
        states.update(CODES if state == "ALL" else [state])
    return frozenset(states)


def ended_state(state: str, reason: str | None) -> str:
    """Of a job or an attempt that has ended."""
    return _BY_REASON.get(reason or "") or _BY_STATE[state]


def is_live(attempt: AttemptSummary) -> bool:
    return attempt.state not in _BY_STATE


def why_waiting(summary: JobSummary) -> str:
    """A reason that Slurm has no word for keeps Muster's, as in `NoVolume`."""
    reason = summary.reason or "None"
    if reason == "on_hold":
        return "JobHeldAdmin" if summary.on_hold == "admin" else "JobHeldUser"
    if summary.is_behind:
        return "Priority"
    return _WHY_WAITING.get(reason) or reason.title().replace("_", "")


def why_ended(state: str, reason: str | None) -> str:
    others = {FAILED: "JobLaunchFailure", "NODE_FAIL": "NodeDown"}
    return _WHY_ENDED.get(reason or "") or others.get(state, "None")
