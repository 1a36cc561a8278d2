"""Whether the daemons level off: many short jobs, a crash loop, and followers that come and go.

sudo .venv/bin/python -m benchmarks.soak [--jobs 10000]

Each job is ten real tasks that print a line. Finished jobs are kept for 20 seconds.
"""

import argparse
import contextlib
import itertools
import json
import os
import sqlite3
import threading
import time
from collections import deque
from pathlib import Path

import psutil

from muster.client.admin import AdminClient
from muster.home import Endpoint, split_address
from tests.support.cluster import Cluster

TASKS_A_JOB = 10
JOBS_AT_ONCE = 10


def mib_of_files(directory: Path, pattern: str) -> str:
    return f"{sum(path.stat().st_size for path in directory.glob(pattern)) / 2**20:.1f}"


def figures(cluster: Cluster, server: psutil.Process, agent: psutil.Process) -> dict[str, object]:
    state = cluster.home / "agents" / "node"
    with contextlib.closing(sqlite3.connect(f"file:{state}/state.db?mode=ro", uri=True)) as db:
        (body,) = db.execute("SELECT body FROM records WHERE key = 'node_id'").fetchone()
    cgroups = [
        directory
        for directory, _, _ in os.walk("/sys/fs/cgroup")
        if Path(directory).parent.name == f"muster-{json.loads(body)}"
    ]
    return {
        "Server's RSS, MiB": server.memory_info().rss // 2**20,
        "Agent's RSS, MiB": agent.memory_info().rss // 2**20,
        "Server's open files": server.num_fds(),
        "Agent's open files": agent.num_fds(),
        "Attempts' cgroups": len(cgroups),
        "Server's store with its log, MiB": mib_of_files(cluster.home / "server", "store.db")
        + " + "
        + mib_of_files(cluster.home / "server", "store.db-wal"),
        "Agent's store with its log, MiB": mib_of_files(state, "state.db*"),
        "Jobs with logs on the node": len(os.listdir(state / "attempts")),
    }


def follow_now_and_then(cluster: Cluster, latest: deque[str], over: threading.Event) -> None:
    """Followers of the crash loop and of a recent job, each killed after a second."""
    while not over.is_set():
        followers = [cluster.start("logs", "-f", job) for job in ("crashing", *latest)[:2]]
        over.wait(1)
        for follower in followers:
            follower.kill()
            follower.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=10_000)
    total = parser.parse_args().jobs
    with contextlib.closing(Cluster()) as cluster:
        server = psutil.Process(cluster.start_server("--keep-finished", "20s").pid)
        agent = psutil.Process(cluster.start_agent("node", "--cpu", "17").pid)
        token = (cluster.home / "token").read_text().strip()
        client = AdminClient(lambda: [Endpoint(*split_address(cluster.address), token)])
        crashing = {"name": "crashing", "kind": "service", "command": "echo dying; exit 1"}
        cluster.apply(crashing | {"count": 10})
        live, over, columns = deque[str](), threading.Event(), []
        following = threading.Thread(target=follow_now_and_then, args=(cluster, live, over))
        following.start()
        began, numbers = time.monotonic(), itertools.count()
        try:
            for tenth in range(1, 11):
                for number in itertools.islice(numbers, total // 10):
                    job = {"name": f"job-{number}", "command": ["echo", "hi"], "count": TASKS_A_JOB}
                    live.append(client.submit(job).id)
                    while len(live) > JOBS_AT_ONCE * (number + 1 < tenth * (total // 10)):
                        assert client.calls.poll(live.popleft(), "finished", 60).exit_code == 0
                if tenth in (1, 5, 10):
                    columns.append(figures(cluster, server, agent))
        finally:
            over.set()
            following.join()
        print(f"{total * TASKS_A_JOB:,} tasks in {time.monotonic() - began:.0f} s")
    print("| | At a tenth | At half | At the end |")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(str(column[name]) for column in columns)} |")


if __name__ == "__main__":
    main()
