"""One attempt on this node, from its start or adoption until none of its processes is left.

A new attempt is `start`ed: its sandbox is prepared, a gang's member waits for `go`, and a keeper is
spawned. From there a new and an adopted attempt are alike: `attach` opens the link to the keeper,
and `watch` turns its status file into observations. The last of them holds a result, or a
*refusal*, which proves that nothing ran.
"""

import asyncio
import contextlib
import errno
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from muster.agent import keeper
from muster.agent.hardware import shortages
from muster.agent.hardware.cgroups import Cgroup
from muster.agent.hardware.fence import Device
from muster.agent.hardware.gpu_meter import GpuMeter
from muster.agent.keeper.launch import Launch
from muster.agent.logs.directory import LogDirectory
from muster.agent.logs.files import read_tail
from muster.agent.run import containers, health, leftovers, samples
from muster.agent.run.cards import CardFence
from muster.agent.run.health import Problem
from muster.agent.run.keeper_index import KeeperIndex
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.agent.run.pinning import CpuPool, move_family
from muster.agent.run.results import result_of, start_failure
from muster.agent.run.sandbox import Sandbox, SandboxContext
from muster.agent.run.side_commands import SideCommands
from muster.agent.state import Accepted
from muster.daemon.running import INHERITED_OPEN_FILES
from muster.errors import MusterError
from muster.ledger.ledger import refusal
from muster.model.states import Reason, State
from muster.model.wire.attempts import Check, Observation, Result, Sample

T = TypeVar("T")
_EXAMINATION_S = 15.0
_HEALTHY_MARK = "healthy"  # So that an agent's restart does not make a service `starting` again.


@dataclass(frozen=True)
class NodeContext:
    """What all the attempts on a node share."""

    name: str
    boot_id: str
    sandbox_context: SandboxContext
    logs: LogDirectory
    keepers: KeeperIndex
    forker: Forker
    pool: CpuPool | None  # None where the hardware that is offered is not this machine's.
    observe: Callable[[str, Observation], None]
    lease_file: str
    processes: shortages.Processes
    memory_bytes: Callable[[], int]  # That it offers.
    fence: CardFence
    gpu_meter: GpuMeter
    examine: Callable[[float], Awaitable[None]]  # Looks for faults, and waits so long for that.


