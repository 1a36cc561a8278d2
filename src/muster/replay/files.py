"""Opens a trace in either format, gzipped or not."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from muster.documents.job_file import read_bytes
from muster.errors import BadInput
from muster.replay import sacct, swf
from muster.replay.trace import Trace

MAX_BYTES = 2**30  # Before and after it is unpacked.
_LONGEST_LINE = 2**17
_GZIP = b"\x1f\x8b"


def read_trace(path: str) -> Trace:
    data = io.BytesIO(read_bytes(path, MAX_BYTES))
    unpacked = gzip.GzipFile(fileobj=data) if data.getbuffer()[:2] == _GZIP else data
    try:
        trace = _read(_lines(io.TextIOWrapper(unpacked, "utf-8-sig", "replace")))
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path}: it is damaged or cut short ({error})") from None
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}: {error}") from None
    if not trace.jobs:
        causes = (
            ", ".join(f"{n:,} {cause}" for cause, n in trace.skipped.items()) or "it has no rows"
        )
        first = f"; {trace.first_malformed}" if trace.first_malformed else ""
        raise BadInput(
            f"{path}: there is no job to replay ({causes}{first}). It must be in the Standard "
            f"Workload Format, or be made with: {sacct.COMMAND}"
        )
    return trace


def _read(lines: Iterator[str]) -> Trace:
    blank: list[str] = []
    for line in lines:
        if line.strip():
            if not line.lstrip().startswith(";") and sacct.is_header(line):
                return sacct.read(line, lines)
            return swf.read(chain(blank, [line], lines))
        blank.append("")
    return Trace()


def _lines(file: TextIO) -> Iterator[str]:
    size = 0
    while line := file.readline(_LONGEST_LINE):
        if "\0" in line:
            raise BadInput("it is not UTF-8 text, plain or gzipped")
        if len(line) == _LONGEST_LINE:
            raise BadInput(f"a line is longer than {_LONGEST_LINE:,} characters")
        if (size := size + len(line)) > MAX_BYTES:
            raise BadInput(f"unpacked, it is above the limit of {MAX_BYTES // 2**20} MiB; split it")
        yield line
