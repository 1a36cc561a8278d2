"""Completes a job for submission, with a name, a directory, a `PATH`, a umask and an upload."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence

from muster.client.calls import Calls
from muster.documents.job import read_job
from muster.documents.local_files import with_files_from, with_workdir_from
from muster.errors import BadInput
from muster.model.api.jobs import SubmitBody
from muster.model.codec import to_document
from muster.model.spec import JobSpec

_INTERPRETER = re.compile(r"(python|pypy)[0-9.]*|(ba|z|da)?sh|node|ruby|perl|julia|Rscript")


def prepare(
    calls: Calls,
    job: Mapping[str, object],
    on_upload: Callable[[int, int | None, int], None] | None,
) -> SubmitBody:
    """Checks and completes a job. With `on_upload`, it first sends the job's directory."""
    spec = _spec_of(job)
    body = SubmitBody(to_document(spec), search_path(), umask=umask())
    if on_upload:
        from muster.client.packing import upload  # tarfile and pathspec are slow to load.

        body.upload = upload(calls, str(spec.workdir), on_upload)
    return body


def _spec_of(job: Mapping[str, object]) -> JobSpec:
    if not isinstance(job, Mapping):
        raise BadInput("expected a job's keys, as in {'command': 'echo hello'}")
    try:  # So that it is read exactly as the server reads JSON.
        document = json.loads(json.dumps(dict(job), default=os.fspath), parse_float=str)
    except (TypeError, ValueError) as error:
        raise BadInput(f"expected a job's keys, with values that JSON can hold: {error}") from None
    script, document = document.get("script"), with_files_from("", document)
    if "name" not in document:
        command = read_job(document | {"name": "job"}).command
        words = command.split() if isinstance(command, str) else command
        document["name"] = name_for(
            ["sh", "script" if "\n" in script else script] if script else words
        )
    return with_workdir_from("", read_job(document))


def search_path() -> str | None:
    """Returns the submitter's PATH, less any bytes that cannot travel as text."""
    path = os.environ.get("PATH")
    return path and os.fsencode(path).decode(errors="ignore")


def umask() -> int:
    """This process's. Asking means changing it, so for that moment it is the strictest."""
    present = os.umask(0o077)
    os.umask(present)
    return present


def real_workdirs(specs: Sequence[JobSpec]) -> dict[str, str]:
    """Each directory that is reached through `$PWD`'s links, as it is named without them."""
    logical = os.environ.get("PWD", "")
    with contextlib.suppress(OSError):
        if logical and logical != (real := os.getcwd()):
            workdirs = {str(spec.workdir) for spec in specs}
            found = {
                w: os.path.normpath(os.path.join(real, os.path.relpath(w, logical)))
                for w in workdirs
            }
            return {
                w: other
                for w, other in found.items()
                if w != other and os.path.realpath(w) == os.path.realpath(other)
            }
    return {}


def name_for(command: Sequence[str]) -> str:
    word = os.path.basename(command[0])
    if _INTERPRETER.fullmatch(word) and command[1:] and not command[1].startswith("-"):
        word = os.path.splitext(os.path.basename(command[1]))[0]
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", word).strip("._-")[:40] or "job"
    return f"{stem}-{os.urandom(3).hex()}"
