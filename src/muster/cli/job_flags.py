"""The flags that describe a job."""

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any

import click

from muster.cli.flags import pairs, parsed
from muster.cli.options import Command
from muster.model.quantities import Duration

_RESOURCE_FLAGS = ("cpu", "cores", "memory", "gpu", "gpu_model", "numa")


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


resource_options = _together(
    click.option("--cpu", metavar="X", help="Threads to reserve, such as 4 or 0.5. [default: 1]"),
    click.option("--cores", metavar="N", help="Whole cores to have alone, instead of --cpu."),
    click.option("--gpu", metavar="X", help="Whole cards, or a fraction of one."),
    click.option(
        "--gpu-model", metavar="MODEL", multiple=True, help="Such as A100. Any one given."
    ),
    click.option(
        "--numa", metavar="prefer|single|any", help="Keep to one NUMA node. [default: prefer]"
    ),
    click.option("--memory", metavar="Q", help="Memory to reserve and be held to, such as 512M."),
    click.option(
        "--custom", metavar="NAME=N", multiple=True, help="So much of a provider's resource."
    ),
)
# A shell is one instance that runs once, so it lacks these.
batch_options = _together(
    click.option("--script", metavar="FILE", help="Run a copy of this, with COMMAND as arguments."),
    click.option("--requeue", is_flag=True, help="It can resume: run it again if its node fails."),
    click.option(
        "--continuations", metavar="N", help="At its time limit start it again, up to N times."
    ),
    click.option(
        "--warn", metavar="SIGNAL@D", help="Signal it before its time limit, as in USR1@2m."
    ),
    click.option("--indexes", metavar="LIST", help="Run these instances, as in 1-96:2,100."),
    click.option("--each", metavar="FILE", help="Run an instance for each line, as MUSTER_ITEM."),
    click.option("--count", metavar="N", help="Run N instances, told apart by MUSTER_INDEX."),
    click.option("--parallel", metavar="N", help="Run at most N at a time."),
    click.option("--retries", metavar="N", help="Try a failed instance N more times."),
    click.option("--gang", is_flag=True, help="All instances start, fail and retry together."),
    click.option("--head-only", is_flag=True, help="In a gang, only index 0 runs the command."),
    click.option(
        "--preemptible", is_flag=True, help="Give way to higher priority, and start again."
    ),
    click.option(
        "--revocable", is_flag=True, help="Use spare CPU, and start again if it is needed."
    ),
)
job_options = _together(
    click.option("--name", metavar="NAME", help="The job's name. [default: from the command]"),
    click.option("--time", metavar="D", help="Stop an attempt after this long, such as 1h30m."),
    click.option("--grace", metavar="D", help="From SIGTERM to SIGKILL. [default: 30s]"),
    click.option("--priority", metavar="N", help="Higher goes first. [default: 0]"),
    click.option(
        "--after",
        metavar="JOB",
        multiple=True,
        help="Once it has succeeded. Or JOB:any, JOB:failed, JOB:started.",
    ),
    click.option("--not-before", metavar="TIME", help="Such as 2030-01-31T18:00, or +2h from now."),
    click.option("--image", metavar="NAME", help="Run it in this container image."),
    click.option(
        "--upload", is_flag=True, help="Run it in a copy of the directory, up to 100 MiB."
    ),
    click.option(
        "--port", "ports", metavar="NAME", multiple=True, help="A free port as PORT_<NAME>."
    ),
    click.option(
        "--volume", "volumes", metavar="NAME", multiple=True, help="Its path is VOLUME_<NAME>."
    ),
    click.option(
        "--nodes", metavar="SELECTOR", help="Only nodes whose labels match, as in zone=a."
    ),
    click.option(
        "--prefer", metavar="SELECTOR", multiple=True, help="Such nodes if they have room."
    ),
    click.option("--tolerate", metavar="TAINT", multiple=True, help="Also nodes with this taint."),
    click.option(
        "--spread", metavar="LABEL", multiple=True, help="Evenly over its values, or 'node'."
    ),
    click.option("--apart-from", metavar="JOB", multiple=True, help="Not beside JOB, or 'self'."),
    click.option("--near", metavar="JOB", multiple=True, help="Beside JOB, or as in 'db by zone'."),
    click.option("--label", "labels", metavar="K=V", multiple=True, help="Label the job."),
    click.option("--workdir", metavar="DIR", help="Where it runs. [default: this directory]"),
    click.option(
        "-e", "--env", metavar="K[=V]", multiple=True, help="Set a variable, or pass yours."
    ),
    click.option(
        "--secret",
        "secrets",
        metavar="[K=][file:]NAME",
        multiple=True,
        help="Set a variable to a secret, or to the path of a file with it.",
    ),
    click.option("--export-all", is_flag=True, help="Pass all your variables, not only PATH."),
    click.option(
        "--log-file",
        metavar="PATTERN",
        help="Also write output here: {job} {number} {index} {node}.",
    ),
    click.option("--credential", is_flag=True, help="Let it run muster commands, as you."),
    click.option(
        "--see-all-gpus", is_flag=True, help="For admins: it can open every card, held or not."
    ),
    click.option(
        "--reconnect-within",
        metavar="D",
        help="With input, stop it if you are gone this long. [default: 1m]",
    ),
)


def with_zone(time: str | None) -> str | None:
    """Completes a time that is typed as local, or as a delay from now."""
    if time and time.startswith("+"):
        delay = timedelta(milliseconds=parsed("--not-before", time[1:], Duration))
        return (datetime.now(UTC) + delay).isoformat()
    with contextlib.suppress(ValueError, OverflowError):  # Reading it as a key will say why.
        return time and datetime.fromisoformat(time).astimezone().isoformat()
    return time


def take_resources(flags: dict[str, Any]) -> dict[str, object]:
    """Removes `resource_options` from `flags`, and returns those given as a job file has them."""
    resources = {key: flags.pop(key) for key in _RESOURCE_FLAGS}
    resources["custom"] = pairs("--custom", flags.pop("custom"))
    return {key: value for key, value in resources.items() if value not in (None, (), {})}
