"""Simulated agents: the real ledger and the real connection, with make-believe processes and disks.

.venv/bin/python -m benchmarks.fleet --join HOST:PORT --agents 5000    # with MUSTER_TOKEN set

Each offers 64 threads. A process starts at once, and runs until it is stopped, or for as many
seconds as its variable SECONDS says. Each line on standard input is answered with counts, as JSON.
"""

import argparse
import asyncio
import gc
import json
import os
import secrets
import sys
import time
from collections import Counter

from msgspec.structs import replace

from muster.agent.connection import Joining, Uplink
from muster.agent.keeper.lease import clock_ms
from muster.daemon.running import first_to_end, run_daemon, set_up_logging
from muster.home import Home, split_addresses
from muster.ledger.ledger import Ledger
from muster.model.hardware import Core, Gpu, Hardware, NumaNode
from muster.model.node import Enforcement, Offer
from muster.model.states import Reason, State
from muster.model.wire import protocol, providers
from muster.model.wire.attempts import Observation, Order, Result, Sample

THREADS = 64
_HOST = providers.State(
    version="1",
    resources=(providers.Resource("cpu", THREADS * 1000), providers.Resource("memory", 2**38)),
    hardware=Hardware(
        numa_nodes=tuple(NumaNode(zone, 2**37, ((0, 10), (1, 21))) for zone in (0, 1)),
        cores=tuple(Core((core, core + 32), core // 16, core // 8 * 8) for core in range(32)),
    ),
)


class MemoryState:
    """In place of `AgentState`."""

    addresses = ()
    cluster_id = authority = None

    def __init__(self) -> None:
        self.credential = f"muster_node_{secrets.token_hex(24)}"

    async def join(self, cluster_id, authority, addresses, mark) -> None:
        self.cluster_id, self.authority = cluster_id, authority


class SimulatedAgent:
    def __init__(self, number: int, joining: Joining, counts: Counter[str], gpus: int) -> None:
        self._counts = counts
        self._work_due = asyncio.Event()
        self._confirmed_ms = 0  # If it holds a lease.
        self._running: dict[str, Observation] = {}
        labels = {"zone": f"z{number % 5}", "rack": f"r{number // 40}"}
        self._ledger = ledger = Ledger(Offer({}, labels, Enforcement("v2", True, True)))
        host = ledger.providers.declare("host", built_in=True)
        ledger.providers.subscribe(host, providers.Subscribe(providers.PROTOCOL, "host"))
        cards = tuple(
            Gpu(n, f"GPU-{number}-{n}", "H100", numa_node=2 * n // gpus) for n in range(gpus)
        )
        ledger.providers.update(host, replace(_HOST, hardware=replace(_HOST.hardware, gpus=cards)))
        ledger.set_idle({})
        facts = (joining, MemoryState(), ledger, self._work_due, lambda socket: socket.close())
        self.uplink = Uplink(f"node-{number:05}", *facts, self._in_use, lambda: self._samples)

    async def _samples(self) -> dict[str, Sample]:
        return {}

    async def work(self) -> None:
        while await self._work_due.wait():
            self._work_due.clear()
            effects, socket = self._ledger.take_effects(clock_ms()), self.uplink.socket
            if effects.confirmed_ms and self._confirmed_ms:
                waited_ms = clock_ms() - self._confirmed_ms
                self._counts["lease_ms"] = max(self._counts["lease_ms"], waited_ms)
                self._confirmed_ms = effects.confirmed_ms
            for order in effects.start:
                self._start(order)
            for attempt_id in effects.stop:
                self._end(attempt_id, Result(State.STOPPED, Reason.STOPPED, "", 143, time.time()))
            for report in effects.reports if socket else ():
                try:
                    await socket.send_bytes(protocol.encode(report))
                except ConnectionError:
                    break

    def _in_use(self) -> tuple[int, int]:
        return 1000 * len(self._running), 500 * len(self._running)

    def _start(self, order: Order) -> None:
        self._counts["started"] += 1
        if order.lease:
            self._confirmed_ms = order.lease.confirmed_ms
        seen = Observation(1000 + self._counts["started"], time.time(), healthy=order.service)
        self._running[order.attempt_id] = seen
        self._see(order.attempt_id, seen)
        if seconds := order.env.get("SECONDS"):
            result = Result(State.SUCCEEDED, None, "", 0, time.time() + float(seconds), 0, 0)
            asyncio.get_running_loop().call_later(
                float(seconds), self._end, order.attempt_id, result
            )

    def _end(self, attempt_id: str, result: Result) -> None:
        if seen := self._running.pop(attempt_id, None):
            self._counts["ended"] += 1
            self._see(attempt_id, Observation(seen.pid, seen.started_at, result=result))

    def _see(self, attempt_id: str, seen: Observation) -> None:
        self._ledger.observe(attempt_id, seen)
        self._work_due.set()


async def run(addresses: str, how_many: int, gpus: int) -> None:
    home, counts = Home(), Counter(started=0, ended=0, lag_ms=0, lease_ms=0)
    joining = Joining(home, tuple(split_addresses(addresses)), os.environ["MUSTER_TOKEN"], None)
    agents = [SimulatedAgent(number, joining, counts, gpus) for number in range(how_many)]

    async def live(number: int, agent: SimulatedAgent) -> None:
        await asyncio.sleep(number / 500)  # Machines do not join all at once.
        await first_to_end(agent.uplink.run(), agent.work())

    async def watch_own_lag() -> None:
        """A fleet that is itself starved would look like a server that is."""
        while True:
            began = time.monotonic()
            await asyncio.sleep(0.1)
            counts["lag_ms"] = max(counts["lag_ms"], round((time.monotonic() - began - 0.1) * 1000))

    async def answer() -> None:
        while await asyncio.to_thread(sys.stdin.readline):
            connected = sum(agent.uplink.socket is not None for agent in agents)
            print(json.dumps({**counts, "connected": connected}), flush=True)

    # Real agents have a heap each. Collecting this one would stall them all together.
    gc.set_threshold(10_000, 10, 10**6)
    lives = (live(number, agent) for number, agent in enumerate(agents))
    await first_to_end(answer(), watch_own_lag(), *lives)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--join", required=True)
    parser.add_argument("--agents", type=int, default=5000)
    parser.add_argument("--gpus", type=int, default=0, help="On each.")
    options = parser.parse_args()
    set_up_logging(None, "error")
    run_daemon(lambda: run(options.join, options.agents, options.gpus))
