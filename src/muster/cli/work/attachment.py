"""Submits a task, and stays with it until it ends."""

import contextlib
import fcntl
import os
import signal
import stat
import termios
import threading
import time

from muster.cli.common.output import complain
from muster.cli.common.waiting import Narrator, wait_for
from muster.cli.root import EXIT_BROKEN_PIPE, EXIT_INTERRUPTED
from muster.cli.work.job_output import JobOutput
from muster.client.admin import AdminClient
from muster.errors import MusterError, NotFound, Unavailable
from muster.model.api.jobs import InstanceView, JobView
from muster.model.api.logs import Ended, LogEvent, LogQuery, Progress
from muster.model.codec import to_document
from muster.model.spec import JobSpec
from muster.model.states import EXIT_NOT_THE_JOB, Reason, State
from muster.model.wording import exited_with, last_line, with_quote

_QUIET_WAIT_S = 1.0


class Attachment:
    """Submits a task, streams its output until it ends, and stops it on Ctrl-C."""

    def __init__(self, client: AdminClient, spec: JobSpec) -> None:
        self._client = client
        self._spec = spec
        self._takes_input = spec.stdin or spec.tty
        self._printer = JobOutput(prefixed=spec.count > 1 and not spec.head_only)
        self._job: JobView | None = None
        self._submitted = threading.Event()
        self._interrupted = False
        self._narrator = Narrator(client)
        self._began = time.monotonic()
        client.calls.on_outage = lambda: self._printer.say("lost the server; the job goes on")

    def run(self, *, upload: bool) -> int:
        if not upload:  # Until that is over, Ctrl-C need only end this process.
            signal.signal(signal.SIGINT, self._interrupt)
        job = self._job = self._client.submit(to_document(self._spec), upload=upload, must_fit=True)
        signal.signal(signal.SIGINT, self._interrupt)
        self._submitted.set()
        tell_of_defaults(job)
        try:
            with self._feeding_input(job):
                for event in self._client.calls.log_events(job.id, LogQuery(follow=True, all=True)):
                    self._take(event)
                    job = event.job if isinstance(event, Progress) else job
            self._printer.finish()
        except BrokenPipeError:
            # As in any pipeline, the writer ends when its reader has.
            wait_for(self._client, self._client.stop(job.id, wait=False), "finished")
            return EXIT_BROKEN_PIPE
        except NotFound:
            return self._give_up(f"{job.name} was deleted")
        except (MusterError, OSError) as error:
            if self._takes_input:
                return self._give_up(f"{error}\n{job.name} will be stopped if it needs more input.")
            return self._give_up(f"{error}\n{job.name} goes on; see `muster logs -f {job.name}`.")
        if not self._takes_input and _has_unread_input():
            self._printer.say("your standard input was not passed to the job; add --stdin for that")
        if job.state == "stopped":
            self._printer.say(f"{job.name} was stopped")
        elif job.reason == Reason.DEPENDENCY_FAILED or (job.failed and self._spec.gang):
            self._printer.say(f"{job.name} failed: {job.message}")
        elif job.failed and job.count > 1:
            self._printer.say(f"{job.failed} of {job.count} failed; see `muster ps {job.name}`")
        return EXIT_INTERRUPTED if self._interrupted else job.exit_code or 0

    def _feeding_input(self, job: JobView) -> contextlib.AbstractContextManager[object]:
        if not self._takes_input:
            return contextlib.nullcontext()
        from muster.cli.work.job_input import JobInput  # aiohttp is slow to load.

        def give_up(message: str) -> None:
            self._printer.say(message)
            self._stop()

        self._printer.may_be_raw = self._spec.tty and os.isatty(2)
        return contextlib.closing(JobInput(self._client.calls, job.id, self._spec, give_up))

    def _take(self, event: LogEvent) -> None:
        self._printer.take(event)
        if isinstance(event, Ended):
            self._tell_ending(event.attempt)
        elif isinstance(event, Progress) and not event.last:
            job = event.job
            stuck = job.state == "pending" or job.reason == Reason.NODE_SILENT
            patient = time.monotonic() - self._began < _QUIET_WAIT_S
            if stuck and not patient and job.reason not in (Reason.BACK_OFF, Reason.QUEUED):
                news = self._narrator.news_of(job)
                if news:
                    self._printer.say(news)
            if self._printer.prefixed and os.isatty(2) and os.environ.get("TERM") != "dumb":
                self._printer.draw_progress(job)

    def _tell_ending(self, attempt: InstanceView) -> None:
        retries, message = self._spec.retries, attempt.message
        # For one plain run, the exit status says it all, and stderr stays the job's own.
        bare = exited_with(attempt.exit_code)
        says_no_more = message in (bare, with_quote(bare, last_line(attempt.output_tail)))
        plain = self._spec.count == 1 and not retries and says_no_more
        is_quiet = attempt.state == State.STOPPED and attempt.reason not in (
            Reason.PREEMPTED,
            Reason.DISCONNECTED,
        )
        if is_quiet or not message or plain:
            return
        if retries and attempt.state not in (State.SUCCEEDED, State.STOPPED):
            message = f"attempt {attempt.attempt_number} of {retries + 1}: {message}"
        self._printer.say(message, attempt.index)

    def _give_up(self, message: str) -> int:
        self._printer.finish()
        self._printer.say(message)
        return EXIT_NOT_THE_JOB

    def _interrupt(self, number: int, frame: object) -> None:
        """Stops the job on the first Ctrl-C, from a thread so that output keeps flowing."""
        name = self._spec.name
        if self._interrupted:
            self._printer.finish()
            self._printer.say(f"not waiting for {name}; `muster ps {name}` shows if it has gone")
            raise KeyboardInterrupt
        self._interrupted = True
        self._printer.say(f"stopping {name}; press Ctrl-C again not to wait for it")
        threading.Thread(target=self._stop, daemon=True).start()

    def _stop(self) -> None:
        self._submitted.wait()
        while self._job:
            try:
                self._client.stop(self._job.id, wait=False)
            except Unavailable:
                time.sleep(0.5)
                continue
            except MusterError as error:
                self._printer.say(error.message)
            return


def tell_of_defaults(job: JobView) -> None:
    if job.defaults:
        words = ", ".join(f"{key} {value}" for key, value in job.defaults.items())
        complain(f"{job.name} has this cluster's defaults: {words}")


def _has_unread_input() -> bool:
    """Whether something was piped to us. A file that is partly read is a shell loop's own."""
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode
        if stat.S_ISFIFO(mode) or (stat.S_ISREG(mode) and not os.lseek(0, 0, os.SEEK_CUR)):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
