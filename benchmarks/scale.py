"""One server under a fleet of simulated agents, with durable commits and TLS.

.venv/bin/python -m benchmarks.scale [--agents N] [--store sqlite|postgres] [--kind task|service]
    [--share 0.33] [--release] [--brief] [--failover killed|frozen]

Each agent gets 50 instances, in jobs of 1,000. With --release, the server and the agents are those
of the released commit, whose agents do not time leases.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from unittest.mock import patch
from urllib.request import urlopen

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.fleet import THREADS
from benchmarks.orchestrators import wait_until
from benchmarks.release import released_code
from muster.client.admin import AdminClient
from muster.errors import Unavailable
from muster.home import Endpoint, is_locked, read_text
from muster.model.api.access import CREATE_TOKEN, TokenBody
from muster.model.api.base import HEALTH_PATH
from muster.model.api.dashboard import TICKET
from muster.model.api.events import EVENTS, EventsQuery
from muster.model.api.jobs import APPLY, ApplyBody
from muster.model.api.nodes import ROLL_CALL, RollCallBody
from tests.support.control_plane import free_port
from tests.support.postgres import Postgres
from tests.support.throttle import throttled

MUSTER = str(Path(sys.executable).with_name("muster"))
RELEASED_SOURCE = "MUSTER_BENCHMARK_RELEASE"
EACH = 50
JOB_SIZE = 1000
# Leaves each node a little room, for the jobs that are timed.
SHARE = {"cpu": round((THREADS - 1) / EACH, 3), "memory": "1Gi"}


class Server:
    def __init__(self, home: Path, url: str | None, *flags: str, token: str = "") -> None:
        """A standby is given the leader's `token`."""
        self.home, self.port, self._token = home, free_port(), token
        self.address = f"127.0.0.1:{self.port}"
        self._flags = ["--listen", self.address, "--log-file", f"{home}/log", *flags]
        self._flags += ["--store", url] if url else []
        self.start()

    def start(self) -> None:
        env = os.environ | {"MUSTER_HOME": str(self.home)}
        self.process = psutil.Popen([MUSTER, "server", *self._flags], env=env)
        wait_until(lambda: is_locked(f"{self.home}/server/address"))
        token = self._token or read_text(f"{self.home}/token")
        self.endpoint = Endpoint("127.0.0.1", self.port, token)
        self.client = AdminClient(lambda: [self.endpoint])

    def close(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()


class Fleet:
    def __init__(self, server: Server, agents: int, standby: Server | None = None) -> None:
        addresses = ",".join(each.address for each in (server, standby) if each)
        token = server.client.call(CREATE_TOKEN, TokenBody("node")).token
        self.process = psutil.Popen(
            [
                sys.executable,
                "-m",
                "benchmarks.fleet",
                f"--join={addresses}",
                f"--agents={agents}",
            ],
            env=os.environ | {"MUSTER_TOKEN": token, "MUSTER_HOME": f"{server.home}-fleet"},
            cwd=os.path.dirname(os.environ.get(RELEASED_SOURCE, "")) or None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # uvloop's complaints, when the server is killed.
            bufsize=0,
        )
        wait_until(lambda: self.counts()["connected"] == agents, poll_s=0.5)

    def counts(self) -> dict[str, int]:
        self.process.stdin.write(b"\n")
        return json.loads(self.process.stdout.readline())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def store_of(kind: str) -> Iterator[tuple[Path, str | None]]:
    """A directory, and a URL if it is PostgreSQL's. That has its default settings."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield (
            directory,
            stack.enter_context(Postgres()).new_database() if kind == "postgres" else None,
        )


def standby_of(leader: Server, url: str | None) -> contextlib.AbstractContextManager[Server | None]:
    if url is None:
        return contextlib.nullcontext()
    home = leader.home.with_name("standby")
    return contextlib.closing(Server(home, url, token=leader.endpoint.token))


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def percentile_99(times: list[float]) -> float:
    return sorted(times)[int(len(times) * 0.99)]


def say(what: str, figure: str) -> None:
    print(f"{what:<52}{figure}", flush=True)


def submit_small(client: AdminClient, name: str) -> None:
    job = {"name": name, "command": "true", "resources": {"cpu": 0.001}, "env": {"SECONDS": "0"}}
    client.submit(job | {"priority": 1})


def runs(client: AdminClient, job: str) -> bool:
    return all(
        one.state == "running" for page in client.instance_pages(job, fold=True) for one in page
    )


def burst(server: Server, fleet: Fleet, instances: int, kind: str) -> None:
    client, over = server.client, threading.Event()
    names = [f"load-{number}" for number in range(instances // JOB_SIZE)]
    load = {"kind": kind, "command": ["work", "--hard"], "count": JOB_SIZE, "resources": SHARE}
    submitting, listing = [], []

    def use_meanwhile() -> None:
        user = AdminClient(lambda: [server.endpoint])
        while not over.wait(0.1):
            name = f"probe-{len(submitting)}"
            submitting.append(timed(lambda name=name: submit_small(user, name)))
            listing.append(timed(lambda name=name: list(user.instance_pages(name, fold=True))))

    user = threading.Thread(target=use_meanwhile)
    began, server_s, fleet_s = time.monotonic(), cpu_s(server.process), cpu_s(fleet.process)
    client.call(APPLY, ApplyBody([load | {"name": name} for name in names], os.environ["PATH"]))
    user.start()
    wait_until(lambda: fleet.counts()["started"] >= instances + len(submitting) - 1, poll_s=0.2)
    for name in names[-3:]:
        wait_until(lambda name=name: runs(client, name))
    # An answer to a roll call follows a node's reports, so all of them are then in the record.
    rolls = client.call(ROLL_CALL, RollCallBody())
    took_s = time.monotonic() - began
    server_s, fleet_s = cpu_s(server.process) - server_s, cpu_s(fleet.process) - fleet_s
    over.set()
    user.join()
    assert all(roll.answered for roll in rolls)
    assert all(runs(client, name) for name in names)
    say("Submitted to recorded as running", f"{instances / took_s:,.0f} a second")
    each = (f"{seconds / instances * 1e6:.0f} µs" for seconds in (server_s, fleet_s))
    say("CPU for each, of the server and of the fleet", " and ".join(each))
    for what, times in (("Submitting one job", submitting), ("`ps JOB`", listing)):
        figures = f"{median(times) * 1000:.0f} and {percentile_99(times) * 1000:.0f} ms"
        say(f"{what} meanwhile, median and 99th", f"{figures}, of {len(times)}")


def at_rest(server: Server) -> None:
    time.sleep(5)
    before = cpu_s(server.process)
    time.sleep(30)
    say("Idle CPU", f"{(cpu_s(server.process) - before) / 30:.1%} of a core")

    def call_roll() -> None:
        assert all(roll.answered for roll in server.client.call(ROLL_CALL, RollCallBody()))

    say("Roll call, slowest of 5", f"{max(timed(call_roll) for _ in range(5)):.2f} s")
    say_memory("Server's peak RSS", server)


def say_memory(what: str, server: Server) -> None:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    say(what, f"{int(status.partition('VmHWM:')[2].split()[0]) / 1024:,.0f} MiB")


def look(server: Server) -> None:
    """At the dashboard, in a Chromium that shares the two cores."""
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()

        def show(place: str, selector: str) -> str:
            began = time.monotonic()
            page.goto(f"http://{server.address}/#{place}")
            page.wait_for_selector(selector)
            return f"{time.monotonic() - began:.2f} s"

        say(
            "Dashboard: signed in, to the whole map",
            show(f"ticket={server.client.call(TICKET).token}", ".map a"),
        )
        say(
            "To a node; to the jobs",
            f"{show('/nodes/node-00000', '.core')}; {show('/jobs', 'td .badge')}",
        )


def restart(
    server: Server, standby: Server | None, fleet: Fleet, agents: int, freeze: bool
) -> Server:
    """Kills or freezes the server, and returns the one that serves next.

    One node in 50 has an instance of an exclusive service.
    """
    leased = {"name": "leased", "kind": "service", "command": "work", "exclusive": True}
    server.client.submit(leased | {"count": max(agents // 50, 1), "resources": {"cpu": 0.001}})
    wait_until(lambda: runs(server.client, "leased"))
    before, began = fleet.counts(), time.monotonic()
    server.process.suspend() if freeze else server.close()
    if standby:
        server = standby
        wait_until(lambda: leads(standby), poll_s=0.1)
    else:
        server.start()
    serving_s = time.monotonic() - began

    def all_are_back() -> bool:
        with contextlib.suppress(Unavailable):
            rolls = server.client.call(ROLL_CALL, RollCallBody())
            return sum(roll.answered for roll in rolls) == agents
        return False

    wait_until(lambda: fleet.counts()["connected"] == agents and all_are_back(), 600, poll_s=0.2)
    figures = f"{serving_s:.1f} s, and {time.monotonic() - began:.1f} s"
    say("Until a server serves, and every agent is back", figures)
    time.sleep(5)
    say("Instances restarted", str(fleet.counts()["started"] - before["started"]))
    if lease_ms := fleet.counts().get("lease_ms"):
        say("Longest that a lease of 15 s went unconfirmed", f"{lease_ms / 1000:.1f} s")
    say_memory("Its peak RSS since", server)
    return server


def leads(server: Server) -> bool:
    with urlopen(f"http://{server.address}{HEALTH_PATH}") as answer:
        return json.load(answer)["role"] == "leader"


def long_queue(server: Server) -> None:
    """The cluster is full, so the million wait."""
    client = server.client

    def time_to_run(prefix: str) -> str:
        def run(name: str) -> None:
            submit_small(client, name)
            assert client.calls.poll(name, "finished", 20).state == "succeeded"

        times = [timed(lambda n=n: run(f"{prefix}-{n}")) for n in range(51)]
        return f"{median(times) * 1000:.0f} ms"

    say("One small job, submitted to finished, median", time_to_run("before"))
    load = {"command": "true", "count": 100, "resources": {"cpu": 2}}
    for file in range(10):
        jobs = [load | {"name": f"waiting-{file}-{n}"} for n in range(1000)]
        client.call(APPLY, ApplyBody(jobs, None))
    say("The same with a million tasks queued", time_to_run("after"))


def unreachable_nodes(client: AdminClient) -> int:
    after, found = 0, 0
    while (page := client.call(EVENTS, EventsQuery(after))).items:
        after, found = page.last, found + sum(e.kind == "node_unreachable" for e in page.items)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--agents", type=int, default=5000)
    parser.add_argument("--store", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--kind", choices=["task", "service"], default="task")
    parser.add_argument("--brief", action="store_true", help="Only the burst and the restart.")
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--share", type=float, default=1, help="Of a core, for the server.")
    parser.add_argument("--failover", choices=["killed", "frozen"], help="In place of a restart.")
    options = parser.parse_args()
    if options.failover and options.store != "postgres":
        parser.error("--failover needs --store postgres")
    with (
        released_code() as released,
        patch.dict(
            os.environ,
            {**released, RELEASED_SOURCE: released["PYTHONPATH"]} if options.release else {},
        ),
        store_of(options.store) as (directory, url),
        contextlib.closing(Server(directory / "home", url)) as server,
        throttled(lambda: server.process.pid, options.share),
        standby_of(server, url if options.failover else None) as standby,
        contextlib.closing(Fleet(server, options.agents, standby)) as fleet,
    ):
        say("Until every agent has joined", f"{time.time() - fleet.process.create_time():.0f} s")
        burst(server, fleet, options.agents * EACH, options.kind)
        if not options.brief:
            at_rest(server)
            if shutil.which("chromium"):
                look(server)
        leader = restart(server, standby, fleet, options.agents, options.failover == "frozen")
        if not options.brief:
            long_queue(leader)
        if lag_ms := fleet.counts().get("lag_ms"):
            say("The fleet's own longest stall", f"{lag_ms / 1000:.1f} s")
        say("Nodes ever unreachable", str(unreachable_nodes(leader.client)))


if __name__ == "__main__":
    main()
