import os
import pty
import signal
import subprocess

import pytest

from tests.support.cluster import eventually, is_alive, until_file


def test_output_arrives_byte_for_byte_with_the_streams_apart(cluster):
    data = os.urandom(300_000)
    (cluster.work / "data").write_bytes(data)
    script = (
        "printf first; echo warning >/dev/stderr; cat data >/dev/stdout; printf 'a\\r' >&2; exit 3"
    )
    done = cluster.muster("run", "--", "sh", "-c", script, status=3, text=False)
    assert (done.stdout, done.stderr) == (b"first" + data, b"warning\na\r")


def test_output_arrives_while_the_task_runs(cluster):
    run = cluster.start("run", "--", "sh", "-c", f"echo early; {until_file('seen')}; echo late")
    assert run.stdout.readline() == b"early\n"
    (cluster.work / "seen").touch()
    assert (run.stdout.read(), run.wait()) == (b"late\n", 0)


def test_an_array_s_lines_are_whole_and_prefixed_and_its_code_is_the_lowest_failure_s(cluster):
    script = "printf a; printf '%s\\nrest' $MUSTER_INDEX; exit $((MUSTER_INDEX % 3 * 10))"
    done = cluster.muster("run", "--count", "5", "--", "sh", "-c", script, status=10)
    expected = [line for n in range(5) for line in (f"[{n}] a{n}", f"[{n}] rest")]
    assert sorted(done.stdout.splitlines()) == expected
    assert "3 of 5 failed" in done.stderr


def test_parallel_is_never_exceeded(cluster):
    script = "mkdir lock && sleep 0.02 && rmdir lock"
    cluster.muster(
        "run", "--count", "8", "--parallel", "1", "--cpu", "0.1", "--", "sh", "-c", script
    )


@pytest.mark.parametrize(
    ("arguments", "status", "reason", "words"),
    [
        (["--", "no-such-program"], 127, "command_not_found", "no-such-program: command not found"),
        (["--", "sh", "-c", "no-such-program"], 127, "command_not_found", "no-such-program"),
        (["--", "/etc/passwd"], 126, "cannot_execute", "Permission denied"),
        (["--", "sh", "-c", "kill -SEGV $$"], 139, "signalled", "killed by SIGSEGV"),
        (["--time", "100ms", "--", "sleep", "600"], 124, "time_limit", "time limit of 100ms"),
        (["--workdir", "/no/such", "--", "true"], 125, "bad_workdir", "/no/such on "),
    ],
)
def test_each_way_to_fail_has_its_status_and_reason(
    anyones_cluster, arguments, status, reason, words
):
    done = anyones_cluster.muster("run", "--name", "fails", *arguments, status=status)
    assert words in done.stderr
    (instance,) = anyones_cluster.json("ps", "fails")
    assert (instance["state"], instance["reason"]) == ("failed", reason)
    anyones_cluster.muster("wait", "fails", status=status)


def test_scripts_are_run_as_a_shell_would(cluster):
    for name, text in {"plain": "echo ran $1\n", "crlf": "#!/bin/sh\r\necho ran\r\n"}.items():
        (cluster.work / name).write_text(text)
        (cluster.work / name).chmod(0o755)
    assert cluster.muster("run", "./plain", "--flag").stdout == "ran --flag\n"
    assert "CRLF" in cluster.muster("run", "./crlf", status=127).stderr
    assert "did you mean ./plain?" in cluster.muster("run", "plain", status=127).stderr


def test_retries_keep_each_attempt_s_output(cluster):
    script = "echo try $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 2 ]"
    done = cluster.muster("run", "--name", "flaky", "--retries", "5", "--", "sh", "-c", script)
    assert (done.stdout, done.stderr) == (
        "try 1\ntry 2\n",
        "muster: attempt 1 of 6: exited with code 1\n",
    )
    assert [one["state"] for one in cluster.json("ps", "flaky", "--all")] == ["failed", "succeeded"]
    assert cluster.muster("logs", "flaky").stdout == "try 2\n"
    assert cluster.muster("logs", "flaky", "--attempt", "1").stdout == "try 1\n"


def environment(cluster, *flags, **ours):
    output = cluster.muster("run", "--name", "env", *flags, "--", "env", "-0", env=ours).stdout
    return dict(entry.split("=", 1) for entry in output.split("\0")[:-1])


def test_only_path_is_inherited_and_nothing_is_expanded(cluster):
    env = environment(
        cluster, "--env", "A=$HOME `x`", "--env", "B", "--port", "my-api", B="é", C="no"
    )
    (instance,) = cluster.json("ps", "env")
    assert (bool(env.pop("USER")), "PORT_MY_API:" in env.pop("MUSTER_GIVEN")) == (True, True)
    assert env == {
        "PATH": cluster.env["PATH"],
        "HOME": str(cluster.work),
        "A": "$HOME `x`",
        "B": "é",
        "PORT_MY_API": str(instance["ports"]["my-api"]),
        "MUSTER_JOB": "env",
        "MUSTER_JOB_ID": instance["job_id"],
        "MUSTER_JOB_NUMBER": str(cluster.json("show", "env")["number"]),
        "PWD": str(cluster.work),
        "PYTHONUNBUFFERED": "1",
        "MUSTER_INDEX": "0",
        "MUSTER_COUNT": "1",
        "MUSTER_ATTEMPT": "1",
        "MUSTER_ATTEMPT_ID": instance["attempt_id"],
        "MUSTER_NODE": instance["node"],
        "OMP_NUM_THREADS": "1",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "",
    }


