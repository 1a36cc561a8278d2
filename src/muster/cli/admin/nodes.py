"""`cordon`, `uncordon`, `drain`, `forget` and `roll-call`."""

import time

import click

from muster.cli.common.flags import parsed
from muster.cli.common.options import client_options, complete_node, node_argument, output_option
from muster.cli.common.output import complain, report, show_json, show_table
from muster.cli.common.waiting import NO_PLACE, News
from muster.client.admin import AdminClient
from muster.errors import MusterError, NotFound, Unavailable
from muster.model.api import nodes as api
from muster.model.api.jobs import InstanceView
from muster.model.api.nodes import NodeView, Roll
from muster.model.quantities import Duration
from muster.model.wording import counted

Watched = dict[str | None, tuple[InstanceView, News]]  # By attempt.
_POLL_S = 0.2
reason_option = click.option(
    "--reason", metavar="TEXT", default="", help="A note for `muster nodes` to show."
)


@click.command()
@node_argument
@reason_option
@output_option
@client_options
def cordon(client: AdminClient, node: str, reason: str, output: str) -> None:
    """Give a node no new work.

    Work that is running there goes on. If the node is being drained, the drain is called off.
    """
    report(output, client.call(api.CORDON, api.CordonBody(reason), node=node), f"{node} cordoned")


@click.command()
@node_argument
@output_option
@client_options
def uncordon(client: AdminClient, node: str, output: str) -> None:
    """Open a cordoned or drained node to work again."""
    view = client.call(api.UNCORDON, node=node)
    outcome = f"still closed: {view.message}" if view.closed_by else "open"
    report(output, view, f"{node} is {outcome}")


@click.command()
@node_argument
@reason_option
@click.option("--deadline", metavar="DURATION", help="Stop whatever is left after this long.")
@click.option(
    "-d", "--detach", is_flag=True, help="Return without waiting for the node to be empty."
)
@output_option
@client_options
def drain(
    client: AdminClient, node: str, reason: str, deadline: str | None, detach: bool, output: str
) -> None:
    """Empty a node, and leave it cordoned.

    Each service instance is stopped once its replacement is healthy. Tasks may finish. Ctrl-C only
    detaches; `muster uncordon` calls the drain off.
    """
    body = api.DrainBody(reason, parsed("--deadline", deadline, Duration | None))
    view = client.call(api.DRAIN, body, node=node)
    if detach:
        return report(output, view, f"{view.name} is draining")
    try:
        view = _watch_drain(client, view, has_deadline=deadline is not None)
    except KeyboardInterrupt:
        complain(f"the drain goes on; `muster uncordon {node}` calls it off")
        raise
    except NotFound:
        return report(output, view, f"{view.name} was forgotten")
    if view.scheduling == "open" or view.attempts or view.orphans:
        raise MusterError("called_off", f"the drain of {node} was called off")
    report(output, view, f"{view.name} is drained; `muster uncordon {node}` opens it again")


@click.command()
@node_argument
@click.option(
    "--force",
    is_flag=True,
    help="Forget a node even if it is connected and has work, which is ended.",
)
@output_option
@client_options
def forget(client: AdminClient, node: str, force: bool, output: str) -> None:
    """Declare that a node is gone for good.

    This cannot be undone. Its tasks are lost, its services are replaced, and its credential is
    revoked. If the node does come back, its agent stops everything and exits.
    """
    view = client.call(api.FORGET, api.ForgetBody(force), node=node)
    lost = f", with {counted(view.attempts, 'attempt')}" if view.attempts else ""
    report(output, view, f"{view.name} forgotten{lost}")


@click.command()
@click.argument("nodes", metavar="[NODE]...", nargs=-1, shell_complete=complete_node)
@click.option(
    "--stop-orphans",
    is_flag=True,
    help="Stop orphans: work on a node that the server's database does not list.",
)
@output_option
@client_options
def roll_call(client: AdminClient, nodes: tuple[str, ...], stop_orphans: bool, output: str) -> int:
    """Check that nodes run what the server's database says, and repair it.

    The server does this every few seconds anyway. Exits with 1 if a node does not answer.
    """
    rolls = client.call(api.ROLL_CALL, api.RollCallBody(nodes, stop_orphans))
    if output == "json":
        show_json(rolls)
    elif not show_table(["NODE", "ATTEMPTS", "ORPHANS", "RESULT"], [rolls], _roll_cells):
        complain("no node has joined")
    if stop_orphans and any(roll.orphans for roll in rolls):
        complain("the orphans have been told to stop")
    return int(not all(roll.answered for roll in rolls))


def _roll_cells(roll: Roll) -> list[object]:
    result = "agrees with the server" if roll.answered else "did not answer"
    if roll.repairs:
        result = f"{counted(roll.repairs, 'repair')}; see `muster events --node {roll.node}`"
    return [roll.node, roll.attempts, roll.orphans, result]


def _watch_drain(client: AdminClient, view: NodeView, *, has_deadline: bool) -> NodeView:
    node, hinted = view.name, set()
    watched: Watched = {}
    while view.scheduling == "draining":
        try:
            view = client.call(api.NODE, node=node)
            watched = _narrate(client, node, watched)
        except Unavailable as error:
            client.calls.sit_out(error)
        hint = ""
        if view.state == "unreachable":
            hint = f"{node} is not empty until it is back and says so, or `muster forget {node}`"
        elif not has_deadline and any(
            attempt.reason in NO_PLACE for attempt, _ in watched.values()
        ):
            hint = "what has no place elsewhere stays until it has; --deadline would stop it"
        if hint and hint not in hinted:
            hinted.add(hint)
            complain(hint)
        if view.scheduling == "draining":
            time.sleep(_POLL_S)
    return view


def _narrate(client: AdminClient, node: str, before: Watched) -> Watched:
    """Prints what is new about the attempts on a node, and returns those that are still there."""
    now: Watched = {}
    for page in client.instance_pages(None, fold=False, node=node):
        for attempt in page:
            _, news = before.get(attempt.attempt_id, (attempt, News()))
            now[attempt.attempt_id] = (attempt, news)
            words = attempt.state + (attempt.message and f": {attempt.message}")
            if news.is_due(words, attempt.state, attempt.reason, bool(attempt.message)):
                complain(f"{attempt.job}[{attempt.index}] is {words}")
    for attempt_id, (attempt, _) in before.items():
        if attempt_id not in now:
            complain(f"{attempt.job}[{attempt.index}] {_ending(client, attempt)}")
    return now


def _ending(client: AdminClient, gone: InstanceView) -> str:
    try:
        (why,) = client.why(gone.job_id, gone.index)
    except MusterError:  # An orphan, or its job has been deleted.
        return "has gone"
    ended = next((a for a in why.attempts if a.attempt_id == gone.attempt_id), None)
    words = f"{ended.state}" + (ended.message and f": {ended.message}") if ended else "has gone"
    return words + (f"; it is now on {why.node}" if why.node not in (None, gone.node) else "")
