"""`muster launch`, and the function below it."""

import os
import signal
import sys
from contextlib import closing
from random import Random

import psutil
import pytest

from muster.client.calls import Calls
from muster.client.steps.launcher import run_step
from muster.client.steps.ranks import Ending, Rank
from muster.errors import Refused
from muster.home import Endpoint, split_address
from tests.support.cluster import PATIENCE_S, eventually, is_alive, until_file
from tests.support.control_plane import free_port
from tests.support.people import UIDS, Lab

SLEEP = "exec sleep 600"


def way_to_server(cluster):
    """The flags with which `muster` inside a job reaches the server."""
    token = (cluster.home / "token").read_text().strip()
    return "-e", f"MUSTER_ADDRESS={cluster.address}", "-e", f"MUSTER_TOKEN={token}"


def pair(cluster, name, first=SLEEP, *flags):
    """A gang of two, whose index 0 runs `first`."""
    script = f"[ $RANK = 0 ] || {SLEEP}; {first}"
    cluster.detach(name, script, "--count", "2", "--gang", *way_to_server(cluster), *flags)
    cluster.when(name, "running", 2)


def launch(cluster, job, script, *flags, **options):
    return cluster.muster("launch", "--job", job, *flags, "--", "sh", "-c", script, **options)


def sleepers(cluster, job, before=""):
    """A step that is under way, and the pids of its two ranks."""
    script = f"{before} echo $$; while :; do sleep 0.05; done 2>/dev/null"
    launcher = cluster.start("launch", "--job", job, "--", "sh", "-c", script)
    return launcher, [int(launcher.stdout.readline()) for _ in range(2)]


def all_end(pids):
    return eventually(lambda: not any(map(is_alive, pids)))


@pytest.fixture(scope="module")
def hosts(cluster):
    pair(cluster, "hosts")
    return cluster


def test_ranks_have_their_numbers_and_all_that_their_instance_has(anyones_cluster):
    cluster = anyones_cluster
    look = "echo $(id -u) $(umask) $(pwd) $MUSTER_ATTEMPT_ID $(cat /proc/self/cgroup) $(ulimit -n)"
    cluster.detach("two", f"{look} > seen-$MUSTER_INDEX; {SLEEP}", "--count", "2")
    seen = [cluster.lines_of(f"seen-{index}")[0] for index in range(2)]
    cluster.when("two", "running", 2)
    script = f"printf '%s ' $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE; {look}"
    assert sorted(launch(cluster, "two", script, "-n", "3", "--label").stdout.splitlines()) == [
        f"[0] 0 3 0 2 {seen[0]}",
        f"[1] 1 3 1 2 {seen[0]}",
        f"[2] 2 3 0 1 {seen[1]}",
    ]
    assert "launched a step" in cluster.muster("events").stdout


def test_hundreds_of_ranks_keep_their_lines_whole(hosts):
    script = "printf a; printf 'b\\nc'; printf $RANK >&2"
    done = launch(hosts, "hosts", script, "--per-instance", "150", "--label")
    assert sorted(done.stdout.splitlines()) == sorted(
        f"[{rank}] {line}" for rank in range(300) for line in ("ab", "c")
    )
    assert sorted(done.stderr.splitlines()) == sorted(f"[{rank}] {rank}" for rank in range(300))


def test_input_goes_to_rank_zero_and_bytes_pass_exactly(hosts):
    data = Random(0).randbytes(6 * 2**20)
    assert launch(hosts, "hosts", "cat", "--stdin", stdin=data, text=False).stdout == data
    assert launch(hosts, "hosts", "cat", stdin=b"unasked").stdout == ""
    flood = hosts.start("launch", "--job", "hosts", "yes")
    flood.stdout.read(10)
    flood.stdout.close()
    assert flood.wait(PATIENCE_S) == 141


def test_a_failure_is_told_and_may_stop_the_others(hosts):
    done = launch(hosts, "hosts", "[ $RANK = 0 ] || exit 3; echo on", status=3)
    assert (done.stdout, done.stderr) == ("on\n", "muster: rank 1: exited with code 3\n")
    launch(hosts, "hosts", f"[ $RANK = 0 ] || exit 4; {SLEEP}", "--stop-on-failure", status=4)
    assert "not found" in hosts.muster("launch", "--job", "hosts", "nope", status=127).stderr
    too_many = launch(hosts, "hosts", "true", "-n", "5", "--per-instance", "2", status=2)
    assert "do not fit" in too_many.stderr
    assert "not inside a job" in hosts.muster("launch", "true", status=2).stderr


