import io
import subprocess
import tarfile
from pathlib import Path

import pytest

from muster.agent import scratch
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
