"""One keeper's life, from the fork of the command to the record of its end.

It is one `select` loop with two deadlines. At `_stop_at` every descendant gets SIGTERM, which sets
`_kill_at`; from then on they get SIGKILL. It ends only when the kernel says that no child is left.
The fork may have to wait, in the same loop, for a log file to open or for a client to attach.
"""

import errno
import os
import select
import signal
import time

from muster.agent.keeper import (
    CLIENT_IS_THERE,
    SET_TIME_LIMIT,
    SIGNAL,
    STOP,
    STOP_AT_LEASE_END,
    STOP_AT_TIME_LIMIT,
    STOP_DISCONNECTED,
    STOP_EVICTED,
    STOP_UNHEALTHY,
    TELL_OF_OUTPUT,
    lease,
    status,
)
from muster.agent.keeper.input import Input
from muster.agent.keeper.launch import Launch, become_command
from muster.agent.keeper.log_file import LogFile
from muster.agent.keeper.output import HEADER_BYTES, LARGEST_FRAME_BYTES, LogWriter
from muster.agent.keeper.peak import Peak
from muster.processes import family

NEVER = float("inf")
# When the command exits, what it leaves running may be a filter that is finishing its output. That
# has this long before SIGTERM, and as long again before SIGKILL.
LEFTOVER_GRACE_S = 2.0
_RETRY_S = 0.02


