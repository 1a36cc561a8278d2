"""One keeper's life, from the fork of the command to the record of its end.

It is one `select` loop with two deadlines. At `_stop_at` every descendant gets SIGTERM, which sets
`_kill_at`; from then on they get SIGKILL. It ends only when the kernel says that no child is left.
"""

import os
import select
import signal
import time

from muster.agent.keeper import (
    STOP,
    STOP_AT_LEASE_END,
    STOP_AT_TIME_LIMIT,
    STOP_EVICTED,
    STOP_UNHEALTHY,
    TELL_OF_OUTPUT,
    family,
    lease,
    status,
)
from muster.agent.keeper.launch import Launch, become_command
from muster.agent.keeper.output import HEADER_BYTES, LARGEST_FRAME_BYTES, LogWriter
from muster.agent.keeper.peak import Peak

NEVER = float("inf")
# When the command exits, what it leaves running may be a filter that is finishing its output. That
# has this long before SIGTERM, and as long again before SIGKILL.
LEFTOVER_GRACE_S = 2.0
_RETRY_S = 0.02


class Keeper:
    def __init__(
        self, launch: Launch, status_file: int, news: int, control: int, child_signals: int
    ) -> None:
        self._launch = launch
        self._news = news
        self._control = control
        self._child_signals = child_signals
        self._status = status_file
        self._log = LogWriter(launch.directory, launch.log_cap_bytes, launch.free_disk_bytes)
        self._read_bytes = min(LARGEST_FRAME_BYTES, self._log.segment_bytes - HEADER_BYTES)
        self._streams: dict[int, int] = {}
        self._start_errors = -1
        self._pid = 0
        self._exit_code: int | None = None
        self._stop_at = NEVER
        self._kill_at = NEVER
        self._told_offset = 0
        self._asked_for_output = False
        self._peak = Peak(launch.memory_stat_file)
        self._lease = lease.Watch(*launch.lease) if launch.lease else None

    def run(self) -> None:
        if self._lease and self._lease.left_by_order_s() <= 0:
            # Its order was so long on the way that the server may have started another.
            return self._record(start_error="lease 0", ended_at=time.time())
        try:
            self._spawn()
        except OSError as error:
            return status.note_no_start(self._status, error)
        while self._wait_for_events():
            pass
        if self._start_errors >= 0:
            self._record_start()
        # A stranger that was handed one of the pipes must not keep the attempt from ending.
        for _ in range(2**20 // self._read_bytes + 1):
            if not any([self._copy_output(pipe) for pipe in list(self._streams)]):  # noqa: C419
                break
        self._record(
            exit_code=self._exit_code,
            output_bytes=self._log.offset,
            unwritten_bytes=self._log.unwritten_bytes,
            peak_bytes=self._peak.at_end(),
            ended_at=time.time(),
        )
        self._send_news()
        os.fsync(self._status)

    def _spawn(self) -> None:
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self._start_errors, their_errors = os.pipe()
        for pipe in (stdout, stderr):
            os.set_blocking(pipe, False)
        status.append(self._status, spawning=1)
        self._pid = os.fork()
        if self._pid == 0:
            become_command(self._launch, their_stdout, their_stderr, their_errors)
        for descriptor in (their_stdout, their_stderr, their_errors):
            os.close(descriptor)
        self._streams = {stdout: 1, stderr: 2}
        if self._launch.time_limit_s is not None:
            self._stop_at = time.monotonic() + self._launch.time_limit_s

    def _wait_for_events(self) -> bool:
        """Handles one round of events and deadlines. False once no descendant is left."""
        watched = [self._child_signals, self._control]
        if self._start_errors >= 0:
            watched.append(self._start_errors)
        look_again_s = self._keep_lease(self._lease) if self._lease else NEVER
        due_at = min(self._stop_at, self._kill_at, self._peak.sample_at)
        timeout_s = min(due_at - time.monotonic(), look_again_s)
        if self._log.make_room():
            watched += self._streams
        else:
            timeout_s = min(timeout_s, _RETRY_S)
        ready = select.select(watched, (), (), None if timeout_s == NEVER else max(timeout_s, 0))[0]

        if self._start_errors in ready:
            self._record_start()
        for pipe in ready:
            if pipe in self._streams:
                self._copy_output(pipe)
        if self._child_signals in ready:
            os.read(self._child_signals, 4096)
            if not self._reap():
                return False
        if self._control in ready:
            for request in os.read(self._control, 4096).decode():
                if request == TELL_OF_OUTPUT:
                    self._asked_for_output = True
                elif request in (STOP, STOP_UNHEALTHY, STOP_EVICTED):
                    self._stop(request)
        if self._asked_for_output and self._told_offset != self._log.offset:
            self._asked_for_output, self._told_offset = False, self._log.offset
            self._send_news()
        now = time.monotonic()
        if now >= self._peak.sample_at:
            self._peak.sample()
        if now >= self._stop_at:
            self._stop(STOP_AT_TIME_LIMIT)
        if now >= self._kill_at:
            self._kill_family()
            self._kill_at = time.monotonic() + 5 * _RETRY_S  # Again, for those forked meanwhile.
        return True

    def _keep_lease(self, watch: lease.Watch) -> float:
        """Stops the job if its lease has ended, and returns the seconds until the next look.

        The lease's grace also cuts short that of a stop which began for another cause.
        """
        left_s = watch.left_s()
        if left_s > 0:
            return min(left_s, 1.0)  # A timeout does not count the time that a machine sleeps.
        self._stop(STOP_AT_LEASE_END)
        self._kill_at = min(self._kill_at, time.monotonic() + left_s + watch.grace_s)
        self._lease = None
        return NEVER

    def _record_start(self) -> None:
        error = os.read(self._start_errors, 100).decode()
        os.close(self._start_errors)
        self._start_errors = -1
        if error:
            self._record(start_error=error)
        else:
            ticks = family.start_ticks(self._pid)
            self._record(pid=self._pid, start_ticks=ticks, started_at=time.time())
            self._send_news()
            if self._kill_at != NEVER:
                family.ask_descendants_to_end(self._launch.helpers)

    def _copy_output(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, self._read_bytes)
        except BlockingIOError:
            return False
        if data:
            self._log.write(self._streams[pipe], data)
        else:
            del self._streams[pipe]
        return bool(data)

    def _reap(self) -> bool:
        """Collects the children that have exited. False once no descendant is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._pid and self._exit_code is None:
                    self._exit_code = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        if self._exit_code is not None and self._kill_at == NEVER:
            patience_s = 0 if self._exit_code < 0 else self._leftover_grace_s()
            self._stop_at = min(self._stop_at, time.monotonic() + patience_s)
        return True

    def _leftover_grace_s(self) -> float:
        return min(self._launch.grace_s, LEFTOVER_GRACE_S)

    def _stop(self, cause: str) -> None:
        if self._kill_at != NEVER:
            return
        if self._exit_code is not None:  # It has its result, and only leftovers are stopped.
            self._terminate_family(self._leftover_grace_s())
        else:
            self._terminate_family(self._launch.grace_s)
            self._record(stopped_by=cause)
            self._send_news()

    def _terminate_family(self, grace_s: float) -> None:
        self._stop_at, self._kill_at = NEVER, time.monotonic() + grace_s
        if self._start_errors < 0:  # Until its exec, the command has our handler and would miss it.
            family.ask_descendants_to_end(self._launch.helpers)

    def _kill_family(self) -> None:
        try:
            # Unlike a scan, the kernel's kill cannot be outrun by forking.
            if self._launch.cgroup_kill_file:
                with open(self._launch.cgroup_kill_file, "wb", buffering=0) as file:
                    file.write(b"1")
            elif self._exit_code is None:
                os.killpg(self._pid, signal.SIGKILL)
        except OSError:
            pass
        family.signal_descendants(signal.SIGKILL)

    def _record(self, **entries: object) -> None:
        """Appends to the status file. On a full disk it retries until that works."""
        size = os.lseek(self._status, 0, os.SEEK_END)
        while True:
            try:
                os.ftruncate(self._status, size)
                return status.append(self._status, **entries)
            except OSError:
                if self._lease and self._pid and self._lease.left_s() <= 0:
                    self._kill_family()  # That cannot wait for the disk.
                time.sleep(1)

    def _send_news(self) -> None:
        try:  # noqa: SIM105 (contextlib is too dear to import here)
            os.write(self._news, b".")
        except BlockingIOError:
            pass  # The agent is away, with plenty of news waiting.
