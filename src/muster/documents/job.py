"""One job, from a file, the command line or the API: the rules that span its keys."""

import os
import re
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from muster.documents.convert import BadValue, Path, convert, parse_each, suggestion
from muster.errors import BadInput
from muster.model.codec import encode
from muster.model.node import BUILT_IN
from muster.model.placement import each, parse_affinity, parse_nodes, parse_spread
from muster.model.selectors import parse_toleration
from muster.model.spec import (
    MAX_ARGUMENT_BYTES,
    MAX_GANG,
    MAX_OWN_VOLUMES,
    MAX_SPEC_BYTES,
    Command,
    Health,
    JobSpec,
    Preferences,
    variable_for,
)
from muster.model.wire.attempts import ID_PATTERN

_ONLY_FOR = {
    **dict.fromkeys(("time", "retries", "parallel", "gang"), "task"),
    **dict.fromkeys(("health", "update", "exclusive"), "service"),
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
    if spec.update.within is not None and spec.update.within < 10:
        raise BadValue(("update", "within"), "expected at least 10ms")
    _check_command(spec.command, ("command",))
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
        raise BadValue(("count",), f"with a volume for each index, at most {MAX_OWN_VOLUMES}")
    if len(spec.dependencies) < len(set(each(spec.after))):
        raise BadValue(("after",), "one job is given with two conditions")
    if spec.gang:
        _check_gang(spec)
    _check_placement(spec)
    if spec.health:
        spec = replace(spec, health=_checked_health(spec.health, spec))
    if len(encode(spec)) > MAX_SPEC_BYTES:
        raise _too_large()
    return spec


def check_custom(custom: dict[str, int], path: Path) -> None:
    if taken := custom.keys() & BUILT_IN:
        raise BadValue((*path, min(taken)), "this is not a custom resource")


def with_workdir_from(directory: str, spec: JobSpec) -> JobSpec:
    try:
        workdir = os.path.abspath(os.path.join(directory, os.path.expanduser(spec.workdir or ".")))
        workdir.encode()
    except FileNotFoundError:
        raise BadInput("the current directory no longer exists; cd to one that does") from None
    except UnicodeEncodeError:
        raise BadInput(f"the directory {workdir!r} is not named in UTF-8; rename it") from None
    return replace(spec, workdir=workdir)


def _entries_in(value: object, depth: int = 3) -> int:
    """Counts the entries of a job's lists and mappings. It looks inside only the small mappings."""
    if isinstance(value, dict) and len(value) < 100 and depth:
        return sum(_entries_in(inner, depth - 1) for inner in value.values())
    return len(value) if isinstance(value, dict | list | tuple) else 0


def _too_large() -> BadValue:
    return BadValue((), f"a job can take at most {MAX_SPEC_BYTES // 1024} KiB as JSON")


def _check_gang(spec: JobSpec) -> None:
    if spec.count > MAX_GANG:
        raise BadValue(("count",), f"a gang can have at most {MAX_GANG:,} instances")
    if spec.parallel:
        raise BadValue(("parallel",), "a gang's instances all run at once; remove this")
    if spec.has_own_volumes:
        raise BadValue(("volumes",), "a gang cannot have a volume for each index")
    if len(spec.port_numbers) > 32:
        raise BadValue(("ports",), "a gang has a port of its own, and can have 31 more")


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
