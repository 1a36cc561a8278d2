"""One attempt on this node, from its start or adoption until none of its processes is left."""

import asyncio
import contextlib
import errno
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from muster.agent import keeper
from muster.agent.hardware.cgroups import Cgroup
from muster.agent.keeper.launch import Launch
from muster.agent.logs.files import LogDirectory, read_tail
from muster.agent.run import containers, health, leftovers
from muster.agent.run.health import Problem
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.agent.run.pinning import CpuPool, move_family
from muster.agent.run.results import result_of
from muster.agent.run.sandbox import Sandbox, Surroundings
from muster.agent.state import Accepted
from muster.daemon.running import INHERITED_OPEN_FILES
from muster.errors import MusterError
from muster.ledger.ledger import refusal
from muster.model.states import Reason, State
from muster.model.wire.attempts import Check, Observation, Result
from muster.model.wording import last_line

_HEALTHY_MARK = "healthy"  # So that an agent's restart does not make a service `starting` again.
_CHECK_LOG_CAP_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Host:
    """What all the attempts on a node share."""

    name: str
    boot_id: str
    surroundings: Surroundings
    logs: LogDirectory
    forker: Forker
    pool: CpuPool | None  # None where the hardware that is offered is not this machine's.
    observe: Callable[[str, Observation], None]
    lease_file: str


