"""From what a caller wrote to what is submitted: a name, a directory, a `PATH` and an upload."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence

import msgspec

from muster.client.calls import Calls
from muster.documents.job import read_job, with_workdir_from
from muster.errors import BadInput
from muster.home import Home
from muster.model.codec import to_document
from muster.model.spec import JobSpec

_INTERPRETER = re.compile(r"(python|pypy)[0-9.]*|(ba|z|da)?sh|node|ruby|perl|julia|Rscript")


def spec_of(job: Mapping[str, object]) -> JobSpec:
    if not isinstance(job, Mapping):
        raise BadInput("expected a job's keys, as in {'command': 'echo hello'}")
    try:  # So that it is read exactly as the server reads JSON.
        document = json.loads(json.dumps(dict(job), default=os.fspath), parse_float=str)
    except (TypeError, ValueError) as error:
        raise BadInput(f"expected a job's keys, with values that JSON can hold: {error}") from None
    if "name" not in document:
        command = read_job(document | {"name": "job"}).command
        document["name"] = name_for(command.split() if isinstance(command, str) else command)
    return with_workdir_from("", read_job(document))


def body_of(spec: JobSpec) -> dict[str, object]:
    return {"job": to_document(spec), "path": search_path()}


def search_path() -> str | None:
    """The submitter's PATH, less any directory whose name cannot travel as text."""
    path = os.environ.get("PATH")
    return path and os.fsencode(path).decode(errors="ignore")


def name_for(command: Sequence[str]) -> str:
    word = os.path.basename(command[0])
    if _INTERPRETER.fullmatch(word) and command[1:] and not command[1].startswith("-"):
        word = os.path.splitext(os.path.basename(command[1]))[0]
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", word).strip("._-")[:40] or "job"
    return f"{stem}-{os.urandom(3).hex()}"


def upload(calls: Calls, directory: str, tell: Callable[[int, int | None, int], None]) -> str:
    """Returns the digest to submit the job with."""
    from hashlib import sha256
    from pathlib import Path

    from muster.client.packing import pack
    from muster.model.api.uploads import UploadView

    try:
        archive, entries = pack(Path(directory), leave_out=Path(Home().path))
    except OSError as error:
        raise BadInput(
            f"cannot upload {error.filename or directory}: {error.strerror or error}"
        ) from None
    digest, size = sha256(archive).hexdigest(), len(archive)
    there = calls.call("PUT", f"/v1/uploads/{digest}", UploadView, {"size_bytes": size})
    offsets = range(there.pieces * there.piece_bytes, size, there.piece_bytes)
    for number, offset in enumerate(offsets, there.pieces):
        tell(entries, offset, size)
        piece = msgspec.Raw(archive[offset : offset + there.piece_bytes])
        calls.call("PUT", f"/v1/uploads/{digest}/{number}", UploadView, piece)
    tell(entries, size if offsets else None, size)
    return digest
