"""`muster proxy`, in front of real servers."""

import asyncio
import gzip
import hashlib
import json
import os
import signal
import socket
import threading
from contextlib import ExitStack
from http.client import IncompleteRead

import aiohttp
import psutil
import pytest

from tests.support.cluster import eventually
from tests.support.control_plane import free_port
from tests.support.failover import Pair
from tests.support.traffic import Load, connect, fetch, start_proxy, until_served, web_service

each_mode = pytest.mark.parametrize("mode", ["http", "tcp"])


@pytest.fixture(scope="module")
def proxies(cluster):
    cluster.apply(web_service(count=2))
    cluster.muster("wait", "web")
    env = {"MUSTER_TOKEN": cluster.token("viewer")}
    return {
        "http": start_proxy(cluster, "web", env=env),
        "tcp": start_proxy(cluster, "web:http", "--tcp", env=env),
    }


@pytest.fixture
def port(proxies):
    return proxies["http"][0]


def begin_slow(stack, port, target):
    """A reply of which the first line has come, and the attempt that sends it."""
    connection = stack.enter_context(connect(port))
    connection.request("GET", f"/slow/{target}")
    reply = connection.getresponse()
    return reply, reply.readline().split()[0].decode()


@each_mode
def test_a_streamed_reply_comes_as_it_is_made_and_keeps_others_from_its_instance(
    cluster, proxies, mode
):
    port = proxies[mode][0]
    assert len({fetch(port)[1] for _ in range(20)}) == 2
    with ExitStack() as stack:
        reply, busy = begin_slow(stack, port, mode)
        if mode == "http":  # With TCP, a connection counts until both ends have closed it.
            assert busy not in {fetch(port)[1].split()[0] for _ in range(10)}
        (cluster.work / mode).touch()
        assert reply.read() == b"done\n"


def test_a_request_arrives_as_it_was_sent(port):
    body, target = gzip.compress(b"text"), "/echo/a%2Fb/../%7e//c?x=%20&y=+%26"
    headers = {"Host": "models.lab", "Content-Encoding": "gzip", "X-Forwarded-For": "10.1.1.1"}
    headers |= {"Connection": "X-Hop", "X-Hop": "1", "Expect": "100-continue"}
    seen = json.loads(fetch(port, target, "PATCH", body, headers)[1])
    assert (seen["target"], seen["body"]) == (target, body.hex())
    assert dict(seen["headers"]) == {
        "Host": "models.lab",
        "Accept-Encoding": "identity",
        "Content-Encoding": "gzip",
        "Content-Length": str(len(body)),
        "X-Forwarded-For": "10.1.1.1, 127.0.0.1",
    }


def test_a_reply_arrives_as_it_was_sent(port):
    with connect(port) as connection:
        for method, body in (("HEAD", b""), ("GET", gzip.compress(b"moved", mtime=0))):
            connection.request(method, "/odd")
            reply = connection.getresponse()
            assert (reply.status, reply.read()) == (302, body)
            assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
            assert reply.headers["Content-Length"] == "25"
    assert "Cookie" not in fetch(port, "/echo/")[1]


