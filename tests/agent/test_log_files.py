import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.agent.keeper import output
from muster.agent.keeper.output import SEGMENTS, LogWriter
from muster.agent.logs.directory import LogDirectory, LogLimits
from muster.agent.logs.files import LogReader, read_tail, span_of_last_lines

writes = st.lists(
    st.tuples(st.sampled_from([1, 2]), st.text("ab\n", min_size=1, max_size=30)), max_size=30
)


@contextlib.contextmanager
def written(pieces):
    with tempfile.TemporaryDirectory() as directory:
        writer = LogWriter(directory, cap_bytes=SEGMENTS * 64)
        for stream, text in pieces:
            writer.write(stream, text.encode())
        yield directory


def read_all(reader):
    return [piece for pieces in iter(reader.read, []) for piece in pieces]


@given(writes, st.integers(0, 100))
def test_reading_from_any_offset_gives_each_byte_with_its_stream(pieces, offset):
    expected = [(["", "stdout", "stderr"][stream], ord(c)) for stream, text in pieces for c in text]
    with written(pieces) as directory, contextlib.closing(LogReader(directory, offset)) as reader:
        got = {p.offset + n: (p.stream, b) for p in read_all(reader) for n, b in enumerate(p.data)}
    assert got == dict(list(enumerate(expected))[offset:])


@given(writes, st.integers(0, 8))
def test_the_last_lines_are_those_that_tail_would_print(pieces, lines):
    text = "".join(text for _, text in pieces)
    with written(pieces) as directory:
        offset, end = span_of_last_lines(directory, lines)
        assert end == len(text)
        assert text.endswith(read_tail(directory))
    assert text[offset:] == "".join(text.splitlines(keepends=True)[-lines:] if lines else [])


@given(writes, st.integers(1, 40))
def test_a_reader_gives_no_more_than_it_is_asked_for_and_misses_nothing(pieces, most):
    with tempfile.TemporaryDirectory() as directory:
        writer = LogWriter(directory, cap_bytes=SEGMENTS * 64)
        for stream, text in pieces:
            writer.write(stream, text.encode())
        with contextlib.closing(LogReader(directory)) as reader:
            chunks = list(iter(lambda: reader.read(most), []))
    assert all(sum(len(piece.data) for piece in chunk) <= most for chunk in chunks)
    read = [
        (piece.stream, byte) for chunk in chunks for piece in chunk for byte in piece.data.decode()
    ]
    assert read == [(["stdout", "stderr"][n - 1], byte) for n, text in pieces for byte in text]


@pytest.fixture
def full_log(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "ATTACH_PATIENCE_S", 0)
    writer = LogWriter(str(tmp_path), cap_bytes=SEGMENTS * 64)
    for _ in range(SEGMENTS):
        writer.write(1, b"x" * 59)
    return writer


def test_at_the_cap_the_job_waits_for_a_reader_until_it_moves_on(full_log, tmp_path):
    with contextlib.closing(LogReader(str(tmp_path))) as reader:
        reader.read()
        assert not full_log.make_room()
        reader.read()
        assert full_log.make_room()
    assert not (tmp_path / "log.0").exists()


def test_a_reader_that_has_stalled_is_not_waited_for(full_log, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "READER_PATIENCE_S", -1)
    with contextlib.closing(LogReader(str(tmp_path))) as reader:
        reader.read()
        assert full_log.make_room()


def test_a_sweep_removes_the_old_and_then_the_oldest_but_nothing_that_is_held(tmp_path):
    logs = LogDirectory(tmp_path, LogLimits(attempt_bytes=0, total_bytes=250_000, age_s=1000))
    for name, ended_at in {
        "held": 0,
        "ancient": 1,
        "old": 5000,
        "new": 5001,
        "newest": 5002,
    }.items():
        directory = Path(logs.of_attempt("job", name))
        directory.mkdir(parents=True)
        (directory / "log.0").write_bytes(os.urandom(100 if name == "ancient" else 100_000))
        os.utime(directory, (ended_at, ended_at))
    logs.sweep({"held": "ann"}.get, now=5003)
    assert sorted(os.listdir(tmp_path / "job")) == ["held", "new", "newest"]
    logs.sweep({"held": "ann"}.get, now=6001.5)
    assert sorted(os.listdir(tmp_path / "job")) == ["held", "newest"]


def test_over_the_total_the_largest_user_s_logs_go_first(tmp_path):
    logs = LogDirectory(tmp_path, LogLimits(attempt_bytes=0, total_bytes=250_000, age_s=1000))
    jobs = [("hers", "ann", 10), *((f"his-{n}", "bob", 100_000) for n in range(4))]
    for ended_at, (job, owner, size) in enumerate(jobs):
        directory = Path(logs.of_attempt(job, "attempt"))
        directory.mkdir(parents=True)
        (directory / "log.0").write_bytes(os.urandom(size))
        logs.retire(str(directory), owner)
        os.utime(directory, (ended_at, ended_at))
    logs.sweep({}.get, now=10)
    assert sorted(path.parts[-3] for path in tmp_path.glob("*/*/log.0")) == [
        "hers",
        "his-2",
        "his-3",
    ]


def test_a_flood_that_still_runs_costs_nobody_else_their_log(tmp_path):
    logs = LogDirectory(tmp_path, LogLimits(attempt_bytes=0, total_bytes=2**30, age_s=1e12))
    logs.lacking_bytes = lambda: 2**30
    for job, owner, mib in (("flood", "ann", 8), ("hers", "ann", 1), ("his", "bob", 2)):
        (directory := Path(logs.of_attempt(job, job))).mkdir(parents=True)
        (directory / "log.0").write_bytes(os.urandom(mib * 2**20))
        logs.retire(str(directory), owner)
    logs.sweep({"flood": "ann"}.get, now=10)
    assert sorted(path.parts[-3] for path in tmp_path.glob("*/*/log.0")) == ["flood", "his"]