class RunningAttempt:
    def __init__(self, accepted: Accepted, host: Host) -> None:
        self.accepted = accepted
        self.order = accepted.order
        self._host = host
        self._directory = host.logs.of_attempt(self.order.job_id, self.order.attempt_id)
        self._cgroup = Cgroup(
            accepted.cgroup_roots,
            self.order.attempt_id,
            self.order.grant,
            may_nest=bool(self.order.image),
        )
        self._sandbox = Sandbox(self.order, accepted.scratch_root, host.surroundings)
        self._preparing: asyncio.Task[None] | None = None
        self._may_go = asyncio.Event()
        self._is_called_off = False
        self._has_cpuset = accepted.cgroup_roots.cpuset is not None
        self._confined_to = host.pool and host.pool.confinement(self.order.grant)
        self._link: KeeperLink | None = None
        self._seen = Observation()

    @property
    def may_write(self) -> bool:
        return self._link is not None and self._link.alive

    def start(self) -> None:
        if self._sandbox.needs_preparing:
            self._preparing = asyncio.create_task(self._prepare())
        elif refused := self._spawn():
            self._update(refused)

    def go(self) -> None:
        self._may_go.set()

    def attach(self) -> None:
        """Reports the attempt's present state before it returns."""
        if self._seen.result is None and self._preparing is None:
            self._link = KeeperLink(self._directory, self.accepted.keeper_requests)
            self._seen = Observation(healthy=os.path.exists(f"{self._directory}/{_HEALTHY_MARK}"))
            self._look(self._link)

    async def watch(self) -> None:
        if self._preparing:
            if ending := await self._start_when_prepared(self._preparing):
                await self._sandbox.clear(ended_well=True)
                return self._update(ending)
            self.attach()
        if self._link is None:
            return None
        checking = None
        try:
            while "ended_at" not in (facts := self._look(self._link)) and self._link.alive:
                if self.order.service and self._seen.pid and not checking:
                    checking = asyncio.create_task(self._watch_health())
                await self._link.news()
        finally:
            self._link.close()
            if checking:
                checking.cancel()
        if checking:
            await asyncio.wait([checking])
        ending = await self._conclude(facts)
        ended_well = int(facts.get("exit_code", -1)) >= 0
        if (left := await self._sandbox.clear(ended_well=ended_well)) and ending.result:
            message = "; ".join(filter(None, [ending.result.message, left]))
            ending = replace(ending, result=replace(ending.result, message=message))
        self._update(ending)

    def stop(self, cause: str = keeper.STOP) -> None:
        if self._preparing and not self._is_called_off:
            self._is_called_off = True
            self._preparing.cancel()
        if self._link:
            self._link.ask(cause)

    def cpu_used_s(self) -> float | None:
        return self._cgroup.cpu_used_s() if self.may_write else None

    def follow_pool(self) -> None:
        """Moves a job with a share off cores that have been granted, or back onto freed ones."""
        wanted = self._host.pool and self._host.pool.confinement(self.order.grant)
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
        """Leaves only the log."""
        self._cgroup.remove()
        self._host.logs.retire(self._directory)

    async def _prepare(self) -> None:
        await self._sandbox.prepare()
        if self.order.hosts and not self._port_refusal():
            self._update(Observation(ready=True))
            await self._may_go.wait()

    async def _start_when_prepared(self, preparing: asyncio.Task[None]) -> Observation | None:
        """Returns how it ended, if nothing was started."""
        await asyncio.wait([preparing])
        self._preparing = None
        error = None if preparing.cancelled() else preparing.exception()
        if self._is_called_off:
            return refusal(Reason.STOPPED, "stopped before it started")
        if isinstance(error, OSError):
            return refusal(Reason.NODE_ERROR, f"cannot prepare work: {error}")
        if error:  # Whatever a job can cause must not end the agent.
            reason = Reason(error.reason) if isinstance(error, MusterError) else Reason.NODE_ERROR
            ending = {"finished_at": time.time(), "output_bytes": 0}
            return Observation(result=replace(Result(State.FAILED, reason, str(error)), **ending))
        if self.order.hosts and not self._may_go.is_set():
            return refusal(Reason.PORT_IN_USE, "another program holds one of its ports")
        return self._spawn()

    def _port_refusal(self) -> Observation | None:
        if taken := [port for port in self.order.grant.ports.values() if _is_taken(port)]:
            return refusal(Reason.PORT_IN_USE, f"another program holds port {taken[0]}")
        return None

    def _spawn(self) -> Observation | None:
        """Returns a refusal, if it cannot."""
        if refused := self._port_refusal():
            return refused
        try:
            os.makedirs(os.path.dirname(self._directory), 0o700, exist_ok=True)
            self._cgroup.create(self.order.grant)
            self._confined_to = self._host.pool and self._host.pool.confinement(self.order.grant)
            if self._confined_to:
                self._cgroup.confine(*self._confined_to)
            self._host.forker.spawn(self._launch(*self._sandbox.command(self._cgroup.version)))
        except OSError as error:
            return refusal(Reason.NODE_ERROR, f"cannot start work: {error}")
        return None

    def _look(self, link: KeeperLink) -> dict[str, str]:
        facts = link.facts()
        if "pid" in facts:
            pid, started_at = int(facts["pid"]), float(facts["started_at"])
            self._seen = replace(self._seen, pid=pid, started_at=started_at)
            self.follow_pool()
        if link.alive and "ended_at" not in facts and (self._seen.pid or not self.order.hosts):
            self._update(replace(self._seen, stopping="stopped_by" in facts))
        return facts

    async def _conclude(self, facts: dict[str, str]) -> Observation:
        same_boot = self.accepted.boot_id == self._host.boot_id
        if same_boot:
            await leftovers.empty_cgroup(self._cgroup)
        if facts.get("start_error", "").startswith("lease"):
            return refusal(Reason.LEASE_ENDED, "its lease had ended before it could start")
        step, _, number = facts.get("start_error", "").partition(" ")
        if step == "volume" and int(number) != errno.EACCES:
            return refusal(
                Reason.VOLUME_NOT_READY, "the directory of one of its volumes is missing"
            )
        if "ended_at" in facts:
            result = result_of(
                self.order,
                facts,
                self._cgroup.memory_use(),
                node=self._host.name,
                seen=self._seen,
                read_tail=partial(read_tail, self._directory),
            )
        elif not same_boot:
            message = f"{self._host.name} was restarted while this ran"
            result = Result(State.LOST, Reason.NODE_REBOOTED, message, finished_at=time.time())
        elif not facts and not self._seen.pid:
            return refusal(Reason.NODE_ERROR, "no process was started; check the node's free disk")
        else:
            await leftovers.end_strays(self.order.attempt_id, facts)
            message = "its keeper process was killed, so it was ended and its result is unknown"
            result = Result(State.LOST, Reason.VANISHED, message, finished_at=time.time())
        return Observation(self._seen.pid, self._seen.started_at, result=result)

    def _launch(self, argv: Iterable[str], env: dict[str, str]) -> Launch:
        sandbox, account = self._sandbox, self._sandbox.account
        workdir = sandbox.workdir or ("/" if self.order.image else sandbox.own_env["HOME"])
        grant, confined, lease = self.order.grant, self._confined_to, self.order.lease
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
            log_cap_bytes=self._host.logs.limits.attempt_bytes,
            open_files=INHERITED_OPEN_FILES,
            cpu_ids=confined.cpu_ids if confined and set_affinity else (),
            numa_nodes=grant.numa_nodes if confined else (),
            lease=None
            if lease is None
            else (self._host.lease_file, lease.confirmed_ms, lease.seconds, lease.grace_s),
            identity=account and (account.uid, account.gid, account.groups),
            helpers=containers.HELPERS if self.order.image else (),
        )

    async def _watch_health(self) -> None:
        check = self.order.check
        if check is None:
            await asyncio.sleep(health.SETTLE_S)
            return self._report_health(True, Problem())
        probe = partial(self._probe_command if check.argv else health.probe_port, check)
        await health.watch(check, probe, self._report_health, healthy=self._seen.healthy)
        self.stop(keeper.STOP_UNHEALTHY)

    def _report_health(self, healthy: bool, problem: Problem) -> None:
        if healthy and not self._seen.healthy:
            with contextlib.suppress(OSError):
                Path(self._directory, _HEALTHY_MARK).touch(0o600)
        if not self._seen.stopping:
            self._update(
                replace(
                    self._seen,
                    healthy=healthy,
                    check_message=problem.message,
                    check_quote=problem.quote,
                )
            )

    async def _probe_command(self, check: Check) -> Problem:
        """Under a keeper of its own, in the job's cgroup, so that it too leaves nothing behind."""
        try:
            await self._sandbox.identify()  # An agent that has adopted it does not know yet.
        except MusterError as error:
            return Problem(error.message)
        if container := self._sandbox.container:
            launch = self._launch(*container.execute(check.argv))
            launch.cgroup_join_files = []  # It joins the container's, which is below.
        else:
            launch = self._launch(check.argv, self._sandbox.command(None)[1])
        launch.directory = f"{self._directory}/check-{secrets.token_hex(4)}"
        launch.cgroup_kill_file = launch.lease = None
        launch.grace_s, launch.time_limit_s = 0, check.timeout_s
        launch.log_cap_bytes = _CHECK_LOG_CAP_BYTES
        try:
            self._host.forker.spawn(launch)
            facts = await _run_to_end(KeeperLink(launch.directory, keeper.REQUESTS))
            said = last_line(read_tail(launch.directory))
        except OSError:
            facts = {}
        finally:
            shutil.rmtree(launch.directory, ignore_errors=True)
        if "ended_at" not in facts:
            # The node's trouble, such as a full disk, is no reason to kill a healthy service.
            return Problem("" if self._seen.healthy else "the command could not be started")
        if "start_error" in facts:
            number = int(facts["start_error"].split()[1])
            return Problem(f"{check.argv[0]}: {os.strerror(number)}")
        if "stopped_by" in facts:
            return Problem(f"the command took over {check.timeout_s:g}s")
        if facts["exit_code"] == "0":
            return Problem()
        return Problem(f"the command exited with code {facts['exit_code']}", said)

    def _update(self, seen: Observation) -> None:
        self._seen = seen
        self._host.observe(self.order.attempt_id, seen)


async def _run_to_end(link: KeeperLink) -> dict[str, str]:
    try:
        while link.alive:
            await link.news()
        return link.facts()
    except asyncio.CancelledError:
        link.ask(keeper.STOP)
        while link.alive:
            await link.news()
        raise


def _is_taken(port: int) -> bool:
    """On any address, by either protocol. An earlier attempt's closing connections do not count."""
    for family in (socket.AF_INET, socket.AF_INET6):
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            try:
                with socket.socket(family, kind) as probe:
                    probe.setsockopt(
                        socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM
                    )
                    probe.bind(("", port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
    return False
