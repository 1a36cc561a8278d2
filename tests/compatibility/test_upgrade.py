"""The last release and today's code, as real daemons and commands, in one cluster."""

import json
from contextlib import closing

import pytest

from tests.support import needs
from tests.support.cluster import Cluster, eventually, is_alive, until_file
from tests.support.everyday import Everyday

# However slowly a daemon restarts, no node is given up on and no lease ends.
SERVER_FLAGS = ("--unreachable-after", "10m")
AGENT_FLAGS = ("node", "--cpu", "4")
STAGES = ("server", "agent")


@pytest.fixture
def released():
    return needs.release()


@pytest.fixture
def cluster(released):
    with closing(Cluster()) as cluster:
        yield cluster


def job(name, *, until="the-end", cpu=0.01, **keys):
    """It notes each start in the file `starts`, and prints before and after a file appears."""
    script = f"echo {name} $MUSTER_INDEX >> starts; echo before; {until_file(until)}; echo after"
    return {"name": name, "command": script, "resources": {"cpu": cpu}} | keys


RUNNING = [
    job("task", cpu=2, time="1h"),
    job("gang", gang=True, count=2),
    job("web", until="never", kind="service", count=2, ports=["http"], health={"command": "true"}),
    job("only-one", until="never", kind="service", exclusive=True, volumes=["data"]),
    *(job(f"ends-without-{stage}", until=f"{stage}-is-down") for stage in STAGES),
    *(job(f"followed-after-{stage}", until=f"{stage}-is-new") for stage in STAGES),
    *(job(f"stopped-after-{stage}", until="never") for stage in STAGES),
]
QUEUED = [
    job("queued", cpu=3),
    job("queued-gang", cpu=1.5, gang=True, count=2),
    job("dependent", after="task"),
]
LASTING = ("task", "gang", "web", "only-one")


def apply_all(cluster, **options):
    applied = cluster.json("apply", "-", stdin=json.dumps(RUNNING + QUEUED).encode(), **options)
    return {one["action"] for one in applied}


def processes(cluster, names):
    """The attempts of those jobs, which must all be running."""
    found = [one for one in cluster.api("GET", "/v1/attempts")[1]["items"] if one["job"] in names]
    assert all(one["state"] == "running" and is_alive(one["pid"]) for one in found), found
    return [(one["attempt_id"], one["pid"], one["ports"], one["started_at"]) for one in found]


def logs(cluster, names, **options):
    return [sorted(cluster.muster("logs", name, **options).stdout.splitlines()) for name in names]


def fill(cluster, released):
    cluster.muster("volume", "create", "data", "--size", "1M", program=released)
    cluster.muster("apply", "-", stdin=json.dumps(RUNNING).encode(), program=released)
    for one in RUNNING:
        cluster.when(one["name"], "running", one.get("count", 1))
    assert apply_all(cluster, program=released) == {"created", "unchanged"}
    cluster.muster("wait", "web", "only-one", program=released)
    expected = [["before"], ["[0] before", "[1] before"], ["[0] before", "[1] before"], ["before"]]
    eventually(lambda: logs(cluster, LASTING, program=released) == expected)
    return expected


def stop_and_let_a_task_end(cluster, daemon, stage):
    (task,) = cluster.instances(f"ends-without-{stage}")
    daemon.terminate()
    daemon.wait()
    (cluster.work / f"{stage}-is-down").touch()
    eventually(lambda: not is_alive(task["pid"]))


def use_released_keepers(cluster, stage):
    """Collects a result from one, follows the output of another, and stops a third."""
    cluster.muster("wait", f"ends-without-{stage}")
    assert logs(cluster, [f"ends-without-{stage}"]) == [["after", "before"]]
    follower = cluster.start("logs", "-f", f"followed-after-{stage}")
    assert follower.stdout.readline() == b"before\n"
    (cluster.work / f"{stage}-is-new").touch()
    assert (follower.stdout.read(), follower.wait()) == (b"after\n", 0)
    (doomed,) = cluster.instances(f"stopped-after-{stage}")
    assert cluster.json("stop", doomed["job"])[0]["state"] == "stopped"
    assert not is_alive(doomed["pid"])


