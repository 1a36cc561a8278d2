"""`scontrol update`, for jobs and nodes."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import partial

from muster.client.admin import AdminClient
from muster.errors import BadInput, Refused
from muster.model.api.jobs import UPDATE, UpdateBody
from muster.model.api.nodes import CORDON, UNCORDON, CordonBody
from muster.slurm.hostlists import expand
from muster.slurm.queries import changes
from muster.slurm.queries.jobs import Target
from muster.slurm.queries.rows import rows_of
from muster.slurm.queries.words import MIB
from muster.slurm.submission import annotation_of
from muster.slurm.times import parse_limit, parse_moment

# Each puts a key's value into the request, and raises ValueError for a bad one.
Setter = Callable[[UpdateBody, Target, str], None]


def update(client: AdminClient, words: list[str]) -> int:
    if len(words) > 1 and "=" not in words[0]:  # As in `update job 12`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = dict(map(_read_setting, words))
    if ids := [settings.pop(key) for key in ("jobid", "job") if key in settings]:
        _check_keys(words, settings, list(_SETTERS), "cancel the job and submit it again")
        return changes.change_each(client, ids, partial(_update_job, settings=settings))
    if names := settings.pop("nodename", "") or settings.pop("node", ""):
        _check_keys(words, settings, ["State", "Reason"], "give it to the node's `muster agent`")
        return _update_nodes(client, expand(names), settings)
    raise BadInput("update needs JobId=ID or NodeName=NAME; a partition is a label of its nodes")


def _read_setting(word: str) -> tuple[str, str]:
    """`TimeLimit+=5` is the same as `TimeLimit=+5`."""
    if not (found := re.fullmatch(r"(\w+)([-+]?)=(.*)", word, re.DOTALL)):
        raise BadInput(f"expected KEY=VALUE, got {word}")
    if found[2] and found[1].lower() != "timelimit":
        raise BadInput(f"{found[1]}{found[2]}= is not supported: give the new value")
    return found[1].lower(), found[2] + found[3]


def _check_keys(
    words: list[str], settings: dict[str, str], known: list[str], otherwise: str
) -> None:
    if not settings:
        raise BadInput("No changes specified")
    for word in words:
        if (key := _read_setting(word)[0]) in settings and key not in map(str.lower, known):
            raise BadInput(
                f"Update of this parameter is not supported: {word}. "
                f"Muster can change {', '.join(known)}; for anything else, {otherwise}"
            )


def _update_nodes(client: AdminClient, names: list[str], settings: dict[str, str]) -> int:
    state = settings.get("state", "").upper()
    if state not in ("DRAIN", "RESUME", "UNDRAIN", "IDLE"):
        raise BadInput(
            f"State={state} is not supported: give DRAIN or RESUME, or use `muster drain` to "
            "move work off a node"
        )
    for name in names:
        if state == "DRAIN":  # Slurm's drain only keeps new work away, as a cordon does.
            client.call(CORDON, CordonBody(settings.get("reason", "")), node=name)
        else:
            client.call(UNCORDON, node=name)
    return 0


def _update_job(client: AdminClient, target: Target, settings: dict[str, str]) -> None:
    job, body = changes.whole_job(target), UpdateBody()
    for key, setter in _SETTERS.items():
        if (value := settings.get(key.lower())) is not None:
            try:
                setter(body, target, value)
            except ValueError as error:
                raise BadInput(f"Invalid {key} value: {error}") from None
    if body != UpdateBody():
        client.call(UPDATE, body, job=job.summary.id)
    if "priority" in settings and body.priority is None:
        changes.hold(client, target)


def _note(field: str, body: UpdateBody, target: Target, value: str) -> None:
    body.annotations = (body.annotations or {}) | {annotation_of(field): value}


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text):
        raise ValueError("expected a whole number")
    return int(text)


def _set_time_limit(body: UpdateBody, target: Target, value: str) -> None:
    sign = {"+": 1, "-": -1}.get(value[:1])
    limit_s: float | None = parse_limit(value[1:] if sign else value)
    present_s = target.job.summary.time_seconds
    if sign and present_s is None:
        raise ValueError("the job has no limit to add to or take from")
    if sign and present_s:
        limit_s = present_s + sign * (limit_s or 0)
    if limit_s is None and present_s:
        raise ValueError("a limit cannot be lifted; give a long one, such as 365-0")
    if limit_s is not None:
        if limit_s <= 0:
            raise ValueError("that is more than the job has")
        body.time = f"{limit_s:.3f}s"


def _set_start(body: UpdateBody, target: Target, value: str) -> None:
    body.not_before = parse_moment(value, datetime.now()).astimezone().isoformat()


def _set_nice(body: UpdateBody, target: Target, value: str) -> None:
    body.priority = -_whole_number(value)
    _note("nice", body, target, str(-body.priority))


def _set_priority(body: UpdateBody, target: Target, value: str) -> None:
    body.priority = _whole_number(value) or None  # Zero is a hold.


def _set_throttle(body: UpdateBody, target: Target, value: str) -> None:
    body.parallel = _whole_number(value) or target.job.summary.count


def _set_memory(body: UpdateBody, target: Target, value: str) -> None:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,11})([KMGT]?)B?", value.upper())):
        raise ValueError("expected megabytes, or a size such as 4G")
    size_bytes = int(found[1]) * {"K": 2**10, "G": 2**30, "T": 2**40}.get(found[2], MIB)
    body.resources = {"memory": f"{size_bytes}B"}
    if target.job.submission.memory_per_cpu_mib:
        _note("memory_per_cpu_mib", body, target, "0")


def _keep_partition(body: UpdateBody, target: Target, value: str) -> None:
    if any(row.partition != value for row in rows_of(target)):
        raise Refused("partition", "Partition cannot be changed (cancel it and submit it again)")


_SETTERS: dict[str, Setter] = {
    "TimeLimit": _set_time_limit,
    "StartTime": _set_start,
    "EligibleTime": _set_start,
    "Nice": _set_nice,
    "Priority": _set_priority,
    "ArrayTaskThrottle": _set_throttle,
    "MinMemoryNode": _set_memory,
    "JobName": partial(_note, "name"),
    "Name": partial(_note, "name"),
    "Comment": partial(_note, "comment"),
    "Account": partial(_note, "account"),
    "QOS": partial(_note, "qos"),
    "WCKey": partial(_note, "wckey"),
    "Partition": _keep_partition,
}
