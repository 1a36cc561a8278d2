"""A service on every node of a simulated fleet: starting it, updating it, and waiting for room.

.venv/bin/python -m benchmarks.every_node [--agents N]
"""

import argparse
import contextlib
import threading
from collections.abc import Iterator
from statistics import median

from benchmarks.fleet import THREADS
from benchmarks.orchestrators import wait_until
from benchmarks.scale import Fleet, Server, say, store_of, submit_small, timed, unreachable_nodes
from muster.client.admin import AdminClient
from muster.model.api.jobs import APPLY, ApplyBody

EXPORTER = {"name": "exporter", "kind": "service", "every_node": True, "command": "export"}
EXPORTER |= {"ports": {"metrics": 9100}, "update": {"parallel": 250, "linger": "0s"}}


@contextlib.contextmanager
def beside_small_jobs(server: Server, what: str) -> Iterator[None]:
    """Says how long they took meanwhile, from submission to their end."""
    client, over, times = AdminClient(lambda: [server.endpoint]), threading.Event(), []

    def run(name: str) -> None:
        submit_small(client, name)
        assert client.calls.poll(name, "finished", 60).state == "succeeded"

    def run_all() -> None:
        while not over.wait(0.1):
            times.append(timed(lambda: run(f"{what}-{len(times)}")))

    (thread := threading.Thread(target=run_all)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    figures = f"{median(times) * 1000:.0f} and {max(times) * 1000:.0f} ms"
    say(f"A small job ({what}), median and slowest", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--agents", type=int, default=5000)
    agents = parser.parse_args().agents
    with (
        store_of("sqlite") as (directory, url),
        contextlib.closing(Server(directory / "home", url)) as server,
        contextlib.closing(Fleet(server, agents)),
    ):
        client = server.client

        def apply_and_wait(job: dict[str, object]) -> None:
            client.call(APPLY, ApplyBody([job]))
            wait_until(lambda: client.job("exporter").ready, 600, poll_s=0.5)
            assert client.job("exporter").healthy == agents

        with beside_small_jobs(server, "idle"):
            threading.Event().wait(5)
        for what, job in (("start", EXPORTER), ("update", EXPORTER | {"env": {"A": "2"}})):
            with beside_small_jobs(server, what):
                took_s = timed(lambda job=job: apply_and_wait(job))
            say(f"The {what}, until all are healthy", f"{took_s:.1f} s")
        client.call(
            APPLY,
            ApplyBody([EXPORTER | {"name": "large", "ports": [], "resources": {"cpu": THREADS}}]),
        )
        with beside_small_jobs(server, "no-room"):
            threading.Event().wait(5)
        assert client.job("large").pending == agents
        say("Nodes ever unreachable", str(unreachable_nodes(client)))


if __name__ == "__main__":
    main()