def ask_for_what_is_new(cluster, has_new_agent):
    """A new agent can enter an old keeper's attempt, but nothing can change that keeper's limit."""
    assert "older Muster" in cluster.muster("update", "task", "--time", "2h", status=1).stderr
    inside = cluster.muster("exec", "task", "printenv", "MUSTER_JOB", status=None)
    script = cluster.muster("run", "--cpu", "0.01", "--script", "-", stdin=b"echo ran", status=None)
    if has_new_agent:
        assert (inside.stdout, script.stdout) == ("task\n", "ran\n")
        assert cluster.muster("launch", "--job", "task", "printenv", "RANK").stdout == "0\n"
        assert "older Muster" in cluster.muster("signal", "task", "KILL", status=1).stderr
    else:
        assert ("too old" in inside.stderr, "newer agent" in script.stderr) == (True, True)


def test_what_the_release_finished_is_not_run_again_for_a_umask_a_link_or_a_default(
    cluster, released
):
    (cluster.work / "v1").mkdir()
    (current := cluster.work / "current").symlink_to("v1")
    (current / "jobs.yaml").write_text(
        "[{name: a, command: 'true'}, {name: b, command: 'true', workdir: .}]"
    )
    shell = {"cwd": current, "env": {"PWD": str(current)}, "umask": 0o007}
    server = cluster.start_server(program=released)
    cluster.start_agent(program=released)
    cluster.muster("apply", "jobs.yaml", program=released, **shell)
    cluster.muster("wait", "a", "b", program=released)
    assert {one["action"] for one in cluster.json("apply", "jobs.yaml", **shell)} == {"unchanged"}
    server.terminate()
    server.wait()
    cluster.start_server()
    cluster.muster("quota", "set", "--everyone", "--default-memory", "1G", "--max-time", "1h")
    assert {one["action"] for one in cluster.json("apply", "jobs.yaml", **shell)} == {"unchanged"}


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_upgrading_the_server_and_then_the_agent_disturbs_nothing(
    request, cluster, released, store
):
    flags = SERVER_FLAGS
    if store == "postgres":
        flags += ("--store", request.getfixturevalue("postgres").new_database())
    old = {"server": cluster.start_server(*flags, program=released)}
    old["agent"] = cluster.start_agent(*AGENT_FLAGS, program=released)
    printed, running = fill(cluster, released), processes(cluster, LASTING)

    for stage in STAGES:
        stop_and_let_a_task_end(cluster, old[stage], stage)
        if stage == "server":
            cluster.start_server(*flags)
        else:
            eventually(lambda: not cluster.json("nodes")[0]["connected"])
            cluster.start_agent(*AGENT_FLAGS)
        eventually(lambda: cluster.json("nodes")[0]["connected"])
        (roll,) = cluster.json("roll-call")
        assert (roll["answered"], roll["orphans"], bool(roll["repairs"])) == (True, 0, False)
        assert apply_all(cluster) == {"unchanged"}
        use_released_keepers(cluster, stage)
        ask_for_what_is_new(cluster, has_new_agent=stage == "agent")
        Everyday(cluster).do_all()
        assert (processes(cluster, LASTING), logs(cluster, LASTING)) == (running, printed)
        assert len(cluster.json("endpoints", "web")) == 2
        assert {cluster.instances(one["name"])[0]["state"] for one in QUEUED} == {"pending"}

    (cluster.work / "the-end").touch()
    cluster.muster("wait", "task", "gang", *(one["name"] for one in QUEUED))
    assert logs(cluster, ["task", "queued"]) == [["after", "before"]] * 2
    each_once = [f"{j['name']} {n}" for j in RUNNING + QUEUED for n in range(j.get("count", 1))]
    assert sorted(cluster.lines_of("starts")) == sorted(each_once)


@pytest.mark.parametrize("old", [["client"], ["server", "agent"], ["server"]], ids="+".join)
def test_everyday_work_with_some_parts_still_of_the_release(cluster, released, old):
    program = dict.fromkeys(old, released)
    cluster.start_server(*SERVER_FLAGS, program=program.get("server"))
    cluster.start_agent(*AGENT_FLAGS, program=program.get("agent"))
    Everyday(cluster, program.get("client")).do_all()