def test_export_all_passes_everything_but_the_token(cluster):
    token = (cluster.home / "token").read_text().strip()
    env = environment(cluster, "--export-all", MUSTER_TOKEN=token, COPY=f"Bearer {token}", C="yes")
    assert env["C"] == "yes"
    assert token not in str(env)


def test_a_task_starts_with_default_signals_and_no_stray_descriptors(cluster):
    script = "grep -E 'Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; cat"
    words = cluster.muster("run", "--", "sh", "-c", script).stdout.split()
    # The C library keeps signals 32 and 33 for itself.
    assert [int(mask, 16) & 0x7FFFFFFF for mask in words[1:4:2]] == [0, 0]
    assert words[4:] == ["0", "1", "2", "3"]


def test_what_can_never_fit_is_refused_when_attached_and_queued_when_not(cluster):
    refused = cluster.muster("run", "--name", "vast", "--cpu", "9999", "--", "true", status=1)
    assert "9999" in refused.stderr
    cluster.muster("ps", "vast", status=1)
    queued = cluster.muster("run", "-d", "--name", "vast", "--cpu", "9999", "--", "true")
    assert (queued.stdout, "warning" in queued.stderr) == ("vast\n", True)
    assert cluster.json("ps", "vast")[0]["reason"] == "never_fits"


def test_a_live_name_is_refused_and_a_finished_one_superseded(cluster):
    cluster.detach("taken", "echo first; sleep 600")
    (first,) = cluster.when("taken", "running")
    assert "has not finished" in cluster.muster("run", "--name", "taken", "true", status=1).stderr
    eventually(lambda: cluster.muster("logs", "taken").stdout)
    cluster.muster("stop", "taken")
    cluster.muster("run", "--name", "taken", "echo", "second")
    assert cluster.muster("logs", "taken").stdout == "second\n"
    assert cluster.muster("logs", first["job_id"]).stdout == "first\n"
    assert [job["state"] for job in cluster.json("jobs") if job["name"] == "taken"] == ["succeeded"]
    cluster.muster("delete", "taken")
    assert "taken" not in cluster.muster("jobs", "--all").stdout


def attached(cluster, name, script):
    run = cluster.start("run", "--name", name, "--cpu", "0.1", "--", "sh", "-c", script)
    return run, int(run.stdout.readline())


def test_ctrl_c_stops_the_job_and_shows_its_last_words(cluster):
    run, pid = attached(
        cluster, "ctrl-c", "trap 'echo saved; exit' TERM; echo $$; sleep 600 & wait"
    )
    run.send_signal(signal.SIGINT)
    assert (run.stdout.read(), run.wait(), is_alive(pid)) == (b"saved\n", 130, False)


def test_a_hang_up_leaves_the_job_running_and_ctrl_c_in_logs_only_detaches(cluster):
    run, pid = attached(cluster, "hang-up", "echo $$; exec sleep 600")
    run.send_signal(signal.SIGHUP)
    run.wait()
    logs = cluster.start("logs", "-f", "hang-up")
    assert int(logs.stdout.readline()) == pid
    logs.send_signal(signal.SIGINT)
    assert logs.wait() == 130
    assert cluster.json("ps", "hang-up")[0]["state"] == "running"


@pytest.mark.parametrize("verb", ["stop", "delete"])
def test_a_job_that_someone_else_ends_gives_125(cluster, verb):
    run, _ = attached(cluster, verb, "echo $$; exec sleep 600")
    cluster.muster(verb, verb)
    assert run.wait() == 125


def test_a_closed_pipe_stops_the_job(cluster):
    run, pid = attached(cluster, "piped", "echo $$; exec yes")
    run.stdout.close()
    assert (run.wait(), is_alive(pid)) == (141, False)


def test_an_array_shows_a_progress_bar_on_a_terminal_only(cluster):
    script = f"[ $MUSTER_INDEX != 2 ] || {until_file('drawn')}"
    ours, theirs = pty.openpty()
    run = cluster.start(
        "run", "--count", "3", "sh", "-c", script, stdout=subprocess.DEVNULL, stderr=theirs
    )
    screen = b""
    while b"2/3 done, 1 running" not in screen:
        screen += os.read(ours, 1000)
    (cluster.work / "drawn").touch()
    assert run.wait() == 0
    os.close(ours)
    os.close(theirs)
    assert cluster.muster("run", "--count", "3", "true").stderr == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--memory", "512", "true"], "--memory: expected a size with a unit"),
        (["run", "--count", "1000001", "true"], "--count: expected a whole number"),
        (["run", "--name", "../x", "true"], "--name: expected a name"),
        (["run", "--env", "UNSET", "true"], "--env UNSET: that variable is not set"),
        (["run", "echo", "\udcff"], "COMMAND: expected text"),
        (["run"], "Missing argument"),
        (["scale", "web", "-1"], "COUNT: expected a whole number"),
        (["apply", "absent.yaml"], "absent.yaml: No such file"),
        (["aply"], "did you mean 'apply'?"),
    ],
)
def test_wrong_usage_gives_2_and_starts_no_cluster(fresh, arguments, words):
    done = fresh.muster(*arguments, status=2)
    assert words in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert not fresh.home.exists()
