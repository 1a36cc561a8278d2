"""One job, from a file, the command line or the API: the rules that span its keys."""

import re
from collections.abc import Callable
from functools import partial
from typing import cast

from msgspec.structs import replace

from muster.documents.convert import BadValue, Path, convert, is_absent, parse_each, suggestion
from muster.model.codec import encode
from muster.model.indexes import parse_indexes
from muster.model.node import BUILT_IN
from muster.model.placement import each, parse_affinity, parse_nodes, parse_spread
from muster.model.secrets import RESERVED_VARIABLES
from muster.model.selectors import parse_toleration
from muster.model.spec import (
    LOG_FILE_FIELDS,
    MAX_ARGUMENT_BYTES,
    MAX_COUNT,
    MAX_GANG,
    MAX_OWN_VOLUMES,
    MAX_SPEC_BYTES,
    SCHEDULE_KEYS,
    Command,
    Health,
    JobSpec,
    Preferences,
    variable_for,
)
from muster.model.wire.attempts import ID_PATTERN

_ONLY_FOR = {
    **dict.fromkeys(("time", "retries", "parallel", "gang", "indexes", "each"), "task"),
    **dict.fromkeys(("stdin", "tty", "requeue", "continuations", "warn"), "task"),
    **dict.fromkeys(("not_before", "numbered", "schedule"), "task"),
    **dict.fromkeys(("health", "update", "exclusive", "every_node"), "service"),
}
_BARE = JobSpec("", "")


def read_job(document: object) -> JobSpec:
    if isinstance(document, dict):
        # As in Compose files, these keys are there to hold anchors.
        document = {key: value for key, value in document.items() if not key.startswith("x-")}
    if _entries_in(document) * len('"",') > MAX_SPEC_BYTES:  # Reading them would take seconds.
        raise _too_large()
    spec = convert(document, JobSpec)
    if re.match(ID_PATTERN, spec.name):
        raise BadValue(("name",), "16 hexadecimal digits would be taken for a job's id")
    for key, kind in _ONLY_FOR.items():
        if spec.kind != kind and getattr(spec, key) != getattr(_BARE, key):
            raise BadValue((key,), f"only a {kind} can have this; remove it or set 'kind: {kind}'")
    if spec.kind == "task" and spec.count == 0:
        raise BadValue(("count",), "a task needs a count of at least 1")
    if spec.resources.cpu and spec.resources.cores:
        raise BadValue(
            ("resources", "cores"), "give 'cpu' for a share or 'cores' to have alone, not both"
        )
    if not all(re.search(r"[^\W_]", model) for model in each(spec.resources.gpu_model)):
        raise BadValue(("resources", "gpu_model"), "expected a model's name, such as A100")
    if spec.resources.gpu_model and not spec.resources.gpu:
        raise BadValue(("resources", "gpu_model"), "this needs 'gpu' too, to say how many")
    if spec.time == 0:
        raise BadValue(("time",), "expected a limit above zero; leave it out for no limit")
    if spec.warn and spec.time and spec.warn.before >= spec.time:
        raise BadValue(("warn", "before"), f"expected less than the time limit, {spec.time}")
    if spec.update.within is not None and spec.update.within < 10:
        raise BadValue(("update", "within"), "expected at least 10ms")
    if spec.script is None:
        if is_absent(cast(dict[str, object], document).get("command")):
            raise BadValue(("command",), "this key is required")
        _check_command(spec.command, ("command",))
    else:
        _check_script(spec.script, spec.command)
    if spec.wrapper:
        _check_command(spec.wrapper, ("wrapper",))
    if spec.head_only and not spec.gang:
        raise BadValue(("head_only",), "this goes with 'gang'")
    spec = _with_count_of_sweep(spec, cast(dict[str, object], document))
    _check_log_file(spec.log_file)
    _check_input(spec)
    _check_secrets(spec)
    _check_schedule(spec)
    for name, value in spec.env.items():
        _check_length(f"{name}={value}", ("env", name))
    if len({variable_for("PORT", name) for name in spec.port_numbers}) < max(
        len(spec.ports), len(spec.port_numbers)
    ):
        raise BadValue(("ports",), "two of these names give the same PORT_ variable")
    fixed = [number for number in spec.port_numbers.values() if number]
    if len(set(fixed)) < len(fixed):
        raise BadValue(("ports",), "two of these have the same number")
    check_custom(spec.resources.custom, ("resources", "custom"))
    if spec.revocable and spec.resources.cores:
        raise BadValue(("revocable",), "whole cores are never lent; ask for 'cpu' instead")
    if len(spec.volume_names(0)) < len(spec.volumes):
        raise BadValue(("volumes",), "two of these names give the same VOLUME_ variable")
    if spec.has_own_volumes and spec.count > MAX_OWN_VOLUMES:
        raise BadValue(
            ("count",), f"with a volume for each index, it can be at most {MAX_OWN_VOLUMES}"
        )
    if len(spec.dependencies) < len(set(each(spec.after))):
        raise BadValue(("after",), "one job is given with two conditions")
    if spec.gang:
        _check_gang(spec)
    if spec.every_node:
        _check_every_node(spec, cast(dict[str, object], document))
    _check_placement(spec)
    if spec.health:
        spec = replace(spec, health=_checked_health(spec.health, spec))
    if len(encode(spec)) > MAX_SPEC_BYTES:
        raise _too_large()
    return spec


