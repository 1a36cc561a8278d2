"""`run`."""

import gc
import os
import signal
import threading
import time
from typing import Any

import click

from muster.cli import local
from muster.cli.flags import pairs
from muster.cli.job_output import JobOutput
from muster.cli.options import client_options, output_option
from muster.cli.output import complain, report
from muster.cli.root import EXIT_BROKEN_PIPE, EXIT_INTERRUPTED
from muster.cli.waiting import Narrator, wait_for
from muster.client.admin import AdminClient
from muster.client.submitting import name_for
from muster.documents.convert import BadValue
from muster.documents.job import read_job, with_workdir_from
from muster.errors import BadInput, MusterError, NotFound, Unavailable
from muster.model.api.jobs import InstanceView, JobView
from muster.model.api.logs import Ended, LogEvent, LogQuery, Progress
from muster.model.codec import to_document
from muster.model.spec import JobSpec
from muster.model.states import EXIT_NOT_THE_JOB, Reason, State
from muster.model.wording import exited_with, last_line, with_quote

_RESOURCE_FLAGS = ("cpu", "cores", "memory", "gpu", "gpu_model", "numa")
_PLACEMENT_FLAGS = ("nodes", "prefer", "tolerate", "spread", "apart_from", "near")
_FLAG_OF = {"command": "COMMAND", "labels": "--label", "ports": "--port", "volumes": "--volume"}
_QUIET_WAIT_S = 1.0


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="The job's name. [default: from the command]")
@click.option("--count", metavar="N", help="Run N instances, told apart by MUSTER_INDEX.")
@click.option("--parallel", metavar="N", help="Run at most N at a time.")
@click.option("--cpu", metavar="X", help="Threads to reserve, such as 4 or 0.5. [default: 1]")
@click.option("--cores", metavar="N", help="Whole cores to have alone, instead of --cpu.")
@click.option("--gpu", metavar="X", help="Whole cards, or a fraction of one.")
@click.option("--gpu-model", metavar="MODEL", multiple=True, help="Such as A100. Any one given.")
@click.option(
    "--numa", metavar="prefer|single|any", help="Keep to one NUMA node. [default: prefer]"
)
@click.option("--memory", metavar="Q", help="Memory to reserve and be held to, such as 512M.")
@click.option("--time", metavar="D", help="Stop an attempt after this long, such as 1h30m.")
@click.option("--grace", metavar="D", help="From SIGTERM to SIGKILL. [default: 30s]")
@click.option("--retries", metavar="N", help="Try a failed instance N more times.")
@click.option("--priority", metavar="N", help="Higher goes first. [default: 0]")
@click.option("--after", metavar="JOB", multiple=True, help="Start once JOB has succeeded.")
@click.option("--gang", is_flag=True, help="All instances start, fail and retry together.")
@click.option("--preemptible", is_flag=True, help="Give way to higher priority, and start again.")
@click.option("--image", metavar="NAME", help="Run it in this container image.")
@click.option("--upload", is_flag=True, help="Run it in a copy of the directory, up to 100 MiB.")
@click.option("--port", "ports", metavar="NAME", multiple=True, help="A free port as PORT_<NAME>.")
@click.option(
    "--volume", "volumes", metavar="NAME", multiple=True, help="Its path is VOLUME_<NAME>."
)
@click.option("--custom", metavar="NAME=N", multiple=True, help="So much of a provider's resource.")
@click.option("--revocable", is_flag=True, help="Use spare CPU, and start again if it is needed.")
@click.option("--nodes", metavar="SELECTOR", help="Only nodes whose labels match, as in zone=a.")
@click.option("--prefer", metavar="SELECTOR", multiple=True, help="Such nodes if they have room.")
@click.option("--tolerate", metavar="TAINT", multiple=True, help="Also nodes with this taint.")
@click.option("--spread", metavar="LABEL", multiple=True, help="Evenly over its values, or 'node'.")
@click.option("--apart-from", metavar="JOB", multiple=True, help="Not beside JOB, or 'self'.")
@click.option("--near", metavar="JOB", multiple=True, help="Beside JOB, or as in 'db by zone'.")
@click.option("--label", "labels", metavar="K=V", multiple=True, help="Label the job.")
@click.option("--workdir", metavar="DIR", help="Where it runs. [default: this directory]")
@click.option("-e", "--env", metavar="K[=V]", multiple=True, help="Set a variable, or pass yours.")
@click.option("--export-all", is_flag=True, help="Pass all your variables, not only PATH.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's name and return at once.")
@output_option
@client_options
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def run(client: AdminClient, detach: bool, upload: bool, output: str, **flags: Any) -> int:
    """Run a task, stream its output, and exit with its code.

    Ctrl-C stops the task. If the terminal or the connection is lost, it goes on running.
    """
    if output == "json" and not detach:
        raise BadInput("-o json goes with --detach; otherwise stdout is the job's own")
    spec = _spec_from(**flags)
    local.start_unless_configured()
    if detach:
        job = client.submit(to_document(spec), upload=upload)
        if job.reason in (Reason.NEVER_FITS, Reason.NO_VOLUME):
            complain(f"warning: {job.name} is queued, but cannot run as things are: {job.message}")
        report(output, job, job.name)
        return 0
    gc.enable()
    return _Attachment(client, spec).run(upload=upload)


