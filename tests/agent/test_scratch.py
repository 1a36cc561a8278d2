import gzip
import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from muster.agent.run import scratch
from muster.errors import MusterError


def entry(name, kind=tarfile.REGTYPE, link="", mode=0o644):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode = kind, link, mode
    return member


def unpack(tmp_path, members):
    with tarfile.open(tmp_path / "it.tgz", "w:gz") as tar:
        for member in members:
            tar.addfile(member, io.BytesIO(b"x" * member.size))
    scratch.unpack(str(tmp_path / "it.tgz"), str(tmp_path / "work"), None)


@pytest.mark.parametrize(
    "members",
    [
        [entry("../outside/file")],
        [entry("a/../../outside/file")],
        [entry("{outside}/file")],
        [entry("link", tarfile.SYMTYPE, "{outside}"), entry("link/file")],
        [entry("link", tarfile.SYMTYPE, "{outside}/file"), entry("link")],
        [entry("link", tarfile.SYMTYPE, "{outside}"), entry("link/file", tarfile.SYMTYPE, "x")],
        [entry("hard", tarfile.LNKTYPE, "../it.tgz")],
        [entry("device", tarfile.CHRTYPE)],
        [entry("x" * 70_000)],
    ],
)
def test_nothing_is_made_outside_and_nothing_is_left(tmp_path, members):
    (outside := tmp_path / "outside").mkdir()
    for member in members:
        member.name, member.linkname = (
            t.format(outside=outside) for t in (member.name, member.linkname)
        )
    with pytest.raises(MusterError, match="cannot be unpacked"):
        unpack(tmp_path, members)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["it.tgz", "outside"]


def test_modes_are_plain_and_size_is_bounded(tmp_path, monkeypatch):
    member = entry("program", mode=0o6777)
    member.size = 10
    monkeypatch.setattr(scratch, "MAX_UNPACKED_BYTES", 9)
    with pytest.raises(MusterError, match="too large"):
        unpack(tmp_path, [member])
    monkeypatch.undo()
    unpack(tmp_path, [member])
    assert (tmp_path / "work" / "program").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("data", [b"\x1f\x8b\x08", b"text", b"\x1f\x8b\x08\x08" + bytes(6)])
def test_what_is_no_archive_is_the_jobs_fault(tmp_path, data):
    (tmp_path / "it.tgz").write_bytes(data)
    with pytest.raises(MusterError, match="cannot be unpacked"):
        scratch.unpack(str(tmp_path / "it.tgz"), str(tmp_path / "work"), None)


def test_only_what_is_as_it_was_unpacked_is_cleared(tmp_path):
    unpack(tmp_path, [entry(name) for name in ("same", "moved", "in/a", "copied", "changed")])
    own = scratch.Scratch(str(tmp_path), "1")
    own.make((), str(tmp_path / "it.tgz"), None)
    script = "mv moved m; mv in out; cp -p copied c; echo x > changed; touch -r same changed"
    subprocess.run(script, shell=True, cwd=own.work, check=True)
    assert own.clear()
    assert sorted(path.name for path in Path(own.work).rglob("*")) == [
        "a",
        "c",
        "changed",
        "m",
        "out",
    ]


def header(kind, size):
    member = entry("header", kind)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "headers",
    [
        *(
            [header(kind, 200 * 2**20), *[bytes(2**20)] * 200]
            for kind in (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME)
        ),
        [header(tarfile.XHDTYPE, 1024) + bytes(1024)] * 200,
    ],
    ids=["pax", "global", "long name", "a chain of short ones"],
)
@pytest.mark.parametrize("is_first", [True, False])
def test_long_headers_are_refused_before_they_are_read(tmp_path, headers, is_first):
    with gzip.open(tmp_path / "it.tgz", "wb", compresslevel=1) as file:
        file.writelines([b"" if is_first else entry("first").tobuf(), *headers])
        file.write(entry("last").tobuf() + bytes(1024))
    with pytest.raises(MusterError, match="a header that `muster run` does not write"):
        scratch.unpack(str(tmp_path / "it.tgz"), str(tmp_path / "work"), None)


def test_long_paths_and_large_files_are_unpacked(tmp_path):
    members = [entry("/".join(["é" * 100] * 15 + [name])) for name in "ab"]
    members[0].size = 300_000
    unpack(tmp_path, members)
    assert [(tmp_path / "work" / member.name).stat().st_size for member in members] == [300_000, 0]
