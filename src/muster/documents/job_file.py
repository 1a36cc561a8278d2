"""Reads job files into checked specs, with the file and line in every error."""

import os
from collections.abc import Iterable
from typing import Any

from muster.documents import slips
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.documents.local_files import with_files_from, with_workdir_from
from muster.documents.yaml_tree import Document, parse
from muster.errors import BadInput
from muster.model.pipelines import Cycle, in_order
from muster.model.spec import JobSpec

MAX_FILE_BYTES = 1024 * 1024


def read_bytes(path: str, limit_bytes: int) -> bytes:
    """Reads a file, or standard input for `-`, and refuses one above the limit."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise BadInput(f"{path}: larger than the limit of {limit_bytes // 2**20} MiB; split it")
    return data


def read_job_files(paths: Iterable[str]) -> list[JobSpec]:
    specs: list[JobSpec] = []
    places: dict[str, str] = {}
    for path in dict.fromkeys(paths):
        source = "<stdin>" if path == "-" else path
        documents = parse(read_bytes(path, MAX_FILE_BYTES), source)
        items = [item for document in documents for item in document.items()]
        if not items:
            raise BadInput(f"{source}: there is no job in it; a job needs 'name' and 'command'")
        is_pipe = not os.path.isfile(path) or path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
        directory = "" if is_pipe or path == "-" else os.path.dirname(path)
        for item in items:
            spec, place = job_in(item, directory), item.where(["name"])
            if spec.name in places:
                raise BadInput(f"{place}: {spec.name!r} is also the name at {places[spec.name]}")
            places[spec.name] = place
            specs.append(with_workdir_from(directory, spec))
    try:
        in_order(specs)
    except Cycle as cycle:
        raise BadInput(f"{places[cycle.first]}: {cycle.message}") from None
    return specs


def job_in(document: Document, directory: str = "") -> JobSpec:
    try:
        return read_job(with_files_from(directory, document.value))
    except BadValue as error:
        cause = slips.in_refused(_text_at(document.value, error.path))
        message = f"{error.message}; {cause}" if cause else error.message
        raise BadInput(f"{document.where(error.path)}: {message}") from None


def _text_at(value: Any, path: Iterable[str | int]) -> str:
    """The last key of the path if it looks mistyped, and otherwise its value if that is text."""
    for step in path:
        if slips.in_refused(str(step)):
            return str(step)
        try:
            value = value[step]
        except (LookupError, TypeError):
            return ""
    return value if isinstance(value, str) else ""
