"""Packs a directory and uploads it. The same files give the same bytes, whatever their times."""

import gzip
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path

from pathspec import GitIgnoreSpec

from muster.client.calls import Calls
from muster.errors import BadInput
from muster.home import Home
from muster.model.api.uploads import ADD_PIECE, OFFER, OfferBody
from muster.model.uploads import MAX_BYTES, MAX_FILES, MAX_UNPACKED_BYTES
from muster.model.wording import about_size

Rules = list[tuple[Path, GitIgnoreSpec]]  # Each with the directory that it is relative to.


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
    for path, status in _walk(directory, _rules_above(directory), leave_out.resolve()):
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
        for path, status in entries:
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


def _walk(directory: Path, rules: Rules, leave_out: Path) -> Iterator[tuple[Path, os.stat_result]]:
    rules = rules + _rules_in(directory, ".gitignore")
    for path in sorted(directory.iterdir()):
        status = path.lstat()
        is_directory = stat.S_ISDIR(status.st_mode)
        if path.name == ".git" or path == leave_out or _is_ignored(path, is_directory, rules):
            continue
        if is_directory or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, status
        if is_directory:
            yield from _walk(path, rules, leave_out)


def _is_ignored(path: Path, is_directory: bool, rules: Rules) -> bool:
    """Applies the ignore files. The nearest one that mentions the path decides."""
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + "/" * is_directory).include
        if verdict is not None:
            return verdict
    return False


def _rules_above(directory: Path) -> Rules:
    """Returns the enclosing repository's ignore rules, unless they exclude `directory` itself."""
    root = next(
        (path for path in (directory, *directory.parents) if (path / ".git").exists()), None
    )
    if root is None:
        return []
    rules = _rules_in(root, ".git/info/exclude")
    for parent in reversed(directory.parents):
        if parent.is_relative_to(root):
            rules += _rules_in(parent, ".gitignore")
    return [] if directory != root and _is_ignored(directory, True, rules) else rules


def _rules_in(directory: Path, name: str) -> Rules:
    if not (file := directory / name).is_file():
        return []
    try:
        lines = file.read_text("utf-8-sig").splitlines()
        return [(directory, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        cause = "it is not in UTF-8" if isinstance(error, UnicodeError) else error
        raise BadInput(f"{file}: {cause}") from None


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
