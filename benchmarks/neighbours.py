"""What one user's mistakes cost another: their small job's time, and their exclusive service.

sudo .venv/bin/python -m benchmarks.neighbours [--muster PATH] [--only WORD]

`--muster` is another installation's command, such as the last release's, to measure instead.
"""

import argparse
import contextlib
import json
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from statistics import median
from types import SimpleNamespace

import psutil

from benchmarks.orchestrators import wait_until
from benchmarks.scale import EACH, SHARE, Fleet, timed
from muster.client.admin import AdminClient
from muster.home import Endpoint, split_address
from tests.support import disks
from tests.support.cluster import MUSTER, Cluster

LARGE = 100_000
Mistake = Callable[[], object]


class Shared(Cluster):
    """A server and a real agent. The careless user is the admin, and the other is `nobody`."""

    def __init__(self, muster: str) -> None:
        super().__init__()
        self.command = [muster]
        (self.work / "scratch").mkdir()
        self.server = self.start_server()
        self.agent = self.start_agent("real", "--scratch", self.work / "scratch", "--cpu", "8")
        self.other = {"MUSTER_TOKEN": self.token("user", "--user", "nobody")}
        solo = {"name": "solo", "kind": "service", "exclusive": True, "command": "exec sleep 9999"}
        solo |= {"workdir": "/", "placement": {"nodes": "node=real"}}
        self.muster("apply", "-", stdin=json.dumps(solo).encode(), env=self.other)
        self.muster("wait", "solo")

    def small_job_s(self) -> float:
        words = ("run", "--cpu", "0.1", "--nodes", "node=real", "true")
        return timed(lambda: self.muster(*words, env=self.other, cwd="/", status=None))

    def post(self, path: str, body: bytes, status: int) -> None:
        """Leaves the answer unparsed, which would stall the thread that times the other user."""
        headers = {"Authorization": f"Bearer {(self.home / 'token').read_text().strip()}"}
        with contextlib.closing(HTTPConnection(self.address)) as connection:
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (status, True)


@contextlib.contextmanager
def many_files(cluster: Shared) -> Iterator[Mistake]:
    (code := cluster.work / "code").mkdir()
    for number in range(5000):
        (code / str(number)).touch()
    yield lambda: cluster.muster(
        "run", "--upload", "--count", "16", "--cpu", "0.1", "true", cwd=code
    )


@contextlib.contextmanager
def hung_scratch(cluster: Shared) -> Iterator[Mistake]:
    (code := cluster.work / "code").mkdir()

    def upload() -> None:
        with disks.hung(cluster.work / "scratch"):
            cluster.muster(
                "run", "-d", "--upload", "--count", "16", "--cpu", "0.1", "true", cwd=code
            )
            time.sleep(30)

    yield upload


@contextlib.contextmanager
def huge_job(cluster: Shared) -> Iterator[Mistake]:
    job = {"name": "huge", "command": ["x", *[""] * 2_700_000]}
    body = json.dumps({"job": job}, separators=(",", ":")).encode()
    yield lambda: [cluster.post("/v1/jobs", body, 400) for _ in range(3)]


def many_jobs(dry_run: bool) -> Callable[[Shared], contextlib.AbstractContextManager[Mistake]]:
    env = {f"VARIABLE_{number}": "value" for number in range(60)}
    keys = {"command": "true", "env": env, "resources": {"cpu": 9}}
    jobs = [keys | {"name": f"job-{number}"} for number in range(5000)]
    for job in jobs if dry_run else ():
        job["resources"] = {"cpu": 0.001}
    body = json.dumps({"jobs": jobs, "dry_run": dry_run}, separators=(",", ":")).encode()
    return lambda cluster: contextlib.nullcontext(lambda: cluster.post("/v1/apply", body, 200))


def large_job(*commands: str) -> Callable[[Shared], contextlib.AbstractContextManager[Mistake]]:
    """A service of 100,000 live instances, on simulated agents."""

    @contextlib.contextmanager
    def set_up(cluster: Shared) -> Iterator[Mistake]:
        token = (cluster.home / "token").read_text().strip()
        client = AdminClient(lambda: [Endpoint(*split_address(cluster.address), token)])
        server = SimpleNamespace(client=client, address=cluster.address, home=cluster.home)
        with contextlib.closing(Fleet(server, LARGE // EACH)) as fleet:
            keys = {"kind": "service", "command": "work", "count": LARGE, "resources": SHARE}
            cluster.apply({"name": "large", "placement": {"nodes": "zone"}} | keys)
            wait_until(lambda: fleet.counts()["started"] >= LARGE, poll_s=0.5)
            cluster.muster("wait", "large")
            yield lambda: [cluster.muster(*words.split()) for words in commands]
            cluster.muster("stop", "large")

    return set_up


@contextlib.contextmanager
def stalled_followers(cluster: Shared) -> Iterator[Mistake]:
    cluster.detach("chatty", "head -c 20M /dev/zero; echo >> printed; sleep 9999", "--count", "20")
    cluster.lines_of("printed", 20)
    token = (cluster.home / "token").read_text().strip()
    head = f"GET /v1/jobs/chatty/logs?follow HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}"

    def follow() -> None:
        with contextlib.ExitStack() as stack:
            for _ in range(20):
                reader = socket.create_connection(split_address(cluster.address))
                stack.enter_context(reader).sendall(f"{head}\r\n\r\n".encode())
            time.sleep(10)

    yield follow


MISTAKES = {
    "An upload of 5,000 files, 16 times": many_files,
    "A hung --scratch": hung_scratch,
    "A job of 7.7 MiB, 3 times": huge_job,
    "A dry run of 5,000 jobs": many_jobs(dry_run=True),
    "An apply of 5,000 jobs": many_jobs(dry_run=False),
    "Listing 100,000 instances": large_job("ps large", "jobs", "ps", "endpoints large"),
    "Stopping 100,000 instances": large_job("stop large"),
    "20 stalled followers of 20 instances": stalled_followers,
}


def peak_mib(process: psutil.Popen) -> int:
    with open(f"/proc/{process.pid}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) // 1024


def measure(
    muster: str, set_up: Callable[[Shared], contextlib.AbstractContextManager[Mistake]]
) -> str:
    with contextlib.closing(Shared(muster)) as cluster:
        idle_s = median(cluster.small_job_s() for _ in range(7))
        with set_up(cluster) as mistake, ThreadPoolExecutor(1) as thread:
            making, times = thread.submit(timed, mistake), []
            while not making.done():
                times.append(cluster.small_job_s())
            took_s = making.result()
            attempts = cluster.json("ps", "--all", "solo")
        ended = sum(one["state"] != "running" for one in attempts)
        ratios = f"{median(times) / idle_s:.1f} | {max(times) / idle_s:.1f}"
        memory = f"{peak_mib(cluster.server):,} and {peak_mib(cluster.agent):,}"
        return f"{took_s:.1f} | {idle_s:.2f} | {ratios} | {ended} | {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--muster", default=MUSTER)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    print("| | Took, s | Idle, s | Median | Slowest | Leases ended | Server and agent, MiB |")
    for name, set_up in MISTAKES.items():
        if options.only in name:
            print(f"| {name} | {measure(options.muster, set_up)} |")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
