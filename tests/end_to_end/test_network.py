"""Real daemons on make-believe machines, with TLS between them, cut off, frozen and killed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import eventually, is_alive, until_file
from tests.support.network import NODES, SERVER, Network
from tests.support.terminal import Terminal

SLEEPER = {"name": "web", "kind": "service", "command": "exec sleep 600"}


@pytest.fixture(scope="module")
def standing():
    with Network("--unreachable-after", "6s") as network:
        yield network


@pytest.fixture
def network(standing):
    yield standing
    standing.until_nodes_are("ready", *NODES)
    standing.delete_jobs()


def serve(hub, **keys):
    hub.apply(SLEEPER | keys)
    hub.muster("wait", "web")
    return hub.json("ps", "web")


def events(hub, kind):
    jobs = [job["id"] for job in hub.json("jobs")]
    return [e for e in hub.json("events") if e["kind"] == kind and e["job_id"] in jobs]


def test_beyond_loopback_there_is_only_tls_and_logs_need_no_port_on_the_node(network):
    hub, far = network.hub, network.machines["c"]
    plain = f"import http.client as h; c = h.HTTPConnection('{SERVER}'); c.request('GET', '/')"
    done = subprocess.run(
        [*far.enter, sys.executable, "-c", f"{plain}; print(c.getresponse().read())"],
        capture_output=True,
        check=True,
    )
    assert b"needs_tls" in done.stdout
    assert f"muster login {SERVER}" in hub.muster("token", "create", "--role", "user").stderr
    far.muster("login", SERVER, "--token", hub.token("admin"))
    assert far.muster("run", "--nodes", "node=a", "printenv", "MUSTER_NODE").stdout == "a\n"
    assert subprocess.check_output([*network.machines["a"].enter, "ss", "-Hltu"]) == b""


def test_a_partition_replaces_a_service_keeps_a_task_and_heals_to_one_of_each(network):
    hub = network.hub
    (old,) = serve(hub)
    hub.detach("task", f"echo >> ran; {until_file('go')}; exit 3", "--nodes", f"node={old['node']}")
    hub.lines_of("ran")
    network.machines[old["node"]].cut_off()
    eventually(lambda: [e for e in hub.json("endpoints", "web") if e["node"] != old["node"]])
    assert (hub.json("ps", "task")[0]["state"], is_alive(old["pid"])) == ("unreachable", True)
    assert hub.muster("roll-call", status=1).stdout.count("did not answer") == 1
    assert "is not connected" in hub.muster("logs", "task", status=None).stderr
    (hub.work / "go").touch()

    network.machines[old["node"]].heal()
    hub.muster("wait", "task", status=3)
    eventually(
        lambda: [one["state"] for one in hub.json("ps", "web", "-a")] == ["stopped", "running"]
    )
    assert (is_alive(old["pid"]), len(hub.lines_of("ran"))) == (False, 1)
    assert [event["cause"] for event in events(hub, "replacing")] == ["node_silent"]


@pytest.mark.parametrize("fault", ["cut off", "frozen", "killed"])
def test_an_exclusive_service_is_never_up_twice(network, fault):
    hub = network.hub
    # It ignores SIGTERM, and holds a lock that a second copy would fail to get.
    command = "trap '' TERM; exec 9>lock; flock -n 9 || echo >> twice; exec sleep 600"
    (old,) = serve(hub, command=command, exclusive=True, grace="10m")
    machine, agent = network.machines[old["node"]], network.agents[old["node"]]
    if fault == "cut off":
        machine.cut_off()
    else:
        agent.send_signal(signal.SIGSTOP if fault == "frozen" else signal.SIGKILL)
    (new,) = eventually(
        lambda: [e for e in hub.json("endpoints", "web") if e["node"] != old["node"]]
    )
    assert (is_alive(old["pid"]), (hub.work / "twice").exists()) == (False, False)

    machine.heal()
    agent.send_signal(signal.SIGCONT)
    if fault == "killed":
        network.start_agent(old["node"])
    eventually(lambda: hub.json("ps", "web", "-a")[0]["reason"] == "lease_ended")
    # Its command goes with a keeper that is killed, since nothing else would end it.
    (running,) = hub.json("ps", "web")
    assert running["attempt_id"] == new["attempt_id"]
    network.agents[new["node"]].send_signal(signal.SIGSTOP)
    hub.muster("scale", "web", "0")
    psutil.Process(running["pid"]).parent().kill()
    eventually(lambda: not is_alive(running["pid"]))
    network.agents[new["node"]].send_signal(signal.SIGCONT)


def test_losing_every_node_at_once_or_the_server_itself_moves_nothing(network):
    hub = network.hub
    before = serve(hub, count=3)
    for name in "ab":
        network.machines[name].cut_off()
    network.until_nodes_are("unreachable", "a", "b")
    assert "the brake holds" in hub.muster("nodes").stdout
    for name in "ab":
        network.machines[name].heal()
    network.until_nodes_are("ready", *NODES)

    last = hub.json("events")[-1]["number"]
    logs = [machine.work / "agent.log" for machine in network.machines.values()]
    given_up = [log.read_text().count("stopped answering") for log in logs]
    network.server.send_signal(signal.SIGSTOP)
    for log, times in zip(logs, given_up, strict=True):
        eventually(lambda log=log, times=times: log.read_text().count("stopped answering") > times)
    network.server.send_signal(signal.SIGCONT)
    network.until_nodes_are("ready", *NODES)
    network.server.kill()
    network.server.wait()
    network.start_server()
    network.until_nodes_are("ready", *NODES)
    assert hub.json("ps", "web", "-a") == before
    assert not [e for e in hub.json("events") if e["number"] > last and e["node"]]


def test_no_request_fails_through_an_update_a_bad_update_and_a_drain(network):
    hub = network.hub
    for version in ("v1", "v2", "bad"):
        (hub.work / version).mkdir()
    for version in ("v1", "v2"):
        (hub.work / version / "version").write_text(version)

    def web(version, **keys):
        command = f"cd {version} && exec python3 -m http.server $PORT_HTTP 2>/dev/null"
        health = {"http": "/version"}
        return {"command": command, "count": 3, "ports": ["http"], "health": health} | keys

    serve(hub, **web("v1"))
    watcher = hub.start("endpoints", "web", "-f", "-o", "json")
    assert len(json.loads(watcher.stdout.readline())) == 3
    script = Path(__file__).with_name("client_loop.py")
    command = [*hub.enter, sys.executable, script, "web"]
    with subprocess.Popen(command, cwd=hub.work, env=hub.env, stdout=subprocess.PIPE) as loop:
        try:
            eventually(lambda: (hub.work / "saw-v1").exists())  # noqa: PLW0108
            updated = serve(hub, **web("v2"))
            hub.apply(SLEEPER | web("bad", update={"within": "5s"}))
            failed = hub.muster("wait", "web", status=125).stderr
            assert [one["pid"] for one in hub.json("ps", "web")] == [one["pid"] for one in updated]
            drained = updated[0]["node"]
            told = hub.muster("drain", drained, "--reason", "new fans").stderr
        finally:
            (hub.work / "enough").touch()
        assert json.loads(loop.stdout.read()).keys() == {"v1", "v2"}
    assert "went back to version 2" in failed
    assert "GET /version on port" in failed
    assert "web[0] stopped: its node was drained; it is now on" in told
    assert "new fans" in hub.muster("nodes").stdout
    hub.muster("uncordon", drained)
    watcher.terminate()
    assert min(len(json.loads(line)) for line in watcher.stdout) == 3


def test_a_drain_s_deadline_fails_a_task_even_if_it_exits_with_0(network):
    hub = network.hub
    hub.detach(
        "polite", "trap 'exit 0' TERM; echo > trapped; sleep 600 & wait", "--nodes", "node=a"
    )
    hub.lines_of("trapped")
    told = hub.muster("drain", "a", "--deadline", "2s").stderr
    hub.muster("uncordon", "a")
    assert "polite[0] stopped: its node was drained" in told
    assert "its node was drained" in hub.muster("wait", "polite", status=125).stderr


def test_a_shell_exec_and_forward_reach_two_nodes_that_have_no_open_port(network):
    hub, laptop = network.hub, network.machines["c"]
    laptop.muster("login", SERVER, "--token", hub.token("admin"))
    for node in "ab":
        with Terminal(laptop, "shell", "--name", node, "--nodes", f"node={node}") as terminal:
            assert terminal.ask("echo $MUSTER_NODE") == node
            assert laptop.muster("exec", node, "printenv", "MUSTER_NODE").stdout == f"{node}\n"
            assert subprocess.check_output([*network.machines[node].enter, "ss", "-Hltu"]) == b""
            terminal.type("exit 3\n")
            assert terminal.exit_code() == 3
    server = "exec python -m http.server --bind 127.0.0.1 $PORT_WEB"
    hub.detach("files", server, "--port", "web", "--nodes", "node=a")
    eventually(lambda: "Serving" in hub.muster("logs", "files").stdout)
    forward = laptop.start("forward", "files", "--local", "8000")
    assert forward.stdout.readline() == b"127.0.0.1:8000\n"
    get = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000').status)"
    assert subprocess.check_output([*laptop.enter, sys.executable, "-c", get]) == b"200\n"
