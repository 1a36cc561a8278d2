"""`squeue` on a long queue, and what fifty clients that poll it cost another user's small job.

.venv/bin/python -m benchmarks.slurm_queue [--jobs N] [--pollers N]

Each poller is a user of its own, who asks again as soon as it is answered. It leaves the answers
unparsed, so that the figures are of the server and not of clients that share its cores.
"""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from statistics import median

import psutil

from muster.client.admin import AdminClient
from muster.home import Endpoint, split_address
from muster.model.api.access import CREATE_TOKEN, TokenBody
from muster.model.api.jobs import APPLY, ApplyBody
from muster.slurm.submission import Submission
from tests.support.cluster import Cluster

MEASURED_S = 20


def client_of(cluster: Cluster, token: str) -> AdminClient:
    return AdminClient(lambda: [Endpoint(*split_address(cluster.address), token)])


def fill_queue(cluster: Cluster, tokens: list[str], jobs: int) -> None:
    """Each waits for room, since another job holds half of the only node."""
    cluster.muster("run", "-d", "--name", "hog", "--cpu", "2", "--", "sleep", "9999")
    cluster.when("hog", "running")
    asked = Submission(name="train", partition="main", is_batch=True, command="/home/a/train.sh")
    asked.input, asked.output, asked.error = "/dev/null", *["/home/a/slurm-%j.out"] * 2
    job = {"command": "true", "resources": {"cpu": 3}, "annotations": asked.as_annotations()}
    for token in tokens:
        theirs = tuple(job | {"name": f"job-{n}"} for n in range(jobs // len(tokens)))
        client_of(cluster, token).call(APPLY, ApplyBody(theirs))


def time_command(cluster: Cluster, *words: str) -> str:
    server, walls, cpus = psutil.Process(cluster.pid_of("server")), [], []
    for _ in range(7):
        began, used = time.monotonic(), sum(server.cpu_times()[:2]) + sum(os.times()[2:4])
        command = [cluster.work / "bin" / words[0], *words[1:]]
        done = subprocess.run(command, env=cluster.env, check=True, capture_output=True)
        walls.append(time.monotonic() - began)
        cpus.append(sum(server.cpu_times()[:2]) + sum(os.times()[2:4]) - used)
    lines = done.stdout.count(b"\n")
    return f"{median(walls):.2f} s, {median(cpus):.2f} s of CPU with the server's, {lines:,} lines"


def time_small_jobs(client: AdminClient) -> str:
    times, until = [], time.monotonic() + MEASURED_S
    while time.monotonic() < until:
        began = time.monotonic()
        job = client.submit({"command": "true", "resources": {"cpu": 0.1}, "priority": 1})
        assert client.wait(job).state == "succeeded"
        times.append(time.monotonic() - began)
    return f"median {median(times) * 1000:.0f} ms, worst {max(times) * 1000:.0f} ms"


def poll(address: str, tokens: list[str], query: str, pages) -> None:
    def forever(token: str) -> None:
        after = ""
        while True:
            with contextlib.closing(HTTPConnection(address)) as connection:
                path = f"/v1/summaries?after={after}{query}"
                connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
                cursor = connection.getresponse().read().rpartition(b'"next":')[2]
            after = cursor.decode().strip('"}').replace("null", "")
            with pages.get_lock():
                pages.value += 1

    for token in tokens:
        threading.Thread(target=forever, args=[token]).start()


@contextlib.contextmanager
def polled(cluster: Cluster, tokens: list[str], query: str) -> Iterator[None]:
    pages = multiprocessing.Value("i", 0)
    pollers = multiprocessing.Process(target=poll, args=[cluster.address, tokens, query, pages])
    pollers.start()
    try:
        while pages.value < len(tokens):
            assert pollers.is_alive()
            time.sleep(0.1)
        began, before = time.monotonic(), pages.value
        yield
        say(
            "  pages served meanwhile",
            f"{(pages.value - before) / (time.monotonic() - began):.0f}/s",
        )
    finally:
        pollers.kill()
        pollers.join()


def say(what: str, figure: str) -> None:
    print(f"{what:<48}{figure}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--pollers", type=int, default=50)
    options = parser.parse_args()
    with contextlib.closing(Cluster()) as cluster:
        cluster.start_server()
        cluster.start_agent("n1", "--cpu", "4")
        cluster.muster("slurm", "install", cluster.work / "bin")
        admin = client_of(cluster, (cluster.home / "token").read_text().strip())
        users = [TokenBody("user", user=f"user{n}") for n in range(options.pollers)]
        tokens = [admin.call(CREATE_TOKEN, user).token for user in users]
        fill_queue(cluster, tokens, options.jobs)
        for words in ("squeue", "squeue -u user0", "squeue -j 2", "scontrol show hostnames n[1-2]"):
            say(words, time_command(cluster, *words.split()))
        say("A small job, submitted to finished", time_small_jobs(admin))
        for whose, query in (("their own jobs", "&mine"), ("all jobs", "")):
            with polled(cluster, tokens, query):
                say(f"The same while {len(tokens)} poll for {whose}", time_small_jobs(admin))
        say("The same with nobody polling again", time_small_jobs(admin))
        say(f"Load average, on {os.cpu_count()} cores", f"{os.getloadavg()[0]:.1f}")
        cluster.muster("cordon", "n1")  # Or the queue would start.
        admin.stop("hog")
        cluster.kill("server")  # Quicker than stopping each job.


if __name__ == "__main__":
    main()
