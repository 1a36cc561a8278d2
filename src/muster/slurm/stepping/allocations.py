"""An allocation: a job as its steps see it. `srun` and `salloc` can also hold one of their own."""

import asyncio
import contextlib
import os
import re
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass

from muster.client.admin import AdminClient
from muster.client.streams import Streams
from muster.errors import BadInput, MusterError, NotFound, Refused
from muster.model.api.jobs import INSTANCES, InstancesQuery, InstanceView, JobView
from muster.model.api.logs import LogQuery, Output, Progress
from muster.model.wire.streams import Attach
from muster.slurm import hostlists
from muster.slurm.messages import say
from muster.slurm.submitting.job import Job
from muster.slurm.submitting.prologue import ALLOCATION
from muster.stream_end import StreamEnd

# It says where it landed, and ends with the code that it is sent, or when its holder has gone.
_HOLDER = 'echo "$SLURM_JOB_NODELIST"; read code; exit "${code:-1}"'
_UNATTENDED = 'echo "$SLURM_JOB_NODELIST"; exec sleep 2147483647'
_RETRY_S = 0.2


@dataclass
class Allocation:
    job_id: str  # Muster's.
    first_index: int  # Of the instance on its first node.
    holder_pid: int  # Of the process on this machine that lasts as long as it does, or else zero.
    variables: Mapping[str, str]  # Slurm's, which say all the rest.

    @property
    def nodes(self) -> list[str]:
        return hostlists.expand(self.variables["SLURM_JOB_NODELIST"])

    def number(self, name: str) -> int:
        """The value of `SLURM_NAME`, or zero."""
        text = self.variables.get(f"SLURM_{name}", "").rpartition(":")[2]
        return int(text) if text.isdecimal() else 0

    def first_instance(self, client: AdminClient) -> InstanceView | None:
        """As the server has it now, or None unless it is starting or running."""
        query = InstancesQuery(job=self.job_id, state="starting,running")
        views = (view for page in client.pages(INSTANCES, query) for view in page)
        return next((view for view in views if view.index == self.first_index), None)

    def refusal(self, cause: str) -> BadInput:
        return BadInput(f"Unable to create step for job {self.variables['SLURM_JOB_ID']}: {cause}")


def find(client: AdminClient, slurm_id: str) -> Allocation:
    """The one that this process is in takes no server."""
    words = os.environ.get(ALLOCATION, "").split()
    if slurm_id == os.environ.get("SLURM_JOB_ID") and words and "SLURM_JOB_NODELIST" in os.environ:
        return Allocation(words[0], int(words[1]), int(words[2]), os.environ)
    with contextlib.suppress(NotFound):
        if allocation := _from_outside(client, slurm_id):
            return allocation
    raise Refused("not_running", f"job {slurm_id} is not running; check --jobid or SLURM_JOB_ID")


def _from_outside(client: AdminClient, slurm_id: str) -> Allocation | None:
    """An array's own id is also that of its first element."""
    from muster.slurm.queries import ids, jobs  # Only --jobid pays for loading these.

    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", slurm_id):
        raise BadInput(f"Invalid job id: {slurm_id[:80]}")
    if not (targets := jobs.find_targets(client, ids.parse_ids(slurm_id))):
        return None
    ((listed, spans),) = targets.values()
    job, position = client.show(listed.summary.id), spans[0][0] if spans else 0
    index = listed.indexes[position]
    running = [each for each in client.instances(job) if each.node and not each.finished_at]
    running = [each for each in running if each.index == index or not listed.is_array]
    if not running:
        return None
    nodelist = hostlists.compress(each.node for each in running if each.node)
    found = _allocation_of(job, job.spec.get("env", {}), nodelist, running[0].index, 0)
    if listed.is_array:
        own_id = listed.number + position * listed.summary.numbered
        values = {
            "JOB_ID": own_id,
            "JOBID": own_id,
            "ARRAY_JOB_ID": listed.number,
            "ARRAY_TASK_ID": index,
        }
        found.variables = {**found.variables, **{f"SLURM_{k}": str(v) for k, v in values.items()}}
    return found


class Holder:
    """Holds an allocation until `release`. If this process dies, the job is stopped."""

    def __init__(self, client: AdminClient, job: Job, command: str, *, is_attended: bool) -> None:
        self._client, self._code = client, Future[int]()
        self._document = job.document(command)
        self._document["command"] = _HOLDER if is_attended else _UNATTENDED
        self._document |= {"stdin": True, "reconnect_within": "10m"} if is_attended else {}
        self.job = job.submit(self._document)
        if is_attended:
            threading.Thread(target=asyncio.run, args=[self._attend()], daemon=True).start()

    def wait_for_start(self, *, is_quiet: bool) -> Allocation:
        has_waited = False
        with self._stopped_if_interrupted():
            for event in self._client.calls.log_events(self.job.id, LogQuery(follow=True, index=0)):
                if isinstance(event, Output) and event.stream == "stdout":
                    if has_waited:
                        say(f"job {self.job.number} has been allocated resources")
                    nodelist, env = event.data.decode().strip(), self._document["env"]
                    return _allocation_of(self.job, env, nodelist, 0, os.getpid())
                if isinstance(event, Progress):
                    self.job = event.job
                    is_waiting = self.job.state == "pending" and self.job.reason not in (
                        None,
                        "queued",
                    )
                    if is_waiting and not (has_waited or is_quiet):
                        has_waited = True
                        say(f"job {self.job.number} queued and waiting for resources")
        cause = self.job.message or self.job.state
        raise Refused("not_running", f"Job allocation {self.job.number} has been revoked: {cause}")

    def release(self, code: int) -> None:
        """The job ends with that code."""
        self._code.set_result(code)
        self._client.wait(self.job)

    def stop(self) -> None:
        with contextlib.suppress(MusterError):
            self._client.stop(self.job, wait=False)

    @contextlib.contextmanager
    def _stopped_if_interrupted(self) -> Iterator[None]:
        before = {
            n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGTERM, signal.SIGHUP)
        }
        try:
            yield
        except KeyboardInterrupt:
            self.stop()
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def _attend(self) -> None:
        async def send_code(end: StreamEnd) -> None:
            pieces = [b"%d\n" % await asyncio.shield(code), b""]

            async def next_piece() -> bytes:
                return pieces.pop(0)

            await end.send_all(next_piece)

        code, streams = asyncio.wrap_future(self._code), Streams(self._client.calls, self.job.id, 0)
        while True:  # Through outages, for as long as this process lives.
            with contextlib.suppress(MusterError):
                await streams.run(Attach(), send_code)
            await asyncio.sleep(_RETRY_S)


def _allocation_of(
    job: JobView, env: Mapping[str, str], nodelist: str, first_index: int, holder_pid: int
) -> Allocation:
    of_the_script = ("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS")
    variables = {
        **{
            k: v
            for k, v in env.items()
            if k.startswith(("SLURM_", "MUSTER_SLURM_")) and k not in of_the_script
        },
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), str(job.number)),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), nodelist),
        "SLURM_JOB_USER": job.owner,
        ALLOCATION: f"{job.id} {first_index} {holder_pid}",
    }
    return Allocation(job.id, first_index, holder_pid, variables)