@pytest.mark.parametrize("target", ["@127.0.0.1:1/", "http://127.0.0.1:1/", "//127.0.0.1:1/", "*"])
def test_a_request_cannot_choose_its_address(port, target):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(f"OPTIONS {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert client.recv(100).split()[1] in (b"200", b"400", b"404")


@each_mode
@pytest.mark.parametrize("has_length", [True, False])
def test_a_large_upload_passes_and_is_not_kept(proxies, mode, has_length):
    port, process = proxies[mode]
    chunks = [os.urandom(2**20)] * 200
    headers = {"Content-Length": str(200 * 2**20)} if has_length else {}
    digest = hashlib.sha256(b"".join(chunks)).hexdigest()
    assert fetch(port, "/digest", "PUT", iter(chunks), headers) == (200, digest)
    assert psutil.Process(process.pid).memory_info().rss < 150 * 2**20


@each_mode
def test_a_websocket_passes_with_its_protocol_and_closing_code(proxies, mode):
    async def talk(url):
        async with aiohttp.ClientSession() as session:
            with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                await session.ws_connect(f"{url}?forbidden")
            own = await session.ws_connect(url, protocols=["one", "two"], max_msg_size=0)
            await own.send_str("h\u00e9")
            await own.send_bytes(large := os.urandom(8 * 2**20))
            assert (await own.receive_str(), await own.receive_bytes()) == ("h\u00e9", large)
            await own.send_str("bye")
            last = await own.receive()
            assert (own.protocol, last.data, last.extra) == ("two", 4321, "as asked")

    asyncio.run(talk(f"http://127.0.0.1:{proxies[mode][0]}/socket"))


def test_a_websocket_is_redirected_by_its_client_and_not_by_the_proxy(port):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert fetch(port, "/odd", headers=headers)[0] == 302


def test_a_stream_to_an_http_1_0_client_ends_with_its_connection(cluster, port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(b"GET /slow/old HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
        assert client.recv(12).endswith(b" 200")
        (cluster.work / "old").touch()
        assert client.makefile("rb").read().endswith(b"done\n")


def test_an_instance_that_breaks_off_is_not_taken_for_one_that_answered(cluster, port):
    assert fetch(port, "/hang-up") == (502, "muster proxy: the instance gave no reply\n")
    with ExitStack() as stack:
        reply, _ = begin_slow(stack, port, "broken?die")
        (cluster.work / "broken").touch()
        with pytest.raises(IncompleteRead):
            reply.read()


@each_mode
def test_a_proxy_finishes_its_requests_before_it_exits(cluster, proxies, mode):
    port, process = start_proxy(cluster, "web", *["--tcp"] * (mode == "tcp"))
    with ExitStack() as stack:
        reply, _ = begin_slow(stack, port, f"last-{mode}")
        upload = stack.enter_context(connect(port))
        upload.request("PUT", "/echo-as-it-comes", b"first\n", {"Content-Length": str(2**20)})
        assert (echo := upload.getresponse()).readline() == b"first\n"
        process.terminate()
        eventually(lambda: stack.enter_context(socket.socket()).connect_ex(("127.0.0.1", port)))
        (cluster.work / f"last-{mode}").touch()
        sending = threading.Thread(target=upload.send, args=[rest := b"x" * (2**20 - 6)])
        sending.start()
        assert echo.read() == rest
        sending.join()
        assert reply.read() == b"done\n"
    assert process.wait() == 0


def test_a_request_is_held_while_no_instance_is_up(cluster):
    cluster.apply(web_service("held"))
    patient, _ = start_proxy(cluster, "held", "--hold", "2m")
    hasty, _ = start_proxy(cluster, "held", "--hold", "10ms")
    cluster.muster("delete", "held")
    assert fetch(hasty) == (503, "muster proxy: no instance is up\n")
    with connect(patient) as connection:
        connection.request("POST", "/", b"question")
        cluster.apply(web_service("held", version="2"))
        assert connection.getresponse().read().endswith(b" 2")


def test_several_jobs_share_the_traffic_and_a_namesake_gets_none(cluster, proxies):
    cluster.apply(web_service("canary", version="canary"))
    cluster.muster("wait", "canary")
    env = {"MUSTER_TOKEN": cluster.token("viewer", "--user", "nobody")}
    port, _ = start_proxy(cluster, "web", "canary", env=env)
    eventually(lambda: {fetch(port)[1].split()[1] for _ in range(9)} == {"1", "canary"})
    cluster.muster("delete", "canary")
    theirs = json.dumps(web_service("canary")).encode()
    cluster.muster("apply", "-", "--token", cluster.token("user", "--user", "nobody"), stdin=theirs)
    log = cluster.work / f"proxy-{port}.log"
    eventually(lambda: "cannot follow it" in log.read_text())
    assert "nobody/canary" not in log.read_text()


def test_what_cannot_be_served_is_refused_at_once(cluster, port):
    cluster.apply(
        web_service("two", count=0, ports=["a", "b"], health=None),
        web_service("none", count=0, ports=[], health=None),
    )

    def refusal(job, status=2, listen="127.0.0.1:0"):
        return cluster.muster("proxy", job, "--listen", listen, status=status).stderr

    assert "as two:a or two:b" in refusal("two")
    assert "as web:http" in refusal("web:https")
    assert "none has no ports" in refusal("none")
    assert "there is no job 'wbe'" in refusal("wbe", 1)
    assert "Address already in use" in refusal("web", 1, f"127.0.0.1:{port}")


def test_it_runs_as_a_service_itself(cluster, proxies):
    port = free_port()
    command = "exec muster proxy web --listen 127.0.0.1:$PORT_HTTP"
    front = {"name": "front", "kind": "service", "command": command, "ports": {"http": port}}
    cluster.muster("secret", "set", "viewer-token", stdin=cluster.token("viewer").encode())
    front |= {"env": {"MUSTER_ADDRESS": cluster.address}}
    cluster.apply(front | {"secrets": {"MUSTER_TOKEN": "viewer-token"}})
    until_served(port)
    assert fetch(port)[1].endswith(" 1")


def test_no_request_fails_in_an_update_a_scale_down_a_drain_or_an_agents_restart(fresh):
    fresh.start_server()
    agents = {name: fresh.start_agent(name) for name in ("a", "b")}
    fresh.apply(web_service(count=3))
    fresh.muster("wait", "web")
    port, _ = start_proxy(fresh, "web")
    with Load(port) as load, ExitStack() as stack:
        reply, answering = begin_slow(stack, port, "updated")
        fresh.apply(web_service(version="2", count=3, update={"parallel": 2}))
        eventually(
            lambda: any(
                one["attempt_id"] == answering and "told to stop" in one["message"]
                for one in fresh.json("ps", "--all", "web")
            )
        )
        load.go_on()
        (fresh.work / "updated").touch()
        assert reply.read() == b"done\n"
        fresh.muster("wait", "web")
        fresh.muster("scale", "web", 1)
        fresh.muster("wait", "web")
        (first,) = fresh.json("endpoints", "web")
        fresh.muster("drain", first["node"])
        (second,) = fresh.json("endpoints", "web")
        assert second["node"] != first["node"]
        agents[second["node"]].kill()
        agents[second["node"]].wait()
        load.go_on()
        fresh.start_agent(second["node"])
        load.go_on()
    assert {answer.split()[1] for answer in load.answers} == {"1", "2"}


@each_mode
def test_with_the_server_away_it_keeps_its_list_and_passes_over_the_dead(fresh, mode):
    fresh.muster("up")
    fresh.apply(web_service(count=2))
    fresh.muster("wait", "web")
    dead, living = fresh.instances("web")
    port, _ = start_proxy(fresh, "web", *["--tcp"] * (mode == "tcp"))
    fresh.kill("server")
    os.kill(dead["pid"], signal.SIGKILL)
    eventually(lambda: not psutil.pid_exists(dead["pid"]))
    with Load(port) as load:
        fresh.muster("up")
        fresh.muster("wait", "web")
        eventually(lambda: len(load.answers) == 2 or mode == "tcp")
    assert f"{living['attempt_id']} 1" in load.answers


def test_no_request_fails_when_the_leader_goes_in_the_middle_of_an_update(postgres):
    with Pair(postgres) as pair:
        node = pair.node
        node.apply(web_service(count=2))
        node.muster("wait", "web")
        port, _ = start_proxy(node, "web")
        with Load(port) as load:
            for version, fault in (("2", "kill the leader"), ("3", "freeze the leader")):
                node.apply(web_service(version=version, count=2))
                eventually(lambda version=version: fetch(port)[1].endswith(f" {version}"))
                pair.strike(fault)
                node.muster("wait", "web")
            load.go_on()
        assert fetch(port)[1].endswith(" 3")