def check_custom(custom: dict[str, int], path: Path) -> None:
    if taken := custom.keys() & BUILT_IN:
        raise BadValue((*path, min(taken)), "this is not a custom resource")


def _entries_in(value: object, depth: int = 3) -> int:
    """Counts the entries of a job's lists and mappings. It looks inside only the small mappings."""
    if isinstance(value, dict) and len(value) < 100 and depth:
        return sum(_entries_in(inner, depth - 1) for inner in value.values())
    return len(value) if isinstance(value, dict | list | tuple) else 0


def _too_large() -> BadValue:
    return BadValue((), f"a job can take at most {MAX_SPEC_BYTES // 1024} KiB as JSON")


def _check_script(script: str, arguments: Command) -> None:
    if "\n" not in script or not script.strip():  # A file's name has been read by now.
        raise BadValue(("script",), "expected the text of a script, with a line break in it")
    if script.partition("\n")[0].endswith("\r"):
        raise BadValue(("script",), "its lines end in CRLF, which Linux misreads; use dos2unix")
    if script.lstrip().startswith("#!") and not script.startswith("#!"):
        raise BadValue(("script",), "the #! line must be its first, with nothing before it")
    if isinstance(arguments, str):
        raise BadValue(("command",), "with 'script', expected a list of its arguments")
    for word in arguments:
        _check_length(word, ("command",))


def _with_count_of_sweep(spec: JobSpec, document: dict[str, object]) -> JobSpec:
    if spec.indexes is None and not spec.each:
        if isinstance(document.get("each"), list):
            raise BadValue(("each",), "expected at least one item")
        return spec
    key, count = "each", len(spec.each)
    if spec.indexes is not None:
        if spec.each or spec.gang:
            raise BadValue(("indexes",), "with 'each' or 'gang', the indexes count from 0")
        key, count = "indexes", len(*parse_each(spec.indexes, parse_indexes, ("indexes",)))
    if count > MAX_COUNT:
        raise BadValue((key,), f"expected at most {MAX_COUNT:,}")
    if spec.count != count and not is_absent(document.get("count")):
        raise BadValue(("count",), f"'{key}' gives {count:,}; leave this out")
    for number, item in enumerate(spec.each):
        _check_length(f"MUSTER_ITEM={item}", ("each", number))
    return replace(spec, count=count)


def _check_log_file(pattern: str | None) -> None:
    fields = "|".join(LOG_FILE_FIELDS)
    if pattern is not None and not re.fullmatch(rf"([^{{}}]|{{{{|}}}}|{{({fields})}})+", pattern):
        known = ", ".join(f"{{{field}}}" for field in LOG_FILE_FIELDS)
        raise BadValue(("log_file",), f"expected a path, in which braces are one of {known}")


def _check_input(spec: JobSpec) -> None:
    """Input can be given only once, and only to one command."""
    if not (spec.stdin or spec.tty):
        if spec.reconnect_within is not None:
            raise BadValue(("reconnect_within",), "this goes with 'stdin' or 'tty'")
        return
    for key in ("count", "retries", "preemptible", "revocable", "gang", "requeue", "continuations"):
        is_one_command = spec.head_only and key in ("count", "gang")
        if getattr(spec, key) != getattr(_BARE, key) and not is_one_command:
            raise BadValue((key,), "a job that takes input is one instance, and runs once")
    if spec.reconnect_within is not None and spec.reconnect_within < 1000:
        raise BadValue(("reconnect_within",), "expected at least 1s")


