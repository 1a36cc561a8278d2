import os
import resource
import signal
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import pytest

from muster.model.node import DYNAMIC_PORTS
from tests.support.cluster import eventually, is_alive
from tests.support.needs import REPOSITORY

HTTP_SERVER = "exec python3 -m http.server --bind 127.0.0.1 $PORT_HTTP"
QUICK = {"interval": "50ms", "failures": 2}


@pytest.fixture
def serve(cluster, request):
    """Applies a service named `web`, which is deleted afterwards."""

    def serve(command="exec sleep 600", flags=(), **keys):
        job = {"name": "web", "kind": "service", "command": command, "resources": {"cpu": 0.01}}
        return cluster.apply(job | keys, flags=flags)

    yield serve
    cluster.muster("delete", "web")


def test_the_main_job(anyones_cluster):
    cluster, examples = anyones_cluster, REPOSITORY / "examples"
    done = cluster.muster("run", "--count", "20", "--", "python3", examples / "some_real_work.py")
    assert sum(int(line.split()[1]) for line in done.stdout.splitlines()) == 1_270_607
    cluster.muster("apply", examples / "web.yaml")
    cluster.muster("wait", "web")
    instances = cluster.json("ps")
    assert [(one["state"], one["healthy"]) for one in instances] == [("running", True)] * 3
    assert len({one["ports"]["http"] for one in instances}) == 3
    for one in instances:
        connection = HTTPConnection("127.0.0.1", one["ports"]["http"])
        connection.request("GET", "/web.yaml")
        assert b"name: web" in connection.getresponse().read()
    assert cluster.muster("apply", examples / "web.yaml").stdout == "web unchanged\n"


def test_a_killed_service_comes_back(cluster, serve):
    serve()
    (first,) = cluster.when("web", "running")
    os.kill(first["pid"], signal.SIGKILL)
    eventually(lambda: cluster.instances("web")[0]["attempt_number"] == 2)
    assert is_alive(cluster.when("web", "running")[0]["pid"])


def test_ps_shows_the_back_off_of_a_service_that_keeps_crashing(cluster, serve):
    serve("echo oops >&2; exit 3")
    eventually(lambda: "exited with code 3; backing off" in cluster.muster("ps").stdout)
    eventually(lambda: cluster.muster("logs", "web").stderr == "oops\n")
    cluster.muster("wait", "web", "--timeout", "100ms", status=124)


@pytest.mark.parametrize(
    ("check", "complaint"),
    [
        ({"http": "/flag"}, "GET /flag on port"),
        ({"command": "cat flag"}, "exited with code 1: cat: flag: No such file"),
    ],
)
def test_a_check_holds_back_readiness_and_restarts_what_turns_unhealthy(
    cluster, serve, check, complaint
):
    serve(HTTP_SERVER, ports=["http"], health=check | QUICK)
    eventually(lambda: complaint in cluster.instances("web")[0]["message"])
    assert cluster.instances("web")[0]["state"] == "starting"
    (cluster.work / "flag").touch()
    cluster.muster("wait", "web")
    (cluster.work / "flag").unlink()
    eventually(lambda: cluster.instances("web")[0]["attempt_number"] == 2)
    first = cluster.json("ps", "web", "--all")[0]
    assert (first["state"], first["reason"]) == ("failed", "unhealthy")
    assert complaint in first["message"]


def test_a_tcp_check_passes_once_the_port_is_open(cluster, serve):
    serve(HTTP_SERVER, ports=["http"], health={"tcp": "http"})
    cluster.muster("wait", "web")
    socket.create_connection(("127.0.0.1", cluster.instances("web")[0]["ports"]["http"])).close()


@pytest.mark.parametrize("check", [{"http": "/"}, {"tcp": "http"}], ids=str)
def test_a_service_may_listen_only_on_the_address_of_its_endpoints(fresh, check):
    fresh.start_server()
    fresh.start_agent("node", "--advertise", "127.0.0.2")
    for name, host in (("there", "127.0.0.2"), ("elsewhere", "127.0.0.3")):
        command = f"exec python -m http.server --bind {host} $PORT_HTTP"
        keys = {"kind": "service", "command": command, "ports": ["http"], "health": check}
        fresh.apply({"name": name} | keys)
    fresh.muster("wait", "there")
    words = "of 127.0.0.1 and 127.0.0.2: Connection refused"
    eventually(lambda: words in fresh.instances("elsewhere")[0]["message"])


def test_a_service_that_never_gets_healthy_is_restarted(cluster, serve):
    serve(ports=["http"], health={"tcp": "http", "start_within": "100ms"})
    eventually(lambda: cluster.instances("web")[0]["attempt_number"] > 1)
    assert "not healthy within 100ms" in cluster.json("ps", "web", "--all")[0]["message"]


def test_a_check_that_hangs_is_ended(cluster, serve):
    serve(health={"command": "echo $$ >> checks; exec sleep 600", "timeout": "500ms"})
    eventually(lambda: "took over 0.5s" in cluster.instances("web")[0]["message"])
    cluster.muster("stop", "web")
    assert not any(is_alive(int(pid)) for pid in cluster.lines_of("checks"))


def test_ports_that_strangers_hold_are_skipped(cluster, serve):
    held = DYNAMIC_PORTS[::3]
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard_limit < len(held) + 500:
        pytest.skip(f"needs a limit of {len(held) + 500} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with ExitStack() as stack:
        for port in held:
            with suppress(OSError):  # UDP, so that no other test's server is kept from its port.
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
        serve(count=30, ports=["http"])
        instances = cluster.when("web", "running", 30)
    assert [one for one in instances if one["ports"]["http"] in held] == []
    assert {one["attempt_number"] for one in instances} == {1}


def test_scale_update_stop_and_start_again(cluster, serve):
    serve("echo v1; exec sleep 600", count=2)
    cluster.muster("scale", "web", "3")
    before = cluster.when("web", "running", 3)
    plan = serve("echo v2; exec sleep 600", count=2, flags=["--dry-run"]).stdout
    assert '~ command: "echo v1; exec sleep 600" -> "echo v2; exec sleep 600"' in plan
    assert "~ count: 3 -> 2" in plan
    assert f"2 would start on {before[0]['node']}" in plan
    assert all(is_alive(one["pid"]) for one in before)

    serve("echo v2; exec sleep 600", count=2)
    cluster.muster("wait", "web")
    assert cluster.muster("logs", "web").stdout == "[0] v2\n[1] v2\n"
    assert not any(is_alive(one["pid"]) for one in before)

    cluster.muster("stop", "web")
    assert [one["state"] for one in cluster.json("ps", "web")] == ["stopped"] * 2
    cluster.muster("wait", "web", status=125)
    assert serve("echo v2; exec sleep 600", count=2).stdout == "web started\n"
