"""Drives the ledger: feeds it orders and observations, stores, acts, and reports."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from muster.agent import keeper, upkeep
from muster.agent.connection import Joining, Rejected, Socket, Uplink
from muster.agent.hardware import cgroups, host, idle_cpu, shortages
from muster.agent.hardware.discovery import Discovery
from muster.agent.hardware.gpu_meter import GpuMeter
from muster.agent.keeper import lease
from muster.agent.logs.directory import LogDirectory, LogLimits
from muster.agent.logs.service import serve_logs
from muster.agent.providers.built_in import InThread
from muster.agent.providers.disk import DiskProvider
from muster.agent.providers.machine import GpuProvider, HostProvider
from muster.agent.providers.plug_in import PlugIn
from muster.agent.providers.supervisor import Channel, Supervisor
from muster.agent.run.attempt import NodeContext
from muster.agent.run.cards import CardFence
from muster.agent.run.containers import find_podman, problem_with_podman
from muster.agent.run.keeper_index import KeeperIndex
from muster.agent.run.keeper_link import Forker
from muster.agent.run.pinning import CpuPool
from muster.agent.run.running import RunningAttempts
from muster.agent.run.samples import Sampler
from muster.agent.run.sandbox import SandboxContext
from muster.agent.run.scratch_disk import ScratchDisk
from muster.agent.run.steps import end_abandoned
from muster.agent.run.upload_cache import UploadCache
from muster.agent.site_check import SiteCheck
from muster.agent.state import Accepted, AgentState
from muster.agent.streams.service import Streams
from muster.daemon.running import first_to_end
from muster.daemon.state_lock import lock_state
from muster.daemon.threads import Lanes
from muster.errors import BadInput, MusterError, Unavailable
from muster.ledger.ledger import Effects, Ledger, refusal
from muster.model.node import CHECK_PENDING, MEMORY, Offer
from muster.model.selectors import Taint
from muster.model.states import Reason
from muster.model.uploads import AGENT_PATH
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation
from muster.model.wire.features import STATED

log = structlog.get_logger()

_PROVIDER_PATIENCE_S = 3.0
_IDLE_CHECK_S = 0.1
_GATHER_S = 0.02


@dataclass(frozen=True)
class AgentOptions:
    name: str
    directory: str
    joining: Joining
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    cpu_milli: int | None
    memory_bytes: int | None
    cgroup: str | None
    discovery: Discovery
    disks: tuple[tuple[str, int | None], ...]  # Roots, with sizes. With none, one in the home.
    plug_ins: tuple[list[str], ...]
    oversubscribe: bool
    scratch: str
    log_limits: LogLimits
    job_processes: int | None
    fence_cards: bool
    check: str | None
    check_interval_s: float


async def run_agent(options: AgentOptions) -> None:
    lock_state(options.directory, f"an agent named {options.name}")
    state = AgentState(Path(options.directory))
    roots, enforcement = cgroups.claim_subtree(
        state.node_id,
        options.cgroup,
        fence_cards=options.fence_cards and os.geteuid() == 0 and options.discovery.may_have_cards,
    )
    if enforcement.message:
        log.warning(enforcement.message)
    try:
        if options.oversubscribe and not enforcement.cpu:
            raise MusterError(
                "needs_cgroups", f"--oversubscribe needs CPU shares, and {enforcement.message}"
            )
        usable = roots
        if not options.discovery.is_this_machine:
            usable, enforcement = replace(roots, cpuset=None), replace(enforcement, cores="none")
        base = Offer(
            {},
            options.labels,
            enforcement,
            options.taints,
            containers=bool(find_podman()) and not problem_with_podman(),
            features=STATED,
        )
        with contextlib.closing(Forker()) as forker:
            await Agent(options, state, base, usable, forker).run()
    finally:
        cgroups.release_subtree(roots)


def _channels(options: AgentOptions, meter: GpuMeter) -> list[Channel]:
    directory, discovery = options.directory, options.discovery
    own_root = os.path.join(options.joining.home.path, "volumes", options.name)
    disks = [DiskProvider(root, size_bytes, directory) for root, size_bytes in options.disks]
    built_in = [
        HostProvider(directory, discovery, options.cpu_milli, options.memory_bytes),
        GpuProvider(discovery, meter),
        *(disks or [DiskProvider(own_root, None, directory, make_root=True)]),
    ]
    plug_ins = [PlugIn(argv, options.name, directory) for argv in options.plug_ins]
    return [*map(InThread, built_in), *plug_ins]


class Agent:
    def __init__(
        self,
        options: AgentOptions,
        state: AgentState,
        base: Offer,
        roots: cgroups.Roots,
        forker: Forker,
    ) -> None:
        self._options = options
        self._state = state
        self._roots = roots
        self._lease_file = os.path.join(options.directory, "lease")
        self._lease = lease.open_for_this_boot(self._lease_file)
        self._logs = LogDirectory(Path(options.directory, "attempts"), options.log_limits)
        try:
            self._ledger = Ledger(base, [accepted.order for accepted in state.accepted], state.mark)
        except ValueError as error:
            raise BadInput(str(error)) from None
        self._uploads = uploads = UploadCache(
            Path(options.directory, "uploads"), lambda key: self._fetch(f"{AGENT_PATH}/{key}")
        )
        self._scratch = ScratchDisk(options.scratch)
        is_real = options.discovery.is_this_machine
        self._node = NodeContext(
            options.name,
            host.boot_id(),
            SandboxContext(
                options.name,
                host.default_environment(),
                options.joining.home.path,
                uploads,
                self._scratch,
                Lanes(),
                lambda: self._uplink.server_addresses,
                self._fetch,
            ),
            self._logs,
            KeeperIndex(options.directory),
            forker,
            CpuPool(options.discovery.topology, self._ledger.grants()) if is_real else None,
            self._observe,
            self._lease_file,
            shortages.Processes(roots, options.job_processes),
            lambda: self._ledger.offer.total.get(MEMORY, 0),
            CardFence(options.discovery),
            GpuMeter(),
            self._examine,
        )
        self._attempts = RunningAttempts(self._node, roots, self._in_background)
        self._is_storing, self._deleting = False, Lanes()
        self._work_due = asyncio.Event()
        self._last_end_at = -_GATHER_S
        self._gathering: asyncio.TimerHandle | None = None
        providers, wake = self._ledger.providers, self._work_due.set
        self._supervisors = [
            Supervisor(channel, providers, wake)
            for channel in _channels(options, self._node.gpu_meter)
        ]
        self._check = (
            SiteCheck(options.check, options.check_interval_s, self._note_check)
            if options.check
            else None
        )
        self._uplink = Uplink(
            options.name,
            options.joining,
            state,
            self._ledger,
            self._work_due,
            self._serve_readers,
            host.in_use,
            lambda: Sampler(self._attempts).changed,
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        if self._check:
            self._note_check(CHECK_PENDING)
        first_verdicts = [self._check.ask()] if self._check else []
        while self._state.accepted:
            self._attempts.adopt(self._state.accepted.pop())
        self._note_problem("podman", problem_with_podman())
        self._adopt_unknown()
        cgroups.remove_unused(self._roots, self._attempts)
        log.info("agent started", node=self._options.name, adopted=len(self._attempts))
        await first_to_end(
            self._apply_effects(),
            self._stay_connected(
                [*first_verdicts, *(each.has_tried for each in self._supervisors)]
            ),
            upkeep.clear_disk(
                self._logs, self._uploads, self._attempts.owner_of, self._note_problem
            ),
            upkeep.tell_of_shortages(self._node.processes, self._note_problem),
            self._lend_idle_cpu(),
            end_abandoned(
                lambda: (each.side_commands.runners for each in self._attempts.values()),
                lambda: self._uplink.socket,
            ),
            *([self._check.run()] if self._check else []),
            self._scratch.watch(partial(self._note_problem, "scratch")),
            *(supervisor.run() for supervisor in self._supervisors),
            self._crashed(),
        )

    async def _stay_connected(self, first_looks: list[asyncio.Event]) -> None:
        with contextlib.suppress(TimeoutError):  # So that a restart does not shrink the total.
            async with asyncio.timeout(_PROVIDER_PATIENCE_S):
                for look in first_looks:
                    await look.wait()
        try:
            await self._uplink.run()
        except Rejected as error:
            if error.reason != protocol.FORGOTTEN:
                raise
            log.error("this node was forgotten; stopping its work")
            self._ledger.stop_everything()
            self._work_due.set()
            while not self._ledger.is_idle:
                await asyncio.sleep(_IDLE_CHECK_S)
            await self._state.commit([], list(self._attempts), self._ledger.mark)
            await self._attempts.forget(list(self._attempts))
            raise Rejected(
                error.reason,
                f"{error.message}, and its work has been stopped. To join as a new node, remove "
                f"{self._options.directory} first.",
            ) from None

    async def _serve_readers(self, socket: Socket) -> None:
        with contextlib.closing(Streams(socket, self._attempts)) as streams:
            await serve_logs(socket, self._logs, self._attempts, streams.receive)

    def _adopt_unknown(self) -> None:
        for accepted in self._attempts.find_unknown():
            if self._ledger.adopt(accepted.order):
                log.warning("found work that was not stored", attempt=accepted.order.attempt_id)
                self._attempts.adopt(accepted)

    def _fetch(self, path: str) -> AsyncIterator[bytes]:
        return self._uplink.fetch(path)

    def _observe(self, attempt_id: str, seen: Observation) -> None:
        """While attempts come and go quickly, reports wait a moment for each other.

        Each message costs the server a commit, and a short task's end also tells of its start.
        """
        self._ledger.observe(attempt_id, seen)
        loop = asyncio.get_running_loop()
        is_busy = loop.time() < self._last_end_at + _GATHER_S
        if seen.result:
            self._last_end_at = loop.time()
        if not is_busy or (seen.result and not self._is_storing):
            self._work_due.set()
        elif self._gathering is None:
            self._gathering = loop.call_later(_GATHER_S, self._work_due.set)

    def _note_check(self, failure: str) -> None:
        if failure != self._ledger.offer.failed_check:
            log.info("the check has changed", failure=failure)
            self._ledger.providers.note_check(failure)
            self._work_due.set()

    async def _examine(self, patience_s: float) -> None:
        """Runs the site's check after a failed attempt. With patience, it also asks the cards."""
        verdict = self._check.ask() if self._check else None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience_s or None):
                for supervisor in self._supervisors if patience_s else ():
                    if supervisor.channel.name == GpuProvider.name:
                        await supervisor.look_again()
                if verdict and patience_s:
                    await verdict.wait()

    def _note_problem(self, subject: str, words: str) -> None:
        if self._ledger.note_problem(subject, words):
            log.warning(words) if words else log.info("a problem has passed", subject=subject)
            self._work_due.set()

    async def _apply_effects(self) -> None:
        """Carries out the ledger's effects. It waits for no commit, as it sends the heartbeats."""
        while True:
            await self._work_due.wait()
            self._work_due.clear()
            if self._gathering:
                self._gathering.cancel()
                self._gathering = None
            if self._ledger.is_called:
                self._adopt_unknown()
            # Taken together, since a report is valid only on the connection that it was made for.
            effects = self._ledger.take_effects(lease.clock_ms(), is_storing=self._is_storing)
            socket = self._uplink.socket
            self._act(effects)
            if socket:
                with contextlib.suppress(ConnectionError):
                    for report in effects.reports:
                        if isinstance(report, protocol.Report) and report.supply:
                            log.info("supply sent", supply=str(report.supply))
                        await socket.send_bytes(protocol.encode(report))

    def _act(self, effects: Effects) -> None:
        if effects.confirmed_ms and self._ledger.holds_lease:
            lease.confirm(self._lease, effects.confirmed_ms)
        for number, message in effects.to_providers:
            self._supervisors[number].channel.send(message)
        self._attempts.follow_grants(self._ledger.grants())
        self._attempts.signal(effects)
        if effects.start or effects.forget:
            self._is_storing = True
            self._in_background(self._start_and_forget(effects))
        for job_id in effects.deleted_jobs:
            self._in_background(self._delete_logs(job_id))

    async def _start_and_forget(self, effects: Effects) -> None:
        """Stores the change and then makes it. If the disk fails, the orders are refused."""
        boot_id, requests = self._node.boot_id, "".join(keeper.REQUESTS)
        is_fenced = self._ledger.offer.enforcement.gpus
        accepted = [
            Accepted(order, boot_id, self._roots, self._options.scratch, requests, is_fenced)
            for order in effects.start
        ]
        try:
            await self._state.commit(accepted, effects.forget, self._ledger.mark)
        except Unavailable as error:
            log.error("cannot store", error=error.message)
            for order in effects.start:
                self._observe(order.attempt_id, refusal(Reason.NODE_ERROR, error.message))
        else:
            await self._attempts.start(accepted)
        await self._attempts.forget(effects.forget)
        self._is_storing = False
        self._work_due.set()

    async def _delete_logs(self, job_id: str) -> None:
        with contextlib.suppress(OSError):  # With no thread to be had, they are left to the sweep.
            await self._deleting.run("", partial(self._logs.delete_job, job_id))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._crash_if_failed)

    def _crash_if_failed(self, task: asyncio.Task[None]) -> None:
        """Ends the agent if a task failed, so that the next one adopts the unwatched attempt."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    async def _crashed(self) -> None:
        await self._crash

    async def _lend_idle_cpu(self) -> None:
        if not self._options.oversubscribe:
            self._ledger.set_idle({})
            await asyncio.Event().wait()
        estimator = idle_cpu.IdleCpu()
        while True:
            jobs = {
                key: (attempt.order.grant.cpu_milli, used_s)
                for key, attempt in self._attempts.items()
                if attempt.order.grant.cpu_milli and not attempt.order.grant.cpu_ids
                if (used_s := attempt.cpu_used_s()) is not None
            }
            if (idle := estimator.estimate(time.monotonic(), jobs)) is not None:
                self._ledger.set_idle(idle)
                self._work_due.set()
            await asyncio.sleep(idle_cpu.SAMPLE_S)
