"""Scripts, sweeps, log files, and a job that starts as its submitter's shell would have it."""

import os
import re

import pytest
from msgspec.structs import replace

from muster.cli.looking.lists import show_instances
from muster.model.api.jobs import InstanceView
from tests.support.cluster import until_file

SMALL = ("--cpu", "0.01")


def test_a_script_is_copied_at_submission_and_needs_no_chmod(anyones_cluster):
    cluster, script = anyones_cluster, anyones_cluster.work / "job.sh"
    cluster.detach("gate", until_file("open"))
    scripts = ['echo "one $1 $#"', "#!/bin/bash -e\necho two ${BASH:+bash}; false; echo no"]
    scripts.append("#!/usr/bin/env python\nimport sys; print('three', sys.argv[1:])")
    for number, text in enumerate(scripts):
        script.write_text(text)
        flags = ("-d", "--name", f"s{number}", "--after", "gate", *SMALL)
        cluster.muster("run", *flags, "--script", "job.sh", "--", "a b")
    script.unlink()
    (cluster.work / "open").touch()
    cluster.muster("wait", "s0", "s1", "s2", status=1)
    outputs = [cluster.muster("logs", f"s{number}").stdout for number in range(3)]
    assert outputs == ["one a b 1\n", "two bash\n", "three ['a b']\n"]


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"#!/no/python\n", 127, "(No such file or directory): /no/python"),
        (b"#!/bin/sh\r\necho\r\n", 2, "CRLF"),
        (b"\n#!/bin/bash\n", 2, "must be its first"),
        (b"", 2, "is empty"),
        ("echo é".encode("utf-16"), 2, "UTF-8"),
    ],
)
def test_a_bad_script_is_told_by_its_cause(cluster, content, status, words):
    (cluster.work / "bad.sh").write_bytes(content)
    assert words in cluster.muster("run", "--script", "bad.sh", status=status).stderr


def test_each_line_is_one_instances_item_as_it_was_written(cluster):
    items = ["plain", "$(touch hacked) `x` 'a' \"b\" *", "  é\t;"]
    (cluster.work / "items").write_text("\r\n".join([*items, "", ""]), encoding="utf-8-sig")
    done = cluster.muster("run", *SMALL, "--each", "items", "printenv", "MUSTER_ITEM")
    assert sorted(done.stdout.splitlines()) == [f"[{n}] {item}" for n, item in enumerate(items)]


def test_ps_shows_each_item_to_its_owner_only(cluster):
    (cluster.work / "cities").write_text("San José\nOslo\x1b[2J\nLima\nRome\n")
    cluster.detach("tour", until_file("toured"), "--each", "cities", "--parallel", "2")
    cluster.when("tour", "running", 2)
    heading, first, second, waiting = cluster.muster("ps", "--name", "tour").stdout.splitlines()
    assert first.index("San José") == second.index(r"Oslo\x1b[2J") == heading.index("ITEM")
    assert "Lima" not in waiting  # That row is of two indexes.
    viewer = {"MUSTER_TOKEN": cluster.token("viewer", "--user", "ann")}
    assert [one["item"] for one in cluster.json("ps", "tour", env=viewer)] == [None] * 4
    (cluster.work / "toured").touch()
    cluster.muster("wait", "tour")
    for words in (("ps", "tour"), ("ps", "--all"), ("show", "tour")):
        assert re.search(r"\b3 +succeeded .* Rome", cluster.muster(*words).stdout)
        assert "Rome" not in cluster.muster(*words, env=viewer).stdout
    assert cluster.json("why", "tour", "--index", "2")[0]["attempts"][0]["item"] == "Lima"


def test_items_that_a_file_gave_as_numbers_outlast_an_update_and_a_rerun(cluster):
    cluster.apply({"name": "sizes", "each": [8, 0.5], "command": "false", "resources": {"cpu": 99}})
    cluster.muster("update", "sizes", *SMALL)
    cluster.muster("wait", "sizes", status=1)
    assert [one["item"] for one in cluster.json("ps", "sizes")] == ["8", "0.5"]
    cluster.muster("rerun", "sizes", "--failed")
    cluster.muster("wait", "sizes", status=1)
    assert [one["item"] for one in cluster.json("ps", "sizes")] == ["8", "0.5"]


