"""`run` and `shell`."""

import contextlib
import gc
import os
from collections.abc import Collection
from typing import Any

import click

from muster.cli.common.flags import pairs
from muster.cli.common.options import client_options, output_option
from muster.cli.common.output import complain, report
from muster.cli.serving import local
from muster.cli.work.attachment import Attachment, tell_of_defaults
from muster.cli.work.job_flags import (
    batch_options,
    job_options,
    resource_options,
    take_resources,
    with_zone,
)
from muster.client.admin import AdminClient
from muster.client.submitting import name_for
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.documents.local_files import with_files_from, with_workdir_from
from muster.errors import BadInput
from muster.model.codec import to_document
from muster.model.given_variables import exportable, without_secrets
from muster.model.secrets import SecretUse
from muster.model.spec import Command, JobSpec
from muster.model.states import Reason

_PLACEMENT_FLAGS = ("nodes", "prefer", "tolerate", "spread", "apart_from", "near")
_FLAG_OF = {"command": "COMMAND", "labels": "--label", "ports": "--port", "volumes": "--volume"}
_FLAG_OF["secrets"] = "--secret"
# The node, or the image, may lack the shell that the user has here.
_START_A_SHELL = 'exec "$(command -v "$0" || command -v bash || echo sh)"'


@click.command(context_settings={"allow_interspersed_args": False})
@resource_options
@batch_options
@job_options
@click.option("-i", "--stdin", is_flag=True, help="Pass your standard input to the command.")
@click.option(
    "-t", "--tty", is_flag=True, help="Give the command a terminal, and pass your input to it."
)
@click.option("-d", "--detach", is_flag=True, help="Print the job's name and return at once.")
@output_option
@client_options
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
def run(client: AdminClient, detach: bool, upload: bool, output: str, **flags: Any) -> int:
    """Run a task, stream its output, and exit with its code.

    Ctrl-C stops the task. If your terminal or connection is lost, the task goes on running, unless
    it takes your input.
    """
    if not flags["command"] and flags["script"] is None:
        raise click.UsageError("Missing argument '-- COMMAND...'.")
    if output == "json" and not detach:
        raise BadInput("-o json goes with --detach; otherwise stdout is the job's own")
    if flags["stdin"] or flags["tty"]:
        if detach:
            raise BadInput("--detach leaves nobody to give input; `muster exec` gets inside later")
        if "-" in (flags["script"], flags["each"]):
            raise BadInput("standard input cannot be both the job's input and one of its files")
    spec = _spec_from(**flags)
    if "\n#SBATCH" in (spec.script or _start_of_script(spec.command)):
        remedy = "`muster slurm install DIR` gives you an sbatch that does"
        complain(f"warning: #SBATCH lines are not read; {remedy}")
    local.start_unless_configured()
    if detach:
        job = client.submit(to_document(spec), upload=upload)
        if job.reason in (Reason.NEVER_FITS, Reason.NO_VOLUME):
            complain(f"warning: {job.name} is queued, but cannot run as things are: {job.message}")
        tell_of_defaults(job)
        report(output, job, job.name)
        return 0
    gc.enable()
    return Attachment(client, spec).run(upload=upload)


@click.command(context_settings={"allow_interspersed_args": False})
@resource_options
@job_options
@client_options
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
def shell(client: AdminClient, upload: bool, command: tuple[str, ...], **flags: Any) -> int:
    """Open a shell on a node, with the resources that you ask for.

    The shell is a task like any other, and holds those resources until you exit. It is stopped if
    your connection is lost for more than a minute.
    """
    flags["name"] = flags["name"] or name_for(command or ["shell"])
    command = command or ("sh", "-c", _START_A_SHELL, os.environ.get("SHELL") or "bash")
    spec = _spec_from(command, tty=os.isatty(0), stdin=not os.isatty(0), **flags)
    local.start_unless_configured()
    gc.enable()
    return Attachment(client, spec).run(upload=upload)


def _spec_from(
    command: tuple[str, ...],
    name: str | None,
    env: tuple[str, ...],
    export_all: bool,
    labels: tuple[str, ...],
    secrets: tuple[str, ...],
    **plain: Any,
) -> JobSpec:
    if str(plain["nodes"]).isdigit():
        raise BadInput(
            "--nodes selects by label. For N nodes, give --count N --gang --apart-from self."
        )
    placement = {key: plain.pop(key) for key in _PLACEMENT_FLAGS}
    resources, script = take_resources(plain), plain.get("script")
    term = {"TERM": os.environ.get("TERM") or "xterm"} if plain["tty"] else {}
    if "" in (script, plain.get("each")):
        raise BadInput(f"--{'script' if script == '' else 'each'}: expected a file, got nothing")
    if (warn := plain.get("warn")) is not None:
        if "@" not in warn:
            raise BadInput("--warn: expected a signal and how long before the limit, as in USR1@2m")
        plain["warn"] = dict(zip(("signal", "before"), warn.split("@", 1), strict=True))
    sources = {
        variable or SecretUse.of(source).default_variable: source
        for variable, _, source in (text.rpartition("=") for text in secrets)
    }
    if len(sources) < len(secrets):
        raise BadInput("--secret: two of these give the same variable")
    document = plain | {
        "placement": placement,
        "not_before": with_zone(plain["not_before"]),
        "name": name_for(["sh", script] if script else command) if name is None else name,
        "command": command,
        "resources": resources,
        "env": term | _environment(env, export_all, sources),
        "secrets": sources or None,
        "labels": pairs("--label", labels),
    }
    try:
        return with_workdir_from("", read_job(with_files_from("", document)))
    except BadValue as error:
        nested = error.path[:1] in [("resources",), ("placement",)]
        key, *rest = error.path[nested:] or ["command"]
        flag = _FLAG_OF.get(str(key), f"--{key}".replace("_", "-"))
        which = f" {rest[0]!a}" if key in ("env", "labels", "custom") and rest else ""
        raise BadInput(f"{flag}{which}: {error.problem}") from None


def _start_of_script(command: Command) -> str:
    """The first lines of the file that `./job.sh` or `bash job.sh` would run, if there is one."""
    words = command[1:] if os.path.basename(command[0]) in ("sh", "bash", "zsh") else command
    with contextlib.suppress(OSError):
        if words and os.path.isfile(words[0]):
            with open(words[0], errors="replace") as file:
                return file.read(16_384)
    return ""


def _environment(
    settings: tuple[str, ...], export_all: bool, secrets: Collection[str]
) -> dict[str, str]:
    ours, env = without_secrets(os.environ), exportable(os.environ) if export_all else {}
    env = {name: value for name, value in env.items() if name not in secrets}
    for setting in settings:
        name, is_given, value = setting.partition("=")
        if not is_given and name not in ours:
            is_secret = name in os.environ
            cause = (
                "holds Muster's token or a secret, which no job inherits"
                if is_secret
                else "is not set"
            )
            raise BadInput(f"--env {name}: that variable {cause}; give a value as {name}=VALUE")
        env[name] = value if is_given else ours[name]
    return env