class Keeper:
    def __init__(
        self,
        launch: Launch,
        status_file: int,
        news: int,
        control: int,
        child_signals: int,
        extras: tuple[int, ...],
        log_file: LogFile | None,
    ) -> None:
        """`extras` is the `input` FIFO, if the launch has input.

        For a command whose streams the agent holds, it is those three and a *tether*: a pipe that
        stops the command when its other end closes, as it does if the agent dies. For a step's
        runner, the three are its socket, and the other end is the attempt's keeper's.
        """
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
        self._cpu_s, self._largest_bytes = 0.0, 0  # Of the processes that have ended.
        self._stop_at = NEVER
        self._kill_at = NEVER
        self._warn_at = NEVER
        self._told_offset = 0
        self._asked_for_output = False
        self._peak = Peak(launch.memory_stat_file)
        self._lease = lease.Watch(*launch.lease) if launch.lease else None
        self._log_file = log_file
        self._input = Input(extras[0], *launch.input) if launch.input else None
        *self._stdio, self._tether = extras if len(extras) == 4 else [-1]
        self._has_terminal = os.isatty(self._input.theirs if self._input else [*self._stdio, 0][0])
        self._time_limit_s = launch.time_limit_s
        self._start_the_clock()

    def run(self) -> None:
        if self._lease and self._lease.left_by_order_s() <= 0:
            # Its order was so long on the way that the server may have started another.
            return self._record(start_error="lease 0", ended_at=time.time())
        if self._wait_to_start():
            try:
                self._spawn()
            except OSError as error:
                return status.note_no_start(self._status, error)
            while self._wait_for_events():
                pass
        self._finish()

    def _wait_to_start(self) -> bool:
        """Waits for the log file and the client. False if the command is not to start after all."""
        file, input = self._log_file, self._input
        while (file and not file.was_opened) or (input and not input.has_had_client):
            if file and (file.error or time.monotonic() >= file.give_up_at):
                self._record(start_error=f"log_file {file.error or errno.ETIMEDOUT}")
                return False
            self._wait_for_events()
            if self._kill_at != NEVER:
                return False
        return True

    def _spawn(self) -> None:
        stdio, input = self._stdio, self._input
        if input and input.is_terminal:
            # The keeper keeps the command's end too, so that a read never fails for lack of one.
            stdio, self._streams = [os.dup(input.theirs)] * 3, {input.ours: 1}
        elif not stdio:
            (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
            stdio = [input.theirs if input else 0, their_stdout, their_stderr]
            self._streams = {stdout: 1, stderr: 2}
        self._start_errors, their_errors = os.pipe()
        for pipe in self._streams:
            os.set_blocking(pipe, False)
        status.append(self._status, spawning=1)
        self._pid = os.fork()
        if self._pid == 0:
            become_command(self._launch, stdio, their_errors)
        for descriptor in {*stdio, their_errors} - {0}:
            os.close(descriptor)
        self._start_the_clock()

    def _start_the_clock(self) -> None:
        self._began = time.monotonic()
        self._set_deadlines()

    def _set_deadlines(self) -> None:
        if (limit_s := self._time_limit_s) is not None:
            self._stop_at, warning = self._began + limit_s, self._launch.warning
            # At its very start the command could not handle the signal yet, and would die of it.
            is_due = warning and self._pid and warning[1] < limit_s
            self._warn_at = self._stop_at - warning[1] if warning and is_due else NEVER

    def _finish(self) -> None:
        if self._start_errors >= 0:
            self._record_start()
        # A stranger that was handed one of the pipes must not keep the attempt from ending.
        until_offset = self._log.offset + 2**20
        while any([self._copy_output(pipe) for pipe in list(self._streams)]):  # noqa: C419
            if self._log.offset > until_offset:
                break
        ending: dict[str, object] = {"exit_code": self._exit_code} if self._pid else {}
        if self._log_file:
            self._log_file.finish()
            ending["log_file_error"] = self._log_file.error
        self._record(
            **ending,
            output_bytes=self._log.offset,
            unwritten_bytes=self._log.unwritten_bytes,
            peak_bytes=self._peak.at_end(self._largest_bytes),
            cpu_s=round(self._cpu_s, 3),
            ended_at=time.time(),
        )
        self._send_news()
        os.fsync(self._status)

    def _wait_for_events(self) -> bool:
        """Handles one round of events and deadlines. False once no descendant is left."""
        ready, file, input = self._select(), self._log_file, self._input
        if self._start_errors in ready:
            self._record_start()
        if file and file.reports in ready:
            file.read_reports()
        if file and file.pending:
            file.write()
        for pipe in list(self._streams):
            if pipe in ready:
                self._copy_output(pipe)
        if self._child_signals in ready:
            os.read(self._child_signals, 4096)
            if self._pid and not self._reap():
                return False
        if self._control in ready:
            self._serve_requests(os.read(self._control, 65536).decode())
        if input and input.pending:
            input.pass_on()
        elif input and input.fifo in ready:
            input.take_frames()
        if self._tether in ready:
            self._tether = -1
            self._stop(STOP)
        if self._asked_for_output and self._told_offset != self._log.offset:
            self._asked_for_output, self._told_offset = False, self._log.offset
            self._send_news()
        self._meet_deadlines()
        return True

    def _select(self) -> list[int]:
        """Waits for an event or a deadline, and returns the descriptors that can be read."""
        to_read, to_write = (
            [self._child_signals, self._control, self._start_errors, self._tether],
            [],
        )
        look_again_s = self._keep_lease(self._lease) if self._lease else NEVER
        deadlines = [self._warn_at, self._stop_at, self._kill_at, self._peak.sample_at]
        if input := self._input:
            deadlines.append(input.give_up_at)
            if input.pending:
                to_write.append(input.ours)
            elif not input.has_ended:
                to_read.append(input.fifo)
        if file := self._log_file:
            deadlines.append(file.give_up_at)
            to_read.append(file.reports)
            if file.pending:
                to_write.append(file.pipe)
        timeout_s = min(min(deadlines) - time.monotonic(), look_again_s)
        if not self._log.make_room():
            timeout_s = min(timeout_s, _RETRY_S)
        # The command waits for a slow log file, as if it wrote that itself, until it must stop.
        elif not (file and file.pending and self._kill_at == NEVER):
            to_read += self._streams
        to_read = [descriptor for descriptor in to_read if descriptor >= 0]
        timeout = None if timeout_s == NEVER else max(timeout_s, 0)
        return select.select(to_read, to_write, (), timeout)[0]

    def _serve_requests(self, text: str) -> None:
        while text:
            request, argument, text = text[0], "", text[1:]
            if request.isupper():
                argument, _, text = text.partition("\n")
            if request == TELL_OF_OUTPUT:
                self._asked_for_output = True
            elif request in (STOP, STOP_UNHEALTHY, STOP_EVICTED):
                self._stop(request)
            elif request == CLIENT_IS_THERE and self._input:
                self._input.note_client(*map(int, argument.split()))
            elif request == SIGNAL and self._pid and self._start_errors < 0:
                self._pass_on_signal(*argument.split())
            elif request == SET_TIME_LIMIT and self._kill_at == NEVER and self._exit_code is None:
                self._time_limit_s = float(argument)
                self._set_deadlines()
                self._try_to_record(time_limit_s=argument)
                self._send_news()

    def _pass_on_signal(self, number: str, to: str) -> None:
        """A step's runner is spared, so that it lives to tell how its ranks ended."""
        helpers = self._launch.helpers
        if to != "command":
            below = family.STEP_RUNNER if to == "steps" else None
            spared = (*helpers, family.STEP_RUNNER)
            family.signal_descendants(int(number), spared=spared, below=below)
        elif self._exit_code is None:
            family.signal_command(self._pid, int(number), helpers)

    def _meet_deadlines(self) -> None:
        now = time.monotonic()
        if now >= self._peak.sample_at and (peak_bytes := self._peak.sample()):
            self._try_to_record(peak_bytes=peak_bytes)
        if self._input and now >= self._input.give_up_at:
            self._input.give_up_at = NEVER
            self._stop(STOP_DISCONNECTED)
        if now >= self._warn_at:
            self._warn_at = NEVER
            if self._launch.warning and self._exit_code is None and self._kill_at == NEVER:
                family.signal_command(self._pid, self._launch.warning[0], self._launch.helpers)
                self._try_to_record(warned_with=self._launch.warning[0])
        if now >= self._stop_at:
            self._stop(STOP_AT_TIME_LIMIT)
        if now >= self._kill_at:
            self._kill_family()
            self._kill_at = time.monotonic() + 5 * _RETRY_S  # Again, for those forked meanwhile.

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
                family.ask_descendants_to_end(self._launch.helpers, hang_up=self._has_terminal)

    def _copy_output(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, self._read_bytes)
        except BlockingIOError:
            return False
        if data:
            self._log.write(self._streams[pipe], data)
            if self._log_file:
                self._log_file.write(data)
        else:
            del self._streams[pipe]
        return bool(data)

    def _reap(self) -> bool:
        """Collects the children that have exited. False once no descendant is left."""
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                self._cpu_s += child[2].ru_utime + child[2].ru_stime
                self._largest_bytes = max(self._largest_bytes, child[2].ru_maxrss * 1024)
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
            family.ask_descendants_to_end(self._launch.helpers, hang_up=self._has_terminal)

    def _kill_family(self) -> None:
        try:
            # Unlike a scan, the kernel's kill cannot be outrun by forking.
            if self._launch.cgroup_kill_file:
                with open(self._launch.cgroup_kill_file, "wb", buffering=0) as file:
                    file.write(b"1")
            elif self._pid and self._exit_code is None:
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

    def _try_to_record(self, **entries: object) -> None:
        """Appends what is not worth waiting for a full disk."""
        size = os.lseek(self._status, 0, os.SEEK_END)
        try:
            try:
                status.append(self._status, **entries)
            except OSError:
                os.ftruncate(self._status, size)  # Half a line would spoil the next.
        except OSError:
            pass

    def _send_news(self) -> None:
        try:  # noqa: SIM105 (contextlib is too dear to import here)
            os.write(self._news, b".")
        except BlockingIOError:
            pass  # The agent is away, with plenty of news waiting.