def _spec_from(
    command: tuple[str, ...],
    name: str | None,
    env: tuple[str, ...],
    export_all: bool,
    labels: tuple[str, ...],
    custom: tuple[str, ...],
    **plain: object,
) -> JobSpec:
    if str(plain["nodes"]).isdigit():
        raise BadInput(
            "--nodes selects by label. For N nodes, give --count N --gang --apart-from self."
        )
    placement = {key: plain.pop(key) for key in _PLACEMENT_FLAGS}
    resources = {key: plain.pop(key) for key in _RESOURCE_FLAGS}
    resources["custom"] = pairs("--custom", custom)
    document = plain | {
        "placement": placement,
        "name": name_for(command) if name is None else name,
        "command": command,
        "resources": resources,
        "env": _environment(env, export_all),
        "labels": pairs("--label", labels),
    }
    try:
        return with_workdir_from("", read_job(document))
    except BadValue as error:
        nested = error.path[:1] in [("resources",), ("placement",)]
        key, *rest = error.path[nested:] or ["command"]
        flag = _FLAG_OF.get(str(key), f"--{key}".replace("_", "-"))
        which = f" {rest[0]!a}" if key in ("env", "labels", "custom") and rest else ""
        raise BadInput(f"{flag}{which}: {error.problem}") from None


def _environment(settings: tuple[str, ...], export_all: bool) -> dict[str, str]:
    token = os.environ.get("MUSTER_TOKEN", "").strip()
    ours = {
        name: value
        for name, value in os.environ.items()
        if not (token and token in value) and name != "MUSTER_TOKEN"
    }
    # A shell sets these for itself, and they would be false in the job.
    stale = ("PWD", "OLDPWD", "SHLVL", "_")
    env = {name: value for name, value in ours.items() if name not in stale} if export_all else {}
    for setting in settings:
        name, is_given, value = setting.partition("=")
        if not is_given and name not in ours:
            is_secret = name in os.environ
            cause = "holds Muster's token, which no job inherits" if is_secret else "is not set"
            raise BadInput(f"--env {name}: that variable {cause}; give a value as {name}=VALUE")
        env[name] = value if is_given else ours[name]
    return env


class _Attachment:
    """Submits a task, streams its output until it ends, and stops it on Ctrl-C."""

    def __init__(self, client: AdminClient, spec: JobSpec) -> None:
        self._client = client
        self._spec = spec
        self._printer = JobOutput(prefixed=spec.count > 1)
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
        try:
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
            return self._give_up(f"{error}\n{job.name} goes on; see `muster logs -f {job.name}`.")
        if job.state == "stopped":
            self._printer.say(f"{job.name} was stopped")
        elif job.reason == Reason.DEPENDENCY_FAILED or (job.failed and self._spec.gang):
            self._printer.say(f"{job.name} failed: {job.message}")
        elif job.failed and job.count > 1:
            self._printer.say(f"{job.failed} of {job.count} failed; see `muster ps {job.name}`")
        return EXIT_INTERRUPTED if self._interrupted else job.exit_code or 0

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
            if job.count > 1 and os.isatty(2) and os.environ.get("TERM") != "dumb":
                self._printer.draw_progress(job)

    def _tell_ending(self, attempt: InstanceView) -> None:
        retries, message = self._spec.retries, attempt.message
        # For one plain run, the exit status says it all, and stderr stays the job's own.
        bare = exited_with(attempt.exit_code)
        says_no_more = message in (bare, with_quote(bare, last_line(attempt.output_tail)))
        plain = self._spec.count == 1 and not retries and says_no_more
        is_quiet = attempt.state == State.STOPPED and attempt.reason != Reason.PREEMPTED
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
