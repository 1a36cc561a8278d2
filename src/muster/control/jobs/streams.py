"""Which attempt a stream goes into, and the event that it leaves."""

import shlex

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import Refused
from muster.model.records import Attempt
from muster.model.wire.features import STREAMS
from muster.model.wire.streams import LONGEST_QUOTE, Attach, Exec, Forward, Opening, Signal, Step


def attempt_for(job: LiveJob, position: int | None) -> Attempt | None:
    """The instance's attempt that is most likely to last, or else that of the lowest to run."""
    attempts = job.all_attempts() if position is None else job.attempts.get(position, ())
    return min(
        attempts,
        key=lambda a: (bool(a.stop_reason), not (a.seen and a.seen.pid), not a.healthy, a.index),
        default=None,
    )


def can_take(attempt: Attempt, opening: Opening) -> bool:
    """A command that takes input starts only once that is attached."""
    return isinstance(opening, Attach) or bool(attempt.seen and attempt.seen.pid)


def check(cluster: Cluster, job: LiveJob, attempt: Attempt, opening: Opening) -> None:
    name, spec = job.record.name, job.versions[attempt.version].spec
    if STREAMS not in cluster.nodes[attempt.node].record.offer.features:
        message = f"{name} is on {attempt.node}, whose agent is too old for this; upgrade it"
        raise Refused("old_agent", message)
    if isinstance(opening, Attach) and not (spec.stdin or spec.tty):
        raise Refused("no_input", f"{name} takes no input")
    if isinstance(opening, Forward) and opening.port not in attempt.grant.ports:
        raise Refused("no_such_port", f"{name} has no port named {opening.port!a}")


def note(cluster: Cluster, attempt: Attempt, opening: Opening, user: str) -> None:
    """Only admins see the command."""
    quote = ""
    if isinstance(opening, Exec):
        cause, deed = "exec", "ran a command in it"
        quote = ascii(shlex.join(opening.argv)[:LONGEST_QUOTE])[1:-1]
    elif isinstance(opening, Step):
        cause, deed = "step", "launched a step in it"
        quote = opening.command if opening.command.isprintable() else ascii(opening.command)
    elif isinstance(opening, Forward):
        cause, deed = "forward", f"connected to its port {opening.port}"
    elif isinstance(opening, Signal):
        whom = {"command": "its command", "steps": "its steps", "all": "all its processes"}
        cause, deed = "signal", f"sent {opening.name} to {whom[opening.to]}"
    else:
        cause, deed = "attach", "attached to its input"
    if job := cluster.jobs.get(attempt.job_id):
        cluster.events.of_attempt(job.record, attempt, "entered", cause, f"{user} {deed}", quote)
