"""Packs a directory and uploads it. The same files give the same bytes, whatever their times."""

import gzip
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path

from muster.client.calls import Calls
from muster.client.ignoring import Rules, check_encoding, rules_for
from muster.errors import BadInput
from muster.home import Home
from muster.model.api.uploads import ADD_PIECE, OFFER, OfferBody
from muster.model.uploads import MAX_BYTES, MAX_DEPTH, MAX_FILES, MAX_UNPACKED_BYTES
from muster.model.wording import about_size


def upload(calls: Calls, directory: str, tell: Callable[[int, int | None, int], None]) -> str:
    """Sends the pieces that the server lacks, and returns the digest to submit the job with."""
    try:
        archive, entries = pack(Path(directory), leave_out=Path(Home().path))
    except OSError as error:
        raise BadInput(
            f"cannot upload {error.filename or directory}: {error.strerror or error}"
        ) from None
    digest, size = sha256(archive).hexdigest(), len(archive)
    there = calls.call(OFFER, OfferBody(size), digest=digest)
    offsets = range(there.pieces * there.piece_bytes, size, there.piece_bytes)
    for number, offset in enumerate(offsets, there.pieces):
        tell(entries, offset, size)
        piece = archive[offset : offset + there.piece_bytes]
        calls.call(ADD_PIECE, piece, digest=digest, piece=str(number))
    tell(entries, size if offsets else None, size)
    return digest


def pack(directory: Path, leave_out: Path) -> tuple[bytes, int]:
    """Returns the archive, and how many entries it has."""
    if not directory.is_dir():
        raise BadInput(f"cannot upload {directory}: it is not a directory")
    directory, entries, size_bytes = directory.resolve(), [], 0
    for path, status in _walk(directory, leave_out.resolve()):
        entries.append((path, status))
        size_bytes += _size(status)
        if len(entries) > MAX_FILES:
            raise _too_large(directory, entries, f"{MAX_FILES:,} files")
        if size_bytes > MAX_UNPACKED_BYTES:
            raise _too_large(directory, entries, about_size(MAX_UNPACKED_BYTES))
    out = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=out, mode="wb", compresslevel=3, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|") as tar,
    ):
        for path, status in sorted(entries):
            member = tarfile.TarInfo(path.relative_to(directory).as_posix())
            if stat.S_ISREG(status.st_mode):
                member.mode, member.size = (
                    0o755 if status.st_mode & 0o100 else 0o644,
                    status.st_size,
                )
                with open(path, "rb") as file:
                    tar.addfile(member, file)
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(member)
            else:
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            if out.tell() > MAX_BYTES - 2**16:
                raise _too_large(directory, entries, f"{about_size(MAX_BYTES)} compressed")
    return out.getvalue(), len(entries)


def _walk(top: Path, leave_out: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields what to upload, one level of the tree at a time, so that git is seldom called."""
    with ExitStack() as stack:
        level, depth = {rules_for(top, stack): [top]}, 0
        while level:
            below: dict[Rules, list[Path]] = {}
            depth += 1
            for rules, directories in level.items():
                for path in _wanted_in(directories, rules, leave_out):
                    if depth > MAX_DEPTH:
                        first = top / path.relative_to(top).parts[0]
                        raise BadInput(f"{first} is over an upload's limit of {MAX_DEPTH} levels")
                    mode = (status := path.lstat()).st_mode
                    if stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                        yield path, status
                    if stat.S_ISDIR(mode):  # A submodule has rules of its own.
                        inner = rules_for(path, stack) if (path / ".git").exists() else rules
                        below.setdefault(inner, []).append(path)
            level = below


def _wanted_in(directories: list[Path], rules: Rules, leave_out: Path) -> list[Path]:
    paths = [path for directory in directories for path in directory.iterdir()]
    paths = [path for path in paths if path.name != ".git" and path != leave_out]
    for path in paths:
        if path.name == ".gitignore" and path.is_file():
            check_encoding(path)
    return sorted(set(paths) - rules.ignored(paths))


def _size(status: os.stat_result) -> int:
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _too_large(directory: Path, entries: list[tuple[Path, os.stat_result]], limit: str) -> BadInput:
    sizes: dict[str, int] = {}
    for path, status in entries:
        top = path.relative_to(directory).parts[0]
        sizes[top] = sizes.get(top, 0) + max(_size(status), 512)
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    named = ", ".join(f"{name} ({about_size(sizes[name])})" for name in largest)
    return BadInput(
        f"{directory} is over an upload's limit of {limit}. Largest: {named}. List what is not "
        "needed in .gitignore."
    )