def test_signals_reach_every_rank(hosts):
    launcher, pids = sleepers(hosts, "hosts", "trap 'echo one' USR1; trap 'echo two' USR2;")
    launcher.send_signal(signal.SIGUSR1)
    assert [launcher.stdout.readline() for _ in pids] == [b"one\n"] * 2
    hosts.muster("signal", "hosts", "USR2", "--to", "steps")
    assert [launcher.stdout.readline() for _ in pids] == [b"two\n"] * 2
    launcher.terminate()
    assert (launcher.wait(PATIENCE_S), any(map(is_alive, pids))) == (143, False)


def test_a_second_interrupt_does_not_wait_for_the_ranks(hosts):
    launcher, pids = sleepers(hosts, "hosts", "trap 'echo deaf' INT;")
    launcher.send_signal(signal.SIGINT)
    assert [launcher.stdout.readline() for _ in pids] == [b"deaf\n"] * 2
    launcher.send_signal(signal.SIGINT)
    assert (launcher.wait(PATIENCE_S), launcher.stderr.read()) == (130, b"")


def test_each_rank_starts_in_its_own_instances_copy_of_an_upload(cluster):
    (cluster.work / "project" / "below").mkdir(parents=True)
    (cluster.work / "project" / "below" / "where").write_text("echo $MUSTER_ATTEMPT_ID $PWD")
    script = f"[ $RANK = 0 ] || {SLEEP}; cd below; muster launch sh where; exit 3"
    flags = ("--upload", "--gang", "--count", "2", "--cpu", "0.01", *way_to_server(cluster))
    done = cluster.muster("run", *flags, "sh", "-c", script, cwd=cluster.work / "project", status=3)
    places = dict(line.split()[-2:] for line in done.stdout.splitlines())
    assert [path.endswith(f"{id}/work/below") for id, path in places.items()] == [True, True]


def test_a_step_in_the_callers_own_attempt_needs_no_server_and_is_signalled_as_a_step(cluster):
    rank = "trap 'echo $RANK $A $MUSTER_INDEX ${PWD##*/}; exit 0' USR1"
    rank += "; echo >> ../up; sleep 600 & wait"
    (cluster.work / "rank.sh").write_text(rank)
    script = "mkdir -p below; cd below; A=b muster launch -n 2 sh ../rank.sh; echo $?"
    cluster.detach("alone", script, "--count", "2", "-e", "MUSTER_HOME=/nonexistent")
    cluster.lines_of("up", 4)
    cluster.when("alone", "running", 2)
    cluster.muster("signal", "alone", "USR1", "--to", "steps")
    cluster.muster("wait", "alone")
    said = cluster.muster("logs", "alone", "--index", "1").stdout.splitlines()
    assert (sorted(said[:2]), said[2:]) == (["0 b 1 below", "1 b 1 below"], ["0"])


def test_ranks_here_and_elsewhere_end_when_their_launcher_is_killed(cluster):
    step = f"muster launch sh -c 'setsid sleep 600 & echo $! >> doomed; {SLEEP}'"
    pair(cluster, "orphans", f"{step} & echo $! > launcher; {SLEEP}")
    pids = list(map(int, cluster.lines_of("doomed", 2)))
    os.kill(int(cluster.lines_of("launcher")[0]), signal.SIGKILL)
    assert all_end(pids)
    assert [one["state"] for one in cluster.instances("orphans")] == ["running"] * 2


def test_a_step_outlives_the_server_and_the_agent_and_loses_nothing(fresh):
    listen = ("--listen", f"127.0.0.1:{free_port()}")
    server, agent = fresh.start_server(*listen), fresh.start_agent()
    (fresh.work / "rank.sh").write_text(
        f"echo $$ >> pids; {until_file('go')}; seq 20000; [ $RANK != 2 ] || exit 7;"
        f"{until_file('again')}; echo last"
    )
    pair(fresh, "long", f"muster launch -n 4 --label sh rank.sh > out; echo $? > code; {SLEEP}")
    pids = list(map(int, fresh.lines_of("pids", 4)))
    for daemon in (server, agent):
        daemon.terminate()
        daemon.wait()
    (fresh.work / "go").touch()
    eventually(lambda: sum(map(is_alive, pids)) == 3)
    fresh.start_server(*listen)
    fresh.start_agent()
    fresh.lines_of("out", 4 * 20000)
    fresh.kill("server", "agent")
    (fresh.work / "again").touch()
    all_end(pids)
    fresh.start_server(*listen)
    fresh.start_agent()
    assert fresh.lines_of("code") == ["7"]
    for rank in range(4):
        said = [line[4:] for line in fresh.lines_of("out") if line.startswith(f"[{rank}]")]
        assert said == [*map(str, range(1, 20001)), *["last"] * (rank != 2)]


