"""Reads a batch script, and the options in its `#SBATCH` lines."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator

from muster.errors import BadInput
from muster.model.spec import MAX_SPEC_BYTES
from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submitting import options


def find(name: str) -> str:
    """A script that is not in this directory may be on the PATH."""
    return name if "/" in name or shutil.which(name, 0, ".") else shutil.which(name) or name


def read(path: str | None) -> str:
    """The text of that file, or of standard input."""
    try:
        with open(sys.stdin.fileno() if path is None else path, "rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Unable to open file {path}: {error.strerror}") from None
    if len(data) > MAX_SPEC_BYTES:
        raise BadInput(f"a batch script can have at most {MAX_SPEC_BYTES // 1024} KiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("Batch script is not text in UTF-8; save it as that") from None
    if not text.strip():
        raise BadInput("Batch script is empty!")
    if "\0" in text:
        raise BadInput("Batch script contains a NUL character; save it as text in UTF-8")
    if "\r\n" in text:
        raise BadInput(r"Batch script contains DOS line breaks (\r\n); use dos2unix")
    if "\r" in text.partition("\n")[0]:
        raise BadInput(r"Batch script has old Mac line breaks (\r); use mac2unix")
    if not text.startswith("#!"):
        words = "The first line must start with #! followed by the path to an interpreter"
        raise BadInput(f"This does not look like a batch script. {words}, such as #!/bin/sh")
    return text if "\n" in text else f"{text}\n"


def directives(script: str, *, ignores_pbs: bool) -> Given:
    """The options of the `#SBATCH` lines that come before the first command."""
    given, others = options.parse("sbatch", list(_words_in(script, ignores_pbs)))
    if others:
        raise options.BadOption(f"Invalid directive found in batch script: {others[0]}")
    return given


def _words_in(script: str, ignores_pbs: bool) -> Iterator[str]:
    has_begun = False
    for number, line in enumerate(script.split("\n"), 1):
        is_directive = line.startswith("#SBATCH")
        if (has_begun and is_directive) or re.match(r"\s+#SBATCH\s+-", line):
            where = "after the first command" if has_begun else "indented"
            warn(f"line {number}: as in Slurm, #SBATCH is not read {where}")
            if has_begun:
                return
        elif is_directive:
            try:
                yield from shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise BadInput(f"line {number} of the batch script: {error}") from None
        elif re.match(r"#(PBS|BSUB)\s+-", line) and not (has_begun or ignores_pbs):
            remedy = "write them as #SBATCH, or give --ignore-pbs"
            raise BadInput(f"line {number}: {line.split()[0]} lines are not read; {remedy}")
        has_begun |= not line.lstrip().startswith("#") and bool(line.strip())
