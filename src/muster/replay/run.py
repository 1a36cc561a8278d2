"""The shell that drives the control core through a trace. It stands in for agents and store."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random
from typing import Any

from msgspec.structs import replace

from muster.control import step
from muster.control.jobs import commands
from muster.control.load import load
from muster.control.nodes import joining, roll_call
from muster.control.state.cluster import Settings
from muster.control.users.access import Caller
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.documents.node import NodeDescription
from muster.errors import BadInput, Refused
from muster.model.node import Enforcement, Offer
from muster.model.quantities import Duration
from muster.model.records import Role, Token
from muster.model.spec import MAX_GANG, JobSpec
from muster.model.states import State
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Order, Result
from muster.replay.trace import LONGEST_S, Size, Skip, TraceJob

_SUCCEEDED = Observation(result=Result(State.SUCCEEDED, exit_code=0))
_NEVER = float("inf")


class _EmptyStore:
    """Nothing is read back in a replay, so nothing is kept."""

    def get(self, table: str, key: str, kind: type) -> Any:
        return None

    def require(self, table: str, key: str, kind: type) -> Any:
        return "replay"  # The cluster's id.

    def last_key(self, table: str, prefix: str) -> None:
        return None

    def scan(self, table: str, kind: type, start: str = "", end: str = "") -> Iterator[Any]:
        return iter(())


class Replay:
    def __init__(self, jobs: Sequence[TraceJob], nodes: Sequence[NodeDescription]) -> None:
        self.starts: dict[int, float] = {}  # By a job's place in `jobs`.
        self.refused: dict[int, Skip] = {}
        self._jobs = jobs
        self._arrivals = sorted(range(len(jobs)), key=lambda n: (jobs[n].submit_s, n), reverse=True)
        self._ends: list[tuple[float, int, str]] = []  # A heap, with connections and attempts.
        self._cluster = load(_EmptyStore(), Settings(10 * LONGEST_S), 0.0, Random(0), 0)
        self._most_cpus = max(node.resources.cpu for node in nodes) // 1000
        self._specs: dict[tuple[int, Size, bool], JobSpec | Skip] = {}
        connections = count()
        for node in nodes:
            enforcement = Enforcement("v2", True, True)
            offer = Offer(node.total, node.labels, enforcement, node.parsed_taints, node.hardware)
            for name in node.names:
                hello = protocol.Hello(name, f"{name:->40}", "0" * 16, None, offer, 0)
                joining.hello(self._cluster, next(connections), hello, Token("", "", Role.NODE), "")

    def run(self, on_progress: Callable[[int], object] = int, until_s: float = _NEVER) -> None:
        """`on_progress` is told how many more jobs have been submitted."""
        cluster, jobs, arrivals, ends = self._cluster, self._jobs, self._arrivals, self._ends
        while True:
            due = [
                jobs[arrivals[-1]].submit_s if arrivals else _NEVER,
                ends[0][0] if ends else _NEVER,
            ]
            if cluster.queue.unsearched:
                due.append(step.next_step_at(cluster))
            if min(due) >= until_s:
                return
            cluster.now = cluster.stepped_at = min(due)
            while ends and ends[0][0] <= cluster.now:
                self._report(*heapq.heappop(ends)[1:], _SUCCEEDED)
            while arrivals and jobs[arrivals[-1]].submit_s <= cluster.now:
                self._submit(arrivals.pop())
                on_progress(1)
            self._step()
            while cluster.queue.first():
                self._step()

    def _submit(self, number: int) -> None:
        job = self._jobs[number]
        if (kind := (job.instances, job.size, job.is_spread)) not in self._specs:
            self._specs[kind] = self._spec_for(job)
        if isinstance(spec := self._specs[kind], Skip):
            self.refused[number] = spec
            return
        limit = Duration(1000 * job.limit_s) if job.limit_s else None
        try:
            commands.submit(
                self._cluster, replace(spec, name=f"job-{number}", time=limit), Caller(job.user)
            )
        except Refused as refusal:
            raise BadInput(f"at job {job.id}: {refusal.message}") from None

    def _spec_for(self, job: TraceJob) -> JobSpec | Skip:
        if job.instances > MAX_GANG:
            return Skip.TOO_MANY
        cpus, memory_bytes, gpus = job.size
        memory = f"{-(-memory_bytes // 2**20)}Mi" if memory_bytes else None
        could_share = job.is_spread and job.instances > 1 and 2 * cpus <= self._most_cpus
        document = {
            "name": "job",
            "command": "true",
            "count": job.instances,
            "gang": job.instances > 1,
            "grace": "0s",
            "resources": {"cpu": cpus, "memory": memory, "gpu": gpus or None},
            "placement": {"apart_from": "self"} if could_share else {},
        }
        try:
            spec = read_job(document)
        except BadValue:  # It asks for more than any job may.
            return Skip.NEVER_FITS
        return Skip.NEVER_FITS if commands.never_fits(self._cluster, spec, Caller("")) else spec

    def _step(self) -> None:
        batch = step.finish_step(self._cluster)
        step.after_commit(self._cluster)
        for connection, message in batch.messages:
            if isinstance(message, protocol.Assign):
                for order in message.run:
                    self._start(connection, order)

    def _start(self, connection: int, order: Order) -> None:
        number, now = int(order.job.removeprefix("job-")), self._cluster.now
        self.starts[number] = now
        heapq.heappush(self._ends, (now + self._jobs[number].run_s, connection, order.attempt_id))
        self._report(connection, order.attempt_id, Observation(1, now))

    def _report(self, connection: int, attempt_id: str, seen: Observation) -> None:
        roll_call.report(self._cluster, connection, protocol.Report(0, {attempt_id: seen}))
