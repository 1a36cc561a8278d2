"""A backup is gzipped lines of JSON: a header, `[table, key, record]` for each row, and a count."""

import gzip
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import BinaryIO

import msgspec

from muster.errors import BadInput
from muster.store.base import PAGE_ROWS, Row, Store

_LONGEST_LINE = 64 * 1024 * 1024
_decode_row = msgspec.json.Decoder(tuple[str, str, msgspec.Raw]).decode


class Header(msgspec.Struct):
    muster_backup: int  # The version of the store's format.
    taken_at: datetime


class Trailer(msgspec.Struct):
    rows: int


def chunks_of(store: Store) -> Generator[bytes]:
    """Yields the bytes of a backup, from one snapshot of the store."""
    packer, rows = zlib.compressobj(1, wbits=31), 0  # 31 asks for gzip's framing.
    encode_lines = msgspec.json.Encoder().encode_lines
    yield packer.compress(encode_lines([Header(store.version, datetime.now(UTC))]))
    with closing(store.snapshot()) as pages:
        for page in pages:
            rows += len(page)
            yield packer.compress(encode_lines([(t, k, msgspec.Raw(body)) for t, k, body in page]))
    yield packer.compress(encode_lines([Trailer(rows)])) + packer.flush()


def read(file: BinaryIO, name: str) -> tuple[Header, Iterator[list[Row]]]:
    """Opens a backup. Unless it is whole, its pages raise `BadInput`, at the latest at the end."""
    lines = _lines(file, name)
    try:
        header = msgspec.json.decode(next(lines, b""), type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _not_a_backup(name) from None
    if header.muster_backup < 1:
        raise _not_a_backup(name)
    return header, _pages(lines, name)


def _pages(lines: Iterable[bytes], name: str) -> Iterator[list[Row]]:
    page: list[Row] = []
    rows, trailer = 0, None
    try:
        for line in lines:
            if line.startswith(b"{"):
                trailer = msgspec.json.decode(line, type=Trailer)
                continue
            table, key, body = _decode_row(line)
            page.append((table, key, bytes(body)))
            rows += 1
            if len(page) == PAGE_ROWS:
                yield page
                page = []
    except (msgspec.DecodeError, UnicodeDecodeError):
        trailer = None
    if trailer != Trailer(rows):
        raise _not_whole(name)
    yield page


def _lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    line = b""
    try:
        with gzip.open(file) as unpacked:
            while line := unpacked.readline(_LONGEST_LINE):
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        is_other = isinstance(error, gzip.BadGzipFile) and not line
        raise (_not_a_backup if is_other else _not_whole)(name) from None


def _not_a_backup(name: str) -> BadInput:
    return BadInput(f"{name} is not a backup as `muster backup` writes it, which is gzipped")


def _not_whole(name: str) -> BadInput:
    return BadInput(f"{name} is cut short or damaged. Nothing was changed.")