def test_ranks_end_with_their_attempt_even_with_no_agent(fresh):
    fresh.muster("up")
    pair(fresh, "stopped")
    launcher, pids = sleepers(fresh, "stopped", "trap 'exit 9' TERM;")
    fresh.muster("stop", "stopped")
    assert (any(map(is_alive, pids)), launcher.wait(PATIENCE_S)) == (False, 9)
    pair(fresh, "ended")
    launcher, pids = sleepers(fresh, "ended")
    commands = [psutil.Process(one["pid"]) for one in fresh.instances("ended")]
    fresh.kill("agent")
    for command in commands:
        command.kill()
    all_end(pids)
    fresh.muster("up")
    assert launcher.wait(PATIENCE_S) == 125


def test_the_function_gives_each_rank_its_own_cards_files_and_variables_as_the_owner():
    with closing(Lab()) as lab:
        lab.open()
        lab.by("ann", "run", "-d", "--name", "hers", "--gpu", "2", "sleep", "600")
        job_id, said = lab.when("hers", "running")[0]["job_id"], {}
        (lab.work / "ann" / "kept").write_text("before\n")
        os.chown(lab.work / "ann" / "kept", UIDS["ann"], -1)

        def run(user, *ranks):
            calls = Calls(lambda: [Endpoint(*split_address(lab.address), lab.tokens[user])])
            return run_step(
                calls,
                job_id,
                ranks,
                env={"A": "all", "B": "all"},
                on_output=lambda rank, descriptor, data: said.update({(rank, descriptor): data}),
                whole_lines=True,
            )

        look = ("sh", "-c", "echo $(id -u) $CUDA_VISIBLE_DEVICES $A $B $PWD")
        endings = run(
            "ann",
            Rank(0, look, {"B": "own"}, workdir="/", cards=[1]),
            Rank(0, look, stdout="kept"),
            Rank(0, look, cards=[2]),
            Rank(0, look, stdout="/etc/not-hers"),
            Rank(0, ("sh", "-c", "kill -USR1 $$")),
        )
        assert endings == [Ending(code) for code in (0, 0, 125, 125, -signal.SIGUSR1)]
        assert said.pop((0, 1)) == b"%d 1 all own /\n" % UIDS["ann"]
        assert (b"lacks a GPU" in said.pop((2, 2)), b"denied" in said.pop((3, 2))) == (True, True)
        assert lab.lines_of("ann/kept") == ["before", f"{UIDS['ann']} 0,1 all all {lab.work}/ann"]
        with pytest.raises(Refused, match="belongs to ann"):
            run("bob", Rank(0, look))
        with pytest.raises(Refused, match="no index 1"):
            run("ann", Rank(0, look), Rank(1, look))
        assert not said


def test_more_steps_run_at_once_than_a_user_may_have_commands(hosts):
    program = """
import os, threading
from muster.client.calls import Calls
from muster.client.steps.launcher import run_step
from muster.client.steps.ranks import Rank
from muster.home import Home
calls = Calls(lambda: Home().find_servers(os.environ["MUSTER_ADDRESS"], os.environ["MUSTER_TOKEN"]))
ranks = [Rank(1, ["sh", "-c", "echo >> many; read _ < gate"])]
def run():
    (ending,) = run_step(calls, os.environ["MUSTER_JOB_ID"], ranks, on_output=print)
    os.write(1, b"%d" % ending.code)
threads = [threading.Thread(target=run) for _ in range(70)]
for act in (threading.Thread.start, threading.Thread.join):
    list(map(act, threads))
"""
    os.mkfifo(hosts.work / "gate")
    with open(hosts.work / "gate", "r+b", buffering=0) as gate:
        steps = hosts.start("exec", "hosts", "--index", "0", "--", sys.executable, "-c", program)
        hosts.lines_of("many", 70)
        gate.write(b"\n" * 70)
        assert steps.communicate(timeout=PATIENCE_S) == (b"0" * 70, b"")