def test_a_column_of_items_begins_with_the_first_page_that_has_one(capfd):
    plain = InstanceView(job="j", job_id="1", index=0, last_index=0, state="running")
    show_instances([[], [plain], [replace(plain, item="Oslo")], [plain]])
    lines = capfd.readouterr().out.splitlines()
    ends = [line.split()[-2:] for line in lines]
    assert ends == [["LEFT", "MESSAGE"], ["-", "-"], ["ITEM", "MESSAGE"], ["-", "Oslo"], ["-", "-"]]


def test_indexes_are_the_users_own_in_every_command(cluster):
    script = "echo $MUSTER_INDEX; test $MUSTER_INDEX != 3 -o -e mended"
    flags = ("--name", "odd", "--indexes", "1-5:2,2000000", "--log-file", "{job}-{index}.out")
    done = cluster.muster("run", *SMALL, *flags, "sh", "-c", script, status=1)
    assert sorted(done.stdout.splitlines()) == ["[1] 1", "[2000000] 2000000", "[3] 3", "[5] 5"]
    assert [one["index"] for one in cluster.json("ps", "odd")] == [1, 3, 5, 2000000]
    assert cluster.muster("logs", "odd", "--index", "2000000").stdout == "2000000\n"
    assert cluster.json("why", "odd", "--index", "3")[0]["state"] == "failed"
    (cluster.work / "mended").touch()
    cluster.muster("rerun", "odd", "--failed", "--memory", "64M")
    cluster.muster("wait", "odd")
    assert (cluster.lines_of("odd-1.out"), cluster.lines_of("odd-3.out")) == (["1"], ["3", "3"])
    assert cluster.json("ps", "odd")[1]["memory_bytes"] == 64 * 2**20


def test_a_log_file_has_both_streams_whole_and_the_users_umask(anyones_cluster):
    cluster, script = anyones_cluster, "head -c 9000000 /dev/zero; echo end >&2"
    flags = ("--name", "big", "--log-file", "{number}-{node}.out")
    cluster.muster("run", *flags, "sh", "-c", script, umask=0o007)
    shown = cluster.json("show", "big")
    path = cluster.work / f"{shown['number']}-{shown['nodes'][0]}.out"
    assert (shown["log_file"], path.read_bytes().replace(b"\0", b"")) == (str(path), b"end\n")
    info = path.stat()
    assert (info.st_size, info.st_mode & 0o777) == (9_000_004, 0o660)
    assert info.st_uid == cluster.work.stat().st_uid


def test_a_log_file_that_cannot_be_opened_fails_the_job_before_it_runs(cluster):
    done = cluster.muster("run", "--log-file", "no/dir/out", "touch", "ran", status=125)
    assert "cannot open the log file no/dir/out" in done.stderr
    assert ("No such file" in done.stderr, (cluster.work / "ran").exists()) == (True, False)


def test_a_log_file_may_be_a_device(anyones_cluster):
    assert anyones_cluster.muster("run", "--log-file", "/dev/stdout", "echo", "hi").stdout == "hi\n"


def test_a_full_log_file_costs_the_job_nothing_and_is_told(cluster):
    done = cluster.muster("run", "--log-file", "/dev/full", "seq", "100000")
    assert (done.stdout.split()[-1], "No space left" in done.stderr) == ("100000", True)


def test_a_hung_log_file_delays_no_time_limit_or_stop(cluster):
    """A FIFO hangs in `open` until it has a reader, and in `write` if that does not read."""
    os.mkfifo(fifo := cluster.work / "hung")
    flags = ("--log-file", fifo, "--grace", "1h")
    cluster.muster("run", *flags, "--time", "1s", "yes", status=124)
    cluster.detach("opening", "yes", *flags)
    cluster.when("opening", "starting")
    cluster.muster("stop", "opening")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    try:
        script = "trap 'seq 100000; exit 0' TERM; yes & wait"
        done = cluster.muster("run", *flags, "--time", "1s", "sh", "-c", script, status=124)
    finally:
        os.close(reader)
    assert "may lack output: its file system did not answer" in done.stderr