def _check_secrets(spec: JobSpec) -> None:
    if len(uses := spec.secret_uses) < len(spec.secrets):
        raise BadValue(("secrets",), "two of these names give the same variable")
    taken = {variable_for("PORT", name) for name in spec.port_numbers} if uses else set()
    taken |= {"MUSTER_TOKEN", "MUSTER_ADDRESS"} if spec.credential else set()
    for name in uses:
        if re.fullmatch(RESERVED_VARIABLES, name) or name in taken or name[0].isdigit():
            raise BadValue(("secrets",), f"{name} cannot hold a secret; name another variable")
        if name in spec.env:
            raise BadValue(("secrets",), f"{name} is in 'env' too; remove it there")


def _check_schedule(spec: JobSpec) -> None:
    if spec.schedule is None:
        for key in SCHEDULE_KEYS:
            if getattr(spec, key) is not None:
                raise BadValue((key,), "this goes with 'schedule'")
        return
    from muster.model.timetable import Timetable, parse_zone  # Other jobs need not load these.

    parse_each(spec.schedule, Timetable, ("schedule",))
    parse_each(() if spec.timezone is None else spec.timezone, parse_zone, ("timezone",))
    for key in ("after", "not_before", "stdin", "tty"):
        if getattr(spec, key):
            raise BadValue((key,), "a task with a 'schedule' cannot have this")


def _check_gang(spec: JobSpec) -> None:
    if spec.count > MAX_GANG:
        raise BadValue(("count",), f"a gang can have at most {MAX_GANG:,} instances")
    if spec.parallel:
        raise BadValue(("parallel",), "a gang's instances all run at once; remove this")
    if spec.has_own_volumes:
        raise BadValue(("volumes",), "a gang cannot have a volume for each index")
    if len(spec.port_numbers) > 32:
        raise BadValue(("ports",), "a gang has a port of its own, and can have 31 more")


def _check_every_node(spec: JobSpec, document: dict[str, object]) -> None:
    words = "with 'every_node', 'placement.nodes' and 'tolerate' alone say where it runs"
    if not is_absent(document.get("count")):
        raise BadValue(("count",), f"{words}; remove this")
    for key in ("exclusive", "volumes"):
        if getattr(spec, key):
            raise BadValue((key,), "a service with 'every_node' cannot have this")
    for key in ("spread", "apart_from", "near", "prefer", "strategy"):
        if getattr(spec.placement, key):
            raise BadValue(("placement", key), f"{words}; remove this")


def _check_placement(spec: JobSpec) -> None:
    affinity = partial(parse_affinity, job=spec.name)
    spread = partial(parse_spread, job=spec.name)
    parsers: dict[str, Callable[[str], object]] = {
        "nodes": parse_nodes,
        "spread": spread,
        "apart_from": affinity,
        "near": affinity,
    }
    placement = spec.placement
    parse_each(placement.tolerate, parse_toleration, ("placement", "tolerate"))
    for key, parse in parsers.items():
        parse_each(getattr(placement, key), parse, ("placement", key))
        inner = (key,) if isinstance(placement.prefer, Preferences) else ()
        path = ("placement", "prefer", *inner)
        parse_each(getattr(placement.preferences, key), parse, path)


def _check_command(command: Command, path: Path) -> None:
    words = (command,) if isinstance(command, str) else command
    if not words or not words[0].strip():
        raise BadValue(path, "expected a command, got nothing")
    for word in filter(None, words):
        _check_length(word, path)


def _check_length(text: str, path: Path) -> None:
    if len(text.encode()) > MAX_ARGUMENT_BYTES:
        raise BadValue(path, "Linux passes a program no argument or variable of 128 KiB or more")


def _checked_health(health: Health, spec: JobSpec) -> Health:
    if sum(check is not None for check in (health.http, health.tcp, health.command)) != 1:
        raise BadValue(
            ("health",), "expected exactly one of 'http: PATH', 'tcp: PORT_NAME' and 'command'"
        )
    for key in ("interval", "timeout", "start_within"):
        if getattr(health, key) < 10:
            raise BadValue(("health", key), "expected at least 10ms")
    if health.port and not health.http:
        raise BadValue(("health", "port"), "this goes with 'http'; a TCP check is 'tcp: PORT_NAME'")
    if health.command is not None:
        _check_command(health.command, ("health", "command"))
        return health
    if health.http and not health.port:
        if len(spec.ports) != 1:
            raise BadValue(("health", "port"), "name the one of the job's 'ports' to check")
        health = replace(health, port=next(iter(spec.ports)))
    key, name = ("tcp", health.tcp) if health.tcp else ("port", str(health.port))
    if name not in spec.ports:
        raise BadValue(
            ("health", key), f"{name!r} is not in the job's 'ports'{suggestion(name, spec.ports)}"
        )
    return health
