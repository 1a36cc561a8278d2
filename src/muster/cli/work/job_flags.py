"""The flags that describe a job."""

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any

import click

from muster.cli.common.flags import pairs, parsed
from muster.cli.common.options import Command
from muster.model.quantities import Duration

_RESOURCE_FLAGS = ("cpu", "cores", "memory", "gpu", "gpu_model", "numa")


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


resource_options = _together(
    click.option(
        "--cpu",
        metavar="N",
        help="CPU threads to reserve, such as 4 or 0.5. A task that gives none gets 1.",
    ),
    click.option(
        "--cores",
        metavar="N",
        help="Whole physical cores that no other job may use. Give this or --cpu.",
    ),
    click.option(
        "--gpu", metavar="N", help="The number of GPUs, or a fraction of one, such as 0.25."
    ),
    click.option(
        "--gpu-model",
        metavar="MODEL",
        multiple=True,
        help="Accept only this GPU model, such as A100, or any of those given.",
    ),
    click.option(
        "--numa",
        metavar="prefer|single|any",
        help="Keep cores, memory and GPUs in one NUMA node: if possible (prefer), always (single), "
        "or without binding memory (any). [default: prefer]",
    ),
    click.option(
        "--memory", metavar="SIZE", help="Memory to reserve, such as 512M. It is also a hard limit."
    ),
    click.option(
        "--custom",
        metavar="NAME=N",
        multiple=True,
        help="Reserve N units of a resource that a plug-in provides.",
    ),
)
# A shell is one instance that runs once, so it lacks these.
batch_options = _together(
    click.option(
        "--script", metavar="FILE", help="Run a copy of this script, with COMMAND as its arguments."
    ),
    click.option(
        "--requeue",
        is_flag=True,
        help="Run the task again if its node fails. For tasks that resume from a checkpoint.",
    ),
    click.option(
        "--continuations",
        metavar="N",
        help="Start the task again when it reaches its time limit, up to N times.",
    ),
    click.option(
        "--warn",
        metavar="SIGNAL@DURATION",
        help="Send a signal this long before the time limit, as in USR1@2m.",
    ),
    click.option(
        "--indexes",
        metavar="LIST",
        help="Run an instance for each of these indexes, as in 1-96:2,100 (:2 is a step).",
    ),
    click.option(
        "--each",
        metavar="FILE",
        help="Run an instance for each line of FILE. It gets the line in MUSTER_ITEM.",
    ),
    click.option(
        "--count", metavar="N", help="Run N instances. Each gets its index in MUSTER_INDEX."
    ),
    click.option("--parallel", metavar="N", help="Run at most N instances at a time."),
    click.option("--retries", metavar="N", help="Try a failed instance up to N more times."),
    click.option("--gang", is_flag=True, help="Make all instances start, fail and retry together."),
    click.option(
        "--head-only",
        is_flag=True,
        help="In a gang, run the command only in index 0. The others just hold resources.",
    ),
    click.option(
        "--preemptible",
        is_flag=True,
        help="Let a job of higher priority stop this one, which is then queued again.",
    ),
    click.option(
        "--revocable",
        is_flag=True,
        help="Run on spare CPU. The job is stopped and queued again when that CPU is needed.",
    ),
)
job_options = _together(
    click.option("--name", metavar="NAME", help="The job's name. [default: from the command]"),
    click.option(
        "--time", metavar="DURATION", help="Stop an attempt after this long, such as 1h30m."
    ),
    click.option(
        "--grace",
        metavar="DURATION",
        help="How long a stop waits between SIGTERM and SIGKILL. [default: 30s]",
    ),
    click.option(
        "--priority", metavar="N", help="Jobs with a higher priority start first. [default: 0]"
    ),
    click.option(
        "--after",
        metavar="JOB",
        multiple=True,
        help="Start only after JOB has succeeded. JOB:any, JOB:failed and JOB:started wait for it "
        "to end, fail or start.",
    ),
    click.option(
        "--not-before",
        metavar="TIME",
        help="Do not start before this time, such as 2030-01-31T18:00, or +2h from now.",
    ),
    click.option("--image", metavar="NAME", help="Run the job in this container image."),
    click.option(
        "--upload",
        is_flag=True,
        help="Upload the working directory, up to 100 MiB, and run the job in the copy.",
    ),
    click.option(
        "--port",
        "ports",
        metavar="NAME",
        multiple=True,
        help="Give the job a free port, with its number in PORT_<NAME>.",
    ),
    click.option(
        "--volume",
        "volumes",
        metavar="NAME",
        multiple=True,
        help="Use this volume. The job gets its path in VOLUME_<NAME>.",
    ),
    click.option(
        "--nodes", metavar="SELECTOR", help="Run only on nodes whose labels match, as in zone=a."
    ),
    click.option(
        "--prefer",
        metavar="SELECTOR",
        multiple=True,
        help="Prefer nodes whose labels match, if they have room.",
    ),
    click.option(
        "--tolerate", metavar="TAINT", multiple=True, help="Also allow nodes that have this taint."
    ),
    click.option(
        "--spread",
        metavar="LABEL",
        multiple=True,
        help="Spread instances evenly over the values of this node label, or over nodes with "
        "'node'.",
    ),
    click.option(
        "--apart-from",
        metavar="JOB",
        multiple=True,
        help="Do not share a node with JOB. With 'self', each instance gets a different node.",
    ),
    click.option(
        "--near",
        metavar="JOB",
        multiple=True,
        help="Run on the same node as JOB, or in the same zone with 'db by zone'.",
    ),
    click.option("--label", "labels", metavar="K=V", multiple=True, help="Label the job."),
    click.option(
        "--workdir",
        metavar="DIR",
        help="The directory that the job runs in. [default: this directory]",
    ),
    click.option(
        "-e",
        "--env",
        metavar="K[=V]",
        multiple=True,
        help="Set a variable. With only a name, pass on its value from your environment.",
    ),
    click.option(
        "--secret",
        "secrets",
        metavar="[K=][file:]NAME",
        multiple=True,
        help="Give the job a secret in a variable, or with file: the path of a file that holds it.",
    ),
    click.option(
        "--export-all", is_flag=True, help="Pass on all your environment variables, not only PATH."
    ),
    click.option(
        "--log-file",
        metavar="PATTERN",
        help="Also append output to this file. The path may contain {job}, {number}, {index} and "
        "{node}.",
    ),
    click.option(
        "--credential",
        is_flag=True,
        help="Give the job a token, so that it can run muster commands as you.",
    ),
    click.option(
        "--see-all-gpus",
        is_flag=True,
        help="Let the job open every GPU of its node, not only its own. For admins.",
    ),
    click.option(
        "--reconnect-within",
        metavar="DURATION",
        help="Stop a job that takes your input once you have been disconnected this long. "
        "[default: 1m]",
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
