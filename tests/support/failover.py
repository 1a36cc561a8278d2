"""Two servers on one PostgreSQL and a real agent, each in a home of its own."""

import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress

from muster.client.admin import AdminClient
from muster.errors import Unavailable
from muster.home import Endpoint, split_address
from tests.support.cluster import Cluster, eventually

FAULTS = ("kill the leader", "freeze the leader", "restart PostgreSQL")


class Pair(ExitStack):
    def __init__(self, postgres):
        super().__init__()
        self.postgres, self.url, self.processes = postgres, postgres.new_database(), {}

    def __enter__(self):
        with ExitStack() as stack:
            self.node, *self.servers = (stack.enter_context(closing(Cluster())) for _ in range(3))
            stack.callback(self._end)
            for server in self.servers:
                self.start(server)
            self.addresses = ",".join(server.address for server in self.servers)
            self.token = self.servers[1].token("admin")
            self.node.env |= {"MUSTER_ADDRESS": self.addresses, "MUSTER_TOKEN": self.token}
            log = self.node.work / "agent.log"
            self.node.start("agent", "--name", "node", "--log-file", log)
            self.client = self.new_client()
            eventually(self.is_whole)
            self.push(stack.pop_all())
        return self

    def new_client(self):
        found = [Endpoint(*split_address(one.address), self.token) for one in self.servers]
        return AdminClient(lambda: found)

    def start(self, server):
        flags = ("--store", self.url, "--log-file", server.work / "server.log")
        process = self.processes[server] = server.start("server", *flags)
        eventually(lambda: process.poll() is not None or server.is_listening())
        assert process.poll() is None, process.stderr.read()

    def role_of(self, server):
        with suppress(OSError):
            return server.api("GET", "/v1/health")[1].get("role")

    @property
    def leader(self):
        return eventually(lambda: [s for s in self.servers if self.role_of(s) == "leader"])[0]

    def other(self, server):
        return self.servers[server is self.servers[0]]

    def is_whole(self):
        with suppress(Unavailable):
            connected = [node.connected for page in self.client.nodes() for node in page]
            return (
                connected
                and sorted(map(str, map(self.role_of, self.servers)))
                == [
                    "leader",
                    "standby",
                ]
                and all(connected)
            )

    def strike(self, fault):
        """Returns how many seconds passed until a write was taken again. Then all is mended."""
        leader = self.leader
        process, began = self.processes[leader], time.monotonic()
        if fault == "restart PostgreSQL":
            self.postgres.stop()
            self.postgres.start()
        else:
            process.send_signal(signal.SIGKILL if fault == "kill the leader" else signal.SIGSTOP)

        def takes_writes():
            with suppress(Unavailable):
                return self.new_client().submit(self._probe())

        eventually(takes_writes)
        took_s = time.monotonic() - began
        if fault == "kill the leader":
            process.wait()
            self.start(leader)
        process.send_signal(signal.SIGCONT)
        eventually(self.is_whole)
        return took_s

    def weather(self, faults):
        """Strikes under a stream of submissions. Returns the times, by fault, and what ran."""
        over, acknowledged, times = threading.Event(), [], {fault: [] for fault in faults}
        runs = self.node.work / "runs"

        def submit():
            client = self.new_client()
            while not over.wait(0.03):
                job = self._probe() | {"command": f"echo $MUSTER_JOB >> {runs}"}
                with suppress(Unavailable):
                    acknowledged.append(client.submit(job).name)

        stream = threading.Thread(target=submit)
        stream.start()
        try:
            for fault in faults:
                enough = len(acknowledged) + 5
                eventually(lambda enough=enough: len(acknowledged) >= enough)
                times[fault].append(self.strike(fault))
        finally:
            over.set()
            stream.join()
        eventually(lambda: all(job.finished_at for job in self.jobs()))
        ran, recorded = Counter(runs.read_text().split()), Counter(j.name for j in self.jobs())
        assert {job.state for job in self.jobs()} == {"succeeded"}
        assert set(acknowledged) <= ran.keys() <= recorded.keys(), "a job was lost"
        assert {*ran.values(), *recorded.values()} == {1}, "a job ran or was recorded twice"
        return times, len(acknowledged)

    def jobs(self):
        return [job for page in self.client.job_pages(superseded=True) for job in page]

    def _probe(self):
        return {"name": f"job-{time.monotonic_ns()}", "command": "true", "resources": {"cpu": 0.01}}

    def _end(self):
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
        with suppress(Unavailable, AttributeError):
            for job in self.jobs():
                if not job.finished_at:
                    self.client.calls.poll(self.client.stop(job.id, wait=False).id, "finished", 10)
        for process in self.processes.values():
            process.terminate()
            process.wait()