class RunningAttempt:
    def __init__(self, accepted: Accepted, node: NodeContext) -> None:
        self.accepted = accepted
        self.order = accepted.order
        self._node = node
        self._directory = node.logs.of_attempt(self.order.job_id, self.order.attempt_id)
        self._cgroup = Cgroup(
            accepted.cgroup_roots,
            self.order.attempt_id,
            self.order.grant,
            may_nest=bool(self.order.image),
        )
        self._sandbox = Sandbox(self.order, accepted.scratch_root, node.sandbox_context)
        self._preparing: asyncio.Task[Result | None] | None = None
        self._may_go = asyncio.Event()
        self._is_called_off = False
        self._has_cpuset = accepted.cgroup_roots.cpuset is not None
        self._confined_to = node.pool and node.pool.confinement(self.order.grant)
        self._link: KeeperLink | None = None
        self._seen = Observation()
        self.side_commands = SideCommands(node.forker, self._directory)

    @property
    def link(self) -> KeeperLink | None:
        """To its keeper, while that lives."""
        return self._link if self.may_write else None

    @property
    def is_running(self) -> bool:
        return self.may_write and self._seen.pid is not None

    @property
    def may_write(self) -> bool:
        return self._link is not None and self._link.alive

    @property
    def owner(self) -> str:
        """Whose its log is. A job that names no user counts by itself."""
        return self.order.user or self.order.job_id

    def start(self) -> None:
        if self._sandbox.needs_preparing:
            self._preparing = asyncio.create_task(self._prepare())
        elif refused := self._spawn():
            self._report(refused)

    def go(self) -> None:
        self._may_go.set()

    def attach(self) -> None:
        """Opens the link to its keeper, and reports the attempt's present state."""
        if self._seen.result is None and self._preparing is None:
            entry = self._node.keepers.enter(self.accepted, self._directory)
            self._link = KeeperLink(entry, self.accepted.keeper_requests)
            self._seen = Observation(healthy=os.path.exists(f"{self._directory}/{_HEALTHY_MARK}"))
            self._sync_status(self._link)

    async def watch(self) -> None:
        if self._preparing:
            if ending := await self._start_when_prepared(self._preparing):
                await self._sandbox.clear(ended_well=True)
                return await self._report_ending(ending)
            self.attach()
        if self._link is None:
            return None
        checking = None
        try:
            while (
                "ended_at" not in (status := await self._read_status(self._link))
                and self._link.alive
            ):
                if self.order.service and self._seen.pid and not checking:
                    checking = asyncio.create_task(self._watch_health())
                await self._link.news()
        finally:
            self._link.close()
            if checking:
                checking.cancel()
        if checking:
            await asyncio.wait([checking])
        await self.side_commands.end_all()
        ending = await _despite_shortage(partial(self._conclude, status))
        ended_well = int(status.get("exit_code", -1)) >= 0
        if (left := await self._sandbox.clear(ended_well=ended_well)) and ending.result:
            message = "; ".join(filter(None, [ending.result.message, left]))
            ending = replace(ending, result=replace(ending.result, message=message))
        return await self._report_ending(ending)

    async def _report_ending(self, ending: Observation) -> None:
        """A job that can resume is not blamed for a faulty node, so that must be known first."""
        if ending.result and ending.result.state is State.FAILED and not ending.refused:
            await self._node.examine(_EXAMINATION_S if self.order.requeue else 0)
        self._report(ending)

    def stop(self, cause: str = keeper.STOP) -> None:
        if self._preparing and not self._is_called_off:
            self._is_called_off = True
            self._preparing.cancel()
        if self._link:
            self._link.ask(cause)

    def set_time_limit(self, seconds: float) -> None:
        if self._link and keeper.SET_TIME_LIMIT in self.accepted.keeper_requests:
            self._link.ask(keeper.SET_TIME_LIMIT, repr(seconds))

    async def launch_inside(
        self, argv: Iterable[str], *, stdin: bool = False, term: str | None = None
    ) -> Launch:
        """Prepares a command for `side_commands`, in all that the attempt's own runs in."""
        await self._sandbox.look_up_account()  # An agent that has adopted it does not know yet.
        await self._sandbox.look_up_interface()
        if self._denied_cards() is not None:
            self._sandbox.node_env |= self._node.fence.variables_for(self.order)
        launch = self._launch(*self._sandbox.side_command(argv, stdin=stdin, term=term))
        if self.order.image:
            launch.cgroup_join_files = []  # It joins the container's, which is below.
        return launch

    def measure(self) -> Sample:
        """It reads files, so call it in a thread."""
        peak_bytes = self._link.read_status().get("peak_bytes", 0) if self._link else 0
        sample = samples.measure(self._cgroup, self._seen.pid or 0, int(peak_bytes))
        return replace(sample, gpu=self._node.gpu_meter.use_of(self.order.attempt_id))

    def cpu_used_s(self) -> float | None:
        return self._cgroup.cpu_used_s() if self.may_write else None

    def follow_pool(self) -> None:
        """Moves a job with a share off cores that have been granted, or back onto freed ones."""
        wanted = self._node.pool and self._node.pool.confinement(self.order.grant)
        if wanted and wanted != self._confined_to and self.may_write:
            if self._has_cpuset:
                with contextlib.suppress(OSError):  # It may have just ended.
                    self._cgroup.confine(*wanted)
            elif self._seen.pid:
                move_family(self._seen.pid, wanted.cpu_ids)
            else:
                return  # When its pid is known.
            self._confined_to = wanted

    async def more_output(self) -> None:
        if self._link:
            self._link.ask(keeper.TELL_OF_OUTPUT)
            await self._link.news()

    def forget(self) -> None:
        """Removes its cgroup and its files, all but the log."""
        self._cgroup.remove()
        self._node.keepers.remove(self.order.attempt_id)
        self._node.logs.retire(self._directory, self.owner)

    async def _prepare(self) -> Result | None:
        """Returns its failure, if a rehearsal has shown one."""
        shortages.check_files()
        await self._sandbox.prepare()
        if self.order.hosts and not self._port_refusal():
            if failure := await self._rehearse():
                return failure
            self._report(Observation(ready=True))
            await self._may_go.wait()
        return None

    async def _rehearse(self) -> Result | None:
        """Finds out what would keep a gang's member from starting, before any other has begun."""
        launch = self._launch(*self._sandbox.command(self._cgroup.version))
        step, _, number = (
            (await self.side_commands.rehearse(launch)).get("start_error", "").partition(" ")
        )
        if step in ("log_file", "workdir", "exec", "exec_of_file") and not shortages.in_words(
            int(number)
        ):
            return start_failure(self.order, step, int(number), self._node.name)
        return None

    async def _start_when_prepared(
        self, preparing: asyncio.Task[Result | None]
    ) -> Observation | None:
        """Spawns the keeper once the sandbox is ready. Returns the ending if nothing started."""
        await asyncio.wait([preparing])
        self._preparing = None
        error = None if preparing.cancelled() else preparing.exception()
        if self._is_called_off:
            return refusal(Reason.STOPPED, "stopped before it started")
        if isinstance(error, OSError):
            return _refusal_for(error, "prepare")
        # Whatever a job can cause must not end the agent.
        reason = Reason(error.reason) if isinstance(error, MusterError) else Reason.NODE_ERROR
        if failure := Result(State.FAILED, reason, str(error)) if error else preparing.result():
            return Observation(result=replace(failure, finished_at=time.time(), output_bytes=0))
        if self.order.hosts and not self._may_go.is_set():
            return refusal(Reason.PORT_IN_USE, "another program holds one of its ports")
        return self._spawn()

    def _denied_cards(self) -> set[Device] | None:
        return self._node.fence.denied_to(self.order) if self.accepted.is_fenced else None

    def _port_refusal(self) -> Observation | None:
        if taken := [port for port in self.order.grant.ports.values() if _is_taken(port)]:
            return refusal(Reason.PORT_IN_USE, f"another program holds port {taken[0]}")
        return None

    def _spawn(self) -> Observation | None:
        """Makes the cgroup and asks for a keeper. Returns a refusal if it cannot."""
        if refused := self._port_refusal():
            return refused
        try:
            shortages.check_files()
            self._cgroup.create(self.order.grant, self._node.processes.of_attempt)
            if (denied := self._denied_cards()) is not None:
                self._cgroup.deny(denied)
                self._sandbox.node_env |= self._node.fence.variables_for(self.order)
            self._confined_to = self._node.pool and self._node.pool.confinement(self.order.grant)
            if self._confined_to:
                self._cgroup.confine(*self._confined_to)
            self._node.forker.spawn(self._launch(*self._sandbox.command(self._cgroup.version)))
        except OSError as error:
            return _refusal_for(error, "start")
        return None

    async def _read_status(self, link: KeeperLink) -> dict[str, str]:
        async def read() -> dict[str, str]:
            return self._sync_status(link)

        return await _despite_shortage(read)

    def _sync_status(self, link: KeeperLink) -> dict[str, str]:
        """Reads the keeper's status file, reports what it shows, and returns it."""
        status = link.read_status()
        if "pid" in status:
            pid, started_at = int(status["pid"]), float(status["started_at"])
            self._seen = replace(self._seen, pid=pid, started_at=started_at)
            self.follow_pool()
        if "time_limit_s" in status:
            self._seen = replace(self._seen, time_limit_s=float(status["time_limit_s"]))
        if link.alive and "ended_at" not in status and (self._seen.pid or not self.order.hosts):
            self._report(replace(self._seen, stopping="stopped_by" in status))
        return status

    async def _conclude(self, status: dict[str, str]) -> Observation:
        same_boot = self.accepted.boot_id == self._node.boot_id
        had_processes = same_boot and await leftovers.empty_cgroup(self._cgroup)
        step, _, number = status.get("start_error", "").partition(" ")
        if step == "lease":
            return refusal(Reason.LEASE_ENDED, "its lease had ended before it could start")
        # Its own limit may be too small to start in, and trying again would not help that.
        if (
            number
            and (words := shortages.in_words(int(number)))
            and (step == "fork" or int(number) != errno.ENOMEM)
        ):
            return refusal(Reason.NODE_ERROR, f"cannot start work: {words}")
        if step == "fork":
            return refusal(Reason.NODE_ERROR, f"cannot start work: {os.strerror(int(number))}")
        if step == "volume" and int(number) != errno.EACCES:
            message = "the directory of one of its volumes is missing"
            return refusal(Reason.VOLUME_NOT_READY, message)
        if "ended_at" in status:
            use = self._cgroup.use()
            result = result_of(
                self.order,
                status,
                replace(use, oom_kills=max(use.oom_kills - self.side_commands.killed, 0)),
                node=self._node.name,
                seen=self._seen,
                read_tail=partial(read_tail, self._directory),
            )
        elif not same_boot:
            message = f"{self._node.name} was restarted while this ran"
            result = Result(State.LOST, Reason.NODE_REBOOTED, message, finished_at=time.time())
        elif not (status or self._seen.pid or had_processes):
            return refusal(Reason.NODE_ERROR, "no process was started; check the node's free disk")
        else:
            await leftovers.end_strays(self.order.attempt_id, status)
            fate = "process was killed" if status else "could not be reached"
            message = f"its keeper {fate}, so it was ended and its result is unknown"
            result = Result(State.LOST, Reason.VANISHED, message, finished_at=time.time())
        return Observation(self._seen.pid, self._seen.started_at, result=result)

    def _launch(self, argv: Iterable[str], env: dict[str, str]) -> Launch:
        sandbox, account, lease_file = self._sandbox, self._sandbox.account, self._node.lease_file
        workdir = sandbox.workdir or ("/" if self.order.image else sandbox.default_env["HOME"])
        grant, confined, lease = self.order.grant, self._confined_to, self.order.lease
        input, warning = self.order.input, self.order.warning
        # Linux remembers an affinity, and would keep a share off the cores that come back to it.
        set_affinity = confined and (grant.cpu_ids or not self._has_cpuset)
        return Launch(
            directory=self._directory,
            argv=[word.encode() for word in argv],
            env={name.encode(): value.encode() for name, value in env.items()},
            workdir=workdir.encode(),
            volumes=[path.encode() for path in sandbox.volumes],
            cgroup_join_files=self._cgroup.join_files,
            cgroup_kill_file=self._cgroup.kill_file,
            grace_s=self.order.grace_s,
            time_limit_s=self.order.time_limit_s,
            log_cap_bytes=self._node.logs.limits.attempt_bytes,
            open_files=INHERITED_OPEN_FILES,
            cpu_ids=confined.cpu_ids if confined and set_affinity else (),
            numa_nodes=grant.numa_nodes if confined else (),
            lease=(lease_file, lease.confirmed_ms, lease.seconds, lease.grace_s) if lease else None,
            identity=account and (account.uid, account.gid, account.groups),
            helpers=containers.HELPERS if self.order.image else (),
            memory_stat_file=self._cgroup.memory_stat_file,
            oom_score=shortages.oom_score(grant.memory_bytes, self._node.memory_bytes()),
            users_processes=account and self._node.processes.of_user,
            free_disk_bytes=self._node.logs.free_bytes // 2,
            umask=self.order.umask,
            log_file=self.order.log_file.encode() if self.order.log_file else None,
            input=(input.tty, input.reconnect_s) if input else None,
            warning=warning and (int(signal.Signals[f"SIG{warning[0]}"]), warning[1]),
            has_secrets=bool(self.order.secrets or self.order.token),
        )

    async def _watch_health(self) -> None:
        check = self.order.check
        if check is None:
            await asyncio.sleep(health.SETTLE_S)
            return self._report_health(True, Problem())

        async def probe() -> Problem:
            if shortages.shortage_of_files():
                return self._no_verdict()
            return await (self._probe_command if check.argv else health.probe_port)(check)

        await health.watch(check, probe, self._report_health, healthy=self._seen.healthy)
        self.stop(keeper.STOP_UNHEALTHY)

    def _report_health(self, healthy: bool, problem: Problem) -> None:
        if healthy and not self._seen.healthy:
            with contextlib.suppress(OSError):
                Path(self._directory, _HEALTHY_MARK).touch(0o600)
        if not self._seen.stopping:
            seen = replace(self._seen, healthy=healthy)
            self._report(replace(seen, check_message=problem.message, check_quote=problem.quote))

    async def _probe_command(self, check: Check) -> Problem:
        try:
            launch = await self.launch_inside(check.argv)
        except MusterError as error:
            return Problem(error.message)
        except OSError:
            return self._no_verdict()
        return await self.side_commands.check(launch, check) or self._no_verdict()

    def _no_verdict(self) -> Problem:
        """The node's trouble, such as a full disk, is no reason to kill a healthy service."""
        return Problem("" if self._seen.healthy else "its node could not make the check")

    def _report(self, seen: Observation) -> None:
        meter, attempt_id = self._node.gpu_meter, self.order.attempt_id
        if seen.result:
            seen = replace(seen, result=replace(seen.result, gpu=meter.use_of(attempt_id)))
            meter.forget(attempt_id)
        else:
            meter.watch(attempt_id, self.order.grant.gpus, seen.pid)
        self._seen = seen
        self._node.observe(self.order.attempt_id, seen)


def _refusal_for(error: OSError, verb: str) -> Observation:
    words = error.errno != errno.ENOSPC and shortages.in_words(error.errno)  # That names a path.
    return refusal(Reason.NODE_ERROR, f"cannot {verb} work: {words or error}")


async def _despite_shortage(work: Callable[[], Awaitable[T]]) -> T:
    """Waits out a shortage of files or threads, which must not cost an attempt its result."""
    while True:
        try:
            return await work()
        except OSError as error:
            if not shortages.in_words(error.errno):
                raise
        await asyncio.sleep(0.2)


def _is_taken(port: int) -> bool:
    """Whether anything holds the port, for TCP or UDP. Closing connections do not count."""
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            try:
                with socket.socket(family, kind) as probe:
                    is_tcp = kind == socket.SOCK_STREAM
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_tcp)
                    probe.bind(("", port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
    return False
