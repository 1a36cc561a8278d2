"""`exec` and `forward`, and the stream that carries them."""

import asyncio
import json
import socket
from contextlib import closing
from random import Random

import aiohttp
import pytest

from muster.model.wire import streams as wire
from muster.server.api.streams import MOST_STREAMS
from tests.support import needs
from tests.support.cluster import PATIENCE_S, eventually, is_alive
from tests.support.people import UIDS, Lab
from tests.support.terminal import Terminal

SLEEP = "exec sleep 600"
# It answers each connection with all that it was sent, reversed, once that has ended.
MIRROR = """exec python -c "
import os, socket
listener = socket.create_server(('127.0.0.1', int(os.environ['PORT_WEB'])))
print(file=open('listening-' + os.environ['MUSTER_JOB'], 'w'), flush=True)
while True:
    with listener.accept()[0] as peer:
        peer.sendall(b''.join(iter(lambda: peer.recv(65536), b''))[::-1])
" """


def sleeper_inside(cluster, job, **options):
    """An `exec` that is under way, and the pid of its command."""
    script = f"echo $$; {SLEEP}"
    process = cluster.start("exec", job, "--", "sh", "-c", script, **options)
    return process, int(process.stdout.readline())


def address_of(forward):
    host, _, port = forward.stdout.readline().decode().strip().partition(":")
    assert port, forward.stderr.read()
    return host, int(port)


def test_exec_has_all_that_the_attempt_has(anyones_cluster):
    cluster = anyones_cluster
    look = "pwd; umask; id; cat /proc/self/cgroup; grep Cpus_allowed /proc/self/status; env | sort"
    flags = ("--count", "2", "-e", "A=b")
    cluster.detach(
        "two", f"sh -c '{look}' > seen-$MUSTER_INDEX; echo > done-$MUSTER_INDEX; {SLEEP}", *flags
    )
    for index, which in enumerate([(), ("--index", "1")]):
        cluster.when("two", "running", 2)
        cluster.lines_of(f"done-{index}")
        inside = cluster.muster("exec", "two", *which, "--", "sh", "-c", look).stdout
        assert inside.splitlines() == cluster.lines_of(f"seen-{index}")
    assert "no index 2" in cluster.muster("exec", "two", "--index", "2", "true", status=125).stderr


def test_bytes_and_codes_pass_exactly(cluster):
    cluster.detach("host", SLEEP)
    data = Random(0).randbytes(5 * 2**20)
    both = ("sh", "-c", "tee /dev/stderr; exit 3")
    done = cluster.muster("exec", "host", "--stdin", "--", *both, stdin=data, text=False, status=3)
    assert (done.stdout == data, done.stderr == data) == (True, True)
    assert cluster.muster("exec", "host", "cat", stdin=b"unasked").stdout == ""
    assert "command not found" in cluster.muster("exec", "host", "nope", status=127).stderr
    cluster.muster("exec", "host", "--", "sh", "-c", "kill -9 $$", status=137)
    flood = cluster.start("exec", "host", "yes")
    flood.stdout.read(10)
    assert cluster.muster("exec", "host", "echo", "others go on").stdout == "others go on\n"
    flood.stdout.close()
    assert flood.wait(PATIENCE_S) == 141
    assert cluster.muster("logs", "host").stdout == ""


def test_exec_has_a_terminal(anyones_cluster):
    anyones_cluster.detach("host", SLEEP)
    with Terminal(anyones_cluster, "exec", "host", "--tty", "bash", size=(30, 90)) as terminal:
        assert terminal.ask("stty size") == "30 90"
        terminal.resize(20, 70)
        eventually(lambda: terminal.ask("stty size") == "20 70")
        terminal.type("sh -c 'echo sl\"\"eeping; exec sleep 600'\n")
        terminal.expect("sleeping")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.type("exit\n")
        assert (terminal.exit_code(), terminal.is_restored) == (130, True)


def test_a_command_ends_with_its_client_its_agent_or_its_attempt(fresh):
    fresh.muster("up")
    fresh.detach("host", SLEEP)
    client, pid = sleeper_inside(fresh, "host")
    client.kill()
    eventually(lambda: not is_alive(pid))
    client, pid = sleeper_inside(fresh, "host")
    fresh.kill("agent")
    assert (client.wait(PATIENCE_S), b"was lost" in client.stderr.read()) == (125, True)
    eventually(lambda: not is_alive(pid))
    fresh.muster("up")
    client, pid = sleeper_inside(fresh, "host")
    fresh.muster("stop", "host")
    assert (is_alive(pid), client.wait(PATIENCE_S)) == (False, 125)
    assert "has finished" in fresh.muster("exec", "host", "true", status=125).stderr


def test_forward_passes_bytes_and_half_closes_until_the_job_ends(cluster):
    cluster.detach("mirror", MIRROR, "--port", "web")
    cluster.lines_of("listening-mirror")
    assert cluster.json("endpoints", "mirror")[0]["ports"].keys() == {"web"}
    assert "web" in cluster.muster("forward", "mirror", "http", status=2).stderr
    forward = cluster.start("forward", "mirror")
    address, data = address_of(forward), Random(0).randbytes(3 * 2**20)
    for _ in range(MOST_STREAMS + 1):
        socket.create_connection(address).close()
    with socket.create_connection(address, PATIENCE_S) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        assert b"".join(iter(lambda: connection.recv(65536), b"")) == data[::-1]
    assert len([e for e in cluster.json("events") if e["cause"] == "forward"]) == 1
    cluster.muster("stop", "mirror")
    assert forward.wait(PATIENCE_S) == 0


