"""Connections that say too little, or are too many, lock nobody out."""

import asyncio
import contextlib
import resource
import select
import signal
import socket
import ssl

import pytest
from aiohttp import web

from muster import trust
from muster.home import Endpoint, split_address
from muster.model.tokens import SERVER_NAME
from muster.server.net import connections, handshakes
from tests.support.cluster import PATIENCE_S, Cluster, eventually


@pytest.fixture
def cramped(fresh):
    """Its server may open 256 files."""
    resource.prlimit(fresh.start_server().pid, resource.RLIMIT_NOFILE, (256, 256))
    fresh.start_agent()
    return fresh


def open_many(stack, cluster, count, data):
    opened = []
    for _ in range(count):
        opened.append(stack.enter_context(socket.create_connection(split_address(cluster.address))))
        opened[-1].sendall(data)
    return opened


@pytest.mark.parametrize(
    "data",
    [b"", b"G", b"\x16", b"GET /v1/health HTTP/1.1\r\nHost: x\r\n\r\n"],
    ids=["nothing", "plain", "tls", "kept alive"],
)
def test_idle_connections_at_the_file_limit_make_way_for_users(cramped, data):
    with contextlib.ExitStack() as stack:
        open_many(stack, cramped, 400, data)
        assert cramped.muster("run", "echo", "served").stdout == "served\n"
    assert (cramped.work / "agent-node.log").read_text().count("joined") == 1


def test_one_user_s_open_requests_are_bounded_and_they_can_still_stop_their_job(cramped):
    ann = cramped.token("user", "--user", "ann")
    cramped.muster("run", "-d", "--name", "hers", "--cpu", "999", "true", env={"MUSTER_TOKEN": ann})
    path = "/v1/jobs/hers/wait?timeout_ms="
    request = f"GET {path}300000 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ann}\r\n\r\n"
    with contextlib.ExitStack() as stack:
        open_many(stack, cramped, 400, request.encode())
        eventually(lambda: cramped.api("GET", f"{path}0", token=ann)[0] == 503)
        assert "ann already has 32" in cramped.api("GET", f"{path}0", token=ann)[1]["message"]
        assert cramped.muster("run", "echo", "served").stdout == "served\n"
        assert cramped.api("POST", "/v1/jobs/hers/stop", token=ann)[0] == 200


@pytest.mark.parametrize("data", [b"", b"G", b"\x16"])
def test_an_idle_connection_is_closed_in_the_end(monkeypatch, data):
    monkeypatch.setattr(connections, "IDLE_S", 0.2)

    async def run():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Server(None)
            serving = connections.Connections().accept_forever(listener, server, context)
            task = asyncio.create_task(serving)
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(data)
            try:
                return await asyncio.wait_for(reader.read(), 30)
            finally:
                writer.close()
                task.cancel()

    assert asyncio.run(run()) == b""


def test_handshakes_run_a_few_at_a_time_lease_holders_first_and_then_the_newest(monkeypatch):
    monkeypatch.setattr(handshakes, "_LONGEST_TURN_S", 600)
    line, order, under_way = handshakes.Handshakes(), [], set()

    async def shake(number):
        async with line.turn(is_urgent=number in (20, 50)):
            order.append(number)
            under_way.add(number)
            assert len(under_way) <= 16
            await asyncio.sleep(0)
            under_way.remove(number)

    async def run():
        await asyncio.gather(*map(shake, range(100)))

    asyncio.run(run())
    assert order == [*range(16), 50, 20, *(n for n in range(99, 15, -1) if n not in (20, 50))]


@pytest.mark.parametrize("holds_lease", [False, True])
def test_a_lease_shows_in_the_first_bytes_and_the_handshake_still_works(cluster, holds_lease):
    endpoint = Endpoint(*split_address(cluster.address), cluster.token("node"))
    context = trust.control_context_for(trust.authority_for(endpoint, 30), holds_lease=holds_lease)
    sent = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=SERVER_NAME).do_handshake()
    assert (trust.LEASE_HOLDER.encode() in sent.read()) == holds_lease
    with (
        socket.create_connection((endpoint.host, endpoint.port)) as plain,
        context.wrap_socket(plain, server_hostname=SERVER_NAME) as secure,
    ):
        assert secure.version() == "TLSv1.3"


def test_a_lease_shows_too_when_an_agent_looks_for_a_frozen_leaders_successor(fresh):
    server = fresh.start_server()
    with socket.create_server(("127.0.0.1", 0)) as successor, contextlib.closing(Cluster()) as far:
        addresses = f"{fresh.address},127.0.0.1:{successor.getsockname()[1]}"
        flags = ("--join", addresses, "--token", fresh.token("node"))
        far.start("agent", *flags, "--log-file", far.work / "agent.log")
        fresh.apply({"name": "solo", "kind": "service", "exclusive": True, "command": "sleep 600"})
        fresh.muster("wait", "solo")
        while select.select([successor], [], [], 0)[0]:  # It may have asked as it joined.
            successor.accept()[0].close()
        server.send_signal(signal.SIGSTOP)
        try:
            successor.settimeout(PATIENCE_S)
            with successor.accept()[0] as probe:
                assert trust.LEASE_HOLDER.encode() in probe.recv(4096)
        finally:
            server.send_signal(signal.SIGCONT)
