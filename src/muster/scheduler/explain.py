"""Puts the rules' own verdicts into words, so that an explanation cannot differ from a decision."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from muster.model.decisions import Holder, Miss, Refusal, RuleCount, ScorePart
from muster.model.node import CPU, amount_for_json
from muster.model.request import Request
from muster.model.wire.attempts import Grant
from muster.model.wording import counted
from muster.scheduler.rules.base import Filter, Score
from muster.scheduler.rules.hardware import ExactFit
from muster.scheduler.rules.inputs import ALL, OneRow, Usage
from muster.scheduler.table import Column, NodeTable

CANDIDATES = 3
NEAR_MISSES = 3
MOST_HOLDERS = 5
Misfit = Callable[[int], str]  # Why the exact fit fails on a row.


class Resident(NamedTuple):
    """An instance that is charged to a node. A pod gives its name and namespace."""

    job: str
    owner: str
    request: Request
    grant: Grant | None


ResidentsOf = Callable[[str], Iterable[Resident]]  # By the node's name.


def refusal(
    table: NodeTable, filters: Sequence[Filter], misfit: Misfit | None, *, is_job: bool
) -> Refusal:
    """Counts the nodes that each filter refuses.

    A node that is closed, or could never take it, counts once. Any other counts for all it lacks.
    """
    nodes, left = Usage(table, ALL), table.present
    counts: list[RuleCount] = []

    def count(rule: Filter, verdict: Column, never: bool) -> Column:
        refused = left & np.logical_not(verdict)
        if number := int(np.count_nonzero(refused)):
            message = f"{counted(number, 'node')} with {rule.problem(nodes, refused, never)}"
            if setting := rule.asked_by(is_job):
                message += f" (see {setting})"
            counts.append(RuleCount(rule.code, number, never, message))
        return left & ~refused

    for rule in filters:
        if (verdict := rule.could_pass(nodes)) is not True:
            left = count(rule, verdict, True)
    never = not left.any()
    fits = left
    for rule in filters:
        remaining = count(rule, rule.passes(nodes), False)
        left, fits = left if rule.reads_usage else remaining, fits & remaining
    if misfit and len(rows := np.flatnonzero(fits)):
        message = f"{counted(len(rows), 'node')} with {misfit(int(rows[0]))}"
        counts.append(RuleCount(ExactFit.code, len(rows), False, message))
        fits = np.zeros(0)
    message = "; ".join(rule_count.message for rule_count in counts)
    return Refusal(table.generation, table.count, int(fits.sum()), never, counts, message)


def near_misses(
    table: NodeTable, filters: Sequence[Filter], misfit: Misfit
) -> Iterator[tuple[int, list[tuple[Filter, Miss]]]]:
    """The rows that came closest, each with the filters that refused it."""
    nodes = Usage(table, ALL)
    distance = np.where(table.present, 0.0, np.inf)
    for rule in filters:
        # "Never" ranks behind any "not yet", and a wrong label or taint behind too small a total.
        for_good = np.logical_not(rule.could_pass(nodes)) * (100 if rule.reads_usage else 10_000)
        distance += np.logical_not(rule.passes(nodes)) * (1 + rule.shortfall(nodes) + for_good)
    for row in np.argsort(distance, kind="stable")[: min(NEAR_MISSES, table.count)].tolist():
        node = Usage(table, row)
        misses = [(rule, rule.miss(node)) for rule in filters if not rule.passes(node)]
        if not misses and (problem := misfit(row)):
            misses = [(ExactFit(), Miss(ExactFit.code, f"has {problem}"))]
        yield row, misses


def holders(rule: Filter, resource: str | None, residents: Iterable[Resident]) -> list[Holder]:
    """The jobs that hold the most of what a rule found lacking."""
    amounts: Counter[tuple[str, str]] = Counter()
    instances: Counter[tuple[str, str]] = Counter()
    for job, owner, request, grant in residents:
        if held := rule.held_by(request):
            # Only the grant knows how many threads its cores came to.
            amounts[job, owner] += grant.cpu_milli if grant and resource == CPU else held
            instances[job, owner] += 1
    return [
        Holder(*key, instances[key], amount_for_json(resource, amount) if resource else None)
        for key, amount in amounts.most_common(MOST_HOLDERS)
    ]


def score_parts(table: NodeTable, row: int, scorers: Sequence[Score]) -> list[ScorePart]:
    node = OneRow(table, row)
    return [part for rule in scorers if (part := rule.part(node))]