def test_a_real_jupyter_server_runs_code_through_forward(cluster):
    flags = "--port $PORT_WEB --IdentityProvider.token=secret --allow-root"
    cluster.detach("nb", f"exec {needs.program('jupyter-server')} {flags}", "--port", "web")
    eventually(lambda: "is running at" in cluster.muster("logs", "nb").stderr)
    host, port = address_of(cluster.start("forward", "nb", "web", "--local", "0"))

    async def evaluate(code):
        headers = {"Authorization": "token secret"}
        async with aiohttp.ClientSession(f"http://{host}:{port}", headers=headers) as session:
            kernel = await (await session.post("/api/kernels")).json()
            async with session.ws_connect(f"/api/kernels/{kernel['id']}/channels") as channels:
                header = {"msg_id": "1", "msg_type": "execute_request", "version": "5.3"}
                message = {
                    "header": header,
                    "parent_header": {},
                    "metadata": {},
                    "channel": "shell",
                }
                await channels.send_json(message | {"content": {"code": code, "silent": False}})
                async for reply in channels:
                    if (answer := json.loads(reply.data))["msg_type"] == "execute_result":
                        return answer["content"]["data"]["text/plain"]

    assert asyncio.run(evaluate("import os; os.environ['MUSTER_JOB']")) == "'nb'"
    cluster.muster("stop", "nb")


def test_only_the_owner_and_admins_enter_as_the_owner_and_a_revoked_token_ends_it():
    with closing(Lab()) as lab:
        lab.open()
        lab.by("ann", "run", "-d", "--name", "hers", "--gpu", "1", "--port", "web", "sleep", "600")
        look = ("exec", "hers", "--", "sh", "-c", "id -u; echo $CUDA_VISIBLE_DEVICES")
        assert lab.by("ann", *look).stdout == lab.muster(*look).stdout == f"{UIDS['ann']}\n0\n"
        assert "belongs to ann" in lab.by("bob", *look, status=125).stderr
        assert "belongs to ann" in lab.by("bob", "forward", "hers", status=None).stderr
        assert "belongs to ann" in lab.by("bob", "signal", "hers", "KILL", status=1).stderr
        told = [lab.muster("events").stdout, lab.by("bob", "events").stdout]
        assert [("ann ran a command" in text, "id -u" in text) for text in told] == [
            (True, True),
            (True, False),
        ]
        env = {"MUSTER_TOKEN": lab.token("user", "--user", "ann", "--name", "laptop")}
        client, pid = sleeper_inside(lab, "hers", env=env)
        forward = lab.start("forward", "hers", env=env)
        address_of(forward)
        flags = ("--name", "shell", "--reconnect-within", "5s")
        with Terminal(lab, "shell", *flags, env=env, cwd=lab.work / "ann") as terminal:
            assert terminal.ask("id -un; stat -c %U /dev/stdin -L").split() == ["ann", "ann"]
            lab.muster("token", "revoke", "laptop")
            assert (terminal.exit_code(), terminal.is_restored) == (125, True)
        assert (client.wait(PATIENCE_S), b"revoked" in client.stderr.read()) == (125, True)
        assert forward.wait(PATIENCE_S) != 0
        eventually(lambda: not is_alive(pid))
        lab.when("shell", "stopped")


def talk(cluster, job, conversation):
    """Runs `conversation` with a way to open streams, as a client of another make would."""

    async def main():
        headers = {"Authorization": f"Bearer {(cluster.home / 'token').read_text().strip()}"}
        async with aiohttp.ClientSession(f"http://{cluster.address}", headers=headers) as session:

            async def open_with(*frames):
                opened = await session.ws_connect(f"/v1/jobs/{job}/stream")
                for frame in frames:
                    await opened.send_bytes(
                        frame if isinstance(frame, bytes) else wire.encode(frame)
                    )
                return opened

            return await conversation(open_with)

    return asyncio.run(main())


async def first_of(kinds, opened):
    async for message in opened:
        if isinstance(frame := wire.decode(message.data), kinds):
            return frame


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([b"\xc1"], "malformed"),
        ([wire.Data(b"x")], "begins with"),
        ([wire.Attach()], "takes no input"),
        ([wire.Forward("ssh")], "no port named"),
        ([wire.Step("0" * 16)], "step=true"),
        ([wire.Signal("SIGNOPE")], "no signal"),
        ([wire.Exec(("a\0",))], "malformed"),
        ([wire.Exec(("sleep", "600")), wire.Taken(1)], "window"),
        ([wire.Exec(("sleep", "600"), True), *[wire.Data(bytes(2**17))] * 12], "window"),
    ],
)
def test_a_client_that_breaks_the_rules_is_told_and_the_job_goes_on(cluster, frames, words):
    cluster.apply({"name": "calm", "command": SLEEP, "resources": {"cpu": 0.01}})

    async def conversation(open_with):
        return await first_of(wire.Ended, await open_with(*frames))

    assert words in talk(cluster, "calm", conversation).message
    assert cluster.muster("exec", "calm", "echo", "fine").stdout == "fine\n"


def test_a_user_has_a_bounded_number_of_streams(fresh):
    fresh.muster("up")
    fresh.detach("host", SLEEP)

    async def conversation(open_with):
        held = [await open_with() for _ in range(MOST_STREAMS)]
        refusal = await first_of(wire.Ended, await open_with())
        await asyncio.gather(*(one.close() for one in held))
        return refusal.reason

    assert talk(fresh, "host", conversation) == "too_many_requests"
    eventually(lambda: fresh.muster("exec", "host", "true", status=None).returncode == 0)


def test_the_head_of_a_gang_can_take_input(cluster):
    flags = ("--gang", "--count", 2, "--head-only", "--cpu", 0.01, "--stdin")
    assert cluster.muster("run", *flags, "--", "cat", stdin=b"hello\n").stdout == "hello\n"
