"""What a job takes from the machine that it is submitted on: its directory, script and items."""

import contextlib
import os
from typing import Any

from msgspec.structs import replace

from muster.documents.convert import BadValue
from muster.errors import BadInput
from muster.model.spec import MAX_SPEC_BYTES, JobSpec


def with_workdir_from(directory: str, spec: JobSpec) -> JobSpec:
    """Makes `workdir` absolute. It keeps the links in the shell's `$PWD`, as `cd` does."""
    given = os.path.join(directory, os.path.expanduser(spec.workdir or "."))
    try:
        workdir = os.path.abspath(given)
        logical = os.path.abspath(os.path.join(os.environ.get("PWD", ""), given))
        with contextlib.suppress(OSError):  # A program may have changed directory since.
            is_right = os.path.samefile(os.environ.get("PWD", ""), ".")
            if is_right and os.path.realpath(logical) == os.path.realpath(workdir):
                workdir = logical
        workdir.encode()
    except FileNotFoundError:
        raise BadInput("the current directory no longer exists; cd to one that does") from None
    except UnicodeEncodeError:
        raise BadInput(f"the directory {workdir!r} is not named in UTF-8; rename it") from None
    return replace(spec, workdir=workdir)


def with_files_from(directory: str, document: Any) -> Any:
    """Copies in the files that `script` and `each` name, so that later edits change nothing."""
    if not isinstance(document, dict):
        return document
    script, each = document.get("script"), document.get("each")
    if script and isinstance(script, str) and "\n" not in script:
        document = document | {
            "script": _text_of(directory, script, "script").removesuffix("\n") + "\n"
        }
    if each and isinstance(each, str):
        lines = _text_of(directory, each, "each").replace("\r", "\n").split("\n")
        document = document | {"each": [line for line in lines if line.strip()]}
    if isinstance(script, str) and script.endswith(".py") and "#!" not in document["script"][:100]:
        raise BadValue(("script",), f"{script} needs the first line `#!/usr/bin/env python3`")
    if isinstance(log_file := document.get("log_file"), str):
        document = document | {"log_file": os.path.expanduser(log_file)}
    return document


def _text_of(directory: str, path: str, key: str) -> str:
    place = 0 if path == "-" else os.path.join(directory, os.path.expanduser(path))
    try:
        with open(place, encoding="utf-8-sig", newline="", closefd=path != "-") as file:
            text = file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise BadValue((key,), f"{path}: {error.strerror}") from None
    except ValueError:
        raise BadValue((key,), f"{path} is not text in UTF-8, as it must be") from None
    if len(text) > MAX_SPEC_BYTES:
        raise BadValue(
            (key,), f"{path} is over the limit of {MAX_SPEC_BYTES // 1024} KiB; split it"
        )
    if not text.strip():
        raise BadValue((key,), f"{path} is empty")
    return text
