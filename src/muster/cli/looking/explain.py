"""`why` and `history`."""

from collections.abc import Iterator

import click
from msgspec.structs import replace

from muster.cli.common.options import client_options, job_argument, output_option
from muster.cli.common.output import (
    complain,
    printable,
    show,
    show_json,
    show_json_pages,
    show_table,
)
from muster.client.admin import AdminClient
from muster.model.api.base import PageQuery
from muster.model.api.jobs import JobView
from muster.model.api.nodes import HISTORY, ChangeView
from muster.model.api.why import Why
from muster.model.decisions import Decision, Holder, NearMiss, Refusal
from muster.model.node import IN_THOUSANDTHS, amount_in_words
from muster.model.wording import counted


@click.command()
@job_argument
@click.option("-i", "--index", type=int, metavar="N", help="Explain only this instance.")
@output_option
@client_options
def why(client: AdminClient, job: str, index: int | None, output: str) -> None:
    """Say why a job's instances wait, or went where they did.

    For a job with more than five instances, it explains the first that waits, the first that is
    placed, and the first that failed of each cause, for up to ten causes. With `muster kube`, JOB
    is NAMESPACE/POD.
    """
    answers = client.why(job, index)
    if output == "json":
        show_json(answers)
    elif answers:
        show("\n\n".join("\n".join(map(printable, lines)) for lines in _blocks(answers)))
        if told := sum(one.failed_alike + 1 for one in answers if one.failed_alike is not None):
            show(f"\n{_failures_in_all(client.job(job), job, told)}")
    else:
        found = client.job(job)
        complain(f"{job} has no instances" + (found.message and f": {found.message}"))


@click.command()
@click.argument("node")
@output_option
@client_options
def history(client: AdminClient, node: str, output: str) -> None:
    """List the changes behind the scheduler's view of a node."""
    pages = client.pages(HISTORY, PageQuery(), node=node)
    if output == "json":
        show_json_pages(pages)
    else:
        headings = ["GENERATION", "TIME", "CAUSE", "FREE AFTER", "CHANGE"]
        show_table(headings, pages, _change_cells)


def _change_cells(change: ChangeView) -> list[object]:
    free = ", ".join(f"{_amount(name, amount)} {name}" for name, amount in change.free.items())
    when = f"{change.time.astimezone():%Y-%m-%d %H:%M:%S}"
    return [change.generation, when, change.cause, free, change.message]


def _failures_in_all(job: JobView, reference: str, told: int) -> str:
    untold = f", {job.failed - told:,} of them not explained here" if job.failed > told else ""
    failed = f"{job.failed:,} of {job.count:,} instances failed{untold}"
    return f"{failed}. `muster ps {reference}` shows how each ended."


def _blocks(answers: list[Why]) -> Iterator[list[str]]:
    """The lines for each answer. Instances that wait for the same reason share one explanation."""
    told: Why | None = None
    for answer in answers:
        if told and told.queue and replace(answer, index=told.index, queue=told.queue) == told:
            yield [f"{answer.job}[{answer.index}]: {answer.state}, for the same reason"]
        else:
            yield list(_lines(told := answer))


def _lines(answer: Why) -> Iterator[str]:
    where = f" on {answer.node}" if answer.node else ""
    message = f": {answer.message}" if answer.message and not answer.refusal else ""
    name = answer.job if "/" in answer.job else f"{answer.job}[{answer.index}]"  # A pod has none.
    yield f"{name}: {answer.state}{where}{message}"
    if answer.failed_alike:
        yield f"  {counted(answer.failed_alike, 'other instance')} failed in the same way."
    if turn := answer.queue:
        yield f"  Number {turn.position:,} in the queue. Its owner's share is {turn.share:.1%}."
        if nodes := turn.reserved_nodes:
            more = f" and {len(nodes) - 5:,} more" if nodes[5:] else ""
            yield f"  Room is reserved for it on {', '.join(nodes[:5])}{more}."
        if turn.expected_start:
            yield f"  Expected to start by {turn.expected_start.astimezone():%Y-%m-%d %H:%M:%S}."
    if answer.refusal:
        yield from _refusal_lines(answer.refusal, updating=bool(answer.node))
    yield from _nearest_lines(answer.nearest)
    if answer.decision:
        yield from _decision_lines(answer.decision)
    if (basis := answer.topology) and (basis.generation or basis.report):
        version = f", with that node's NodeResourceTopology at version {basis.report}"
        report = version if basis.report else ""
        yield f"  Topology generation {basis.generation} ({basis.cache}){report}."
    if answer.attempts:
        yield "  Attempts:"
    for attempt in answer.attempts:
        ending = f": {attempt.message}" if attempt.message and attempt.finished_at else ""
        where = f"on {attempt.node}, generation {attempt.generation}"
        yield f"    {attempt.attempt_number}. {attempt.state} {where}{ending}"


def _refusal_lines(refusal: Refusal, *, updating: bool) -> Iterator[str]:
    subject = "its replacement" if updating else "it"
    seen = f"(generation {refusal.generation}, {counted(refusal.nodes, 'node')})"
    if not refusal.nodes:
        yield f"  Never, as things are: {refusal.message}."
    elif refusal.never:
        yield f"  Never, as things are: no node would take {subject} even if it were empty {seen}."
    else:
        yield f"  Not yet: no node can take {subject} now {seen}."
    for rule in refusal.rules:
        yield f"    {rule.message}"


def _nearest_lines(nearest: list[NearMiss]) -> Iterator[str]:
    if nearest:
        yield "  Nearest misses:"
    for near in nearest:
        for miss in near.misses:
            yield f"    {near.node}: {miss.message}"
            if miss.holders:
                holders = [_holder(holder, miss.resource) for holder in miss.holders]
                yield f"      held by {', '.join(holders)}"


def _holder(holder: Holder, resource: str | None) -> str:
    details = [holder.owner, counted(holder.instances, "instance")]
    if resource and holder.amount is not None:
        details.append(f"{_amount(resource, holder.amount)} {resource}")
    return f"{holder.job} ({', '.join(details)})"


def _decision_lines(decision: Decision) -> Iterator[str]:
    yield (
        f"  Placed at generation {decision.generation} (the node last reported at generation "
        f"{decision.report_generation}). {decision.feasible:,} of "
        f"{counted(decision.nodes, 'node')} could take it:"
    )
    for rank, candidate in enumerate(decision.candidates):
        tied = rank and candidate.score == decision.candidates[0].score
        role = "tied, but joined the cluster later" if tied else "runner-up" if rank else "chosen"
        yield f"    {candidate.node}, {role}, with {candidate.score:,.2f} points"
        for part in candidate.parts:
            yield f"      {part.points:+10,.2f}  {part.message}"


def _amount(resource: str, amount: float) -> str:
    return amount_in_words(resource, round(amount * 1000 if resource in IN_THOUSANDTHS else amount))