def test_it_starts_with_the_shells_umask_and_directory_and_neither_is_a_change(cluster):
    for name in ("v1", "v2"):
        (cluster.work / name).mkdir()
    (current := cluster.work / "current").symlink_to("v1")
    shell = {"cwd": current, "env": {"PWD": str(current)}}
    done = cluster.muster("run", "--name", "here", "sh", "-c", "umask; pwd", umask=0o007, **shell)
    assert done.stdout.split() == ["0007", str(current)]
    job = b"{name: once, command: pwd -P}"
    cluster.muster("apply", "-", stdin=job, cwd=cluster.work / "v1")
    cluster.muster("wait", "once")
    assert cluster.json("apply", "-", stdin=job, umask=0o077, **shell)[0]["action"] == "unchanged"
    current.unlink()
    current.symlink_to("v2")
    cluster.muster("run", "-d", "--name", "after", "--workdir", current, "pwd", "-P")
    cluster.muster("wait", "after")
    assert cluster.muster("logs", "after").stdout.endswith("/v2\n")


def test_pythons_output_is_not_held_back_unless_asked(cluster):
    program = ("python", "-c", "import os; print('so far'); os._exit(0)")
    assert cluster.muster("run", *program).stdout == "so far\n"
    assert cluster.muster("run", "-e", "PYTHONUNBUFFERED=", *program).stdout == ""


def test_an_arrays_progress_lines_appear_while_it_runs(cluster):
    script = f"printf '\\r10%%\\r20%%'; {until_file('seen')}"
    run = cluster.start("run", *SMALL, "--count", "2", "sh", "-c", script)
    lines = sorted(run.stdout.readline() for _ in range(2))
    (cluster.work / "seen").touch()
    assert lines == [b"[%d] 10%%\r[%d] 20%%\n" % (n, n) for n in range(2)]


def test_a_job_passes_on_its_own_variables_and_none_that_it_was_given(cluster):
    look = "echo $RANK $OMP_NUM_THREADS ${PORT_WEB-none} $OWN $MASTER_ADDR"
    child = f"muster run --export-all --cpu 0.01 --gang --count 2 --name child sh -c '{look}'"
    flags = ("--gang", "--port", "web", "-e", "OWN=mine", "-e", "MUSTER_HOME", "--cpu", "1.5")
    done = cluster.muster("run", *flags, "sh", "-c", child)
    assert [line.split()[1:5] for line in sorted(done.stdout.splitlines())] == [
        ["0", "1", "none", "mine"],
        ["1", "1", "none", "mine"],
    ]
    given = ("RANK", "MASTER_", "PORT_", "OMP_", "CUDA_", "MUSTER_G", "MUSTER_JOB", "WORLD_")
    assert not [
        name for name in cluster.json("show", "child")["spec"]["env"] if name.startswith(given)
    ]


def test_a_job_can_be_submitted_on_hold_or_for_later(cluster):
    job = {"name": "on-hold", "command": "true"}
    assert cluster.api("POST", "/v1/jobs", {"job": job, "on_hold": True})[1]["reason"] == "on_hold"
    cluster.detach("later", "true", "--not-before", "+1h")
    assert cluster.json("show", "later")["reason"] == "not_before"
    cluster.muster("release", "on-hold")
    cluster.muster("update", "later", "--not-before", "2020-01-31T18:00")
    cluster.muster("wait", "on-hold", "later")
    said = cluster.muster("run", "--not-before", "noon", "--", "true", status=None).stderr
    assert "--not-before: expected a date and time" in said


def test_a_wrapper_is_given_the_script_and_its_arguments(cluster):
    wrapper = ["sh", "-c", 'GREETING=hello exec "$@"', "wrapper"]
    cluster.apply(
        {"name": "wrapped", "script": "echo $GREETING $1\n", "command": ["you"], "wrapper": wrapper}
    )
    assert cluster.muster("logs", "-f", "wrapped").stdout == "hello you\n"
