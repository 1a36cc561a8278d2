"""Puts the rules' own verdicts into words, so that an explanation cannot differ from a decision."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from muster.model.decisions import Miss, Refusal, RuleCount, ScorePart
from muster.model.wording import counted
from muster.scheduler.rules.base import Filter, Score
from muster.scheduler.rules.hardware import ExactFit
from muster.scheduler.rules.inputs import ALL, Usage
from muster.scheduler.table import Column, NodeTable

CANDIDATES = 3
NEAR_MISSES = 3
Misfit = Callable[[int], str]  # Why the exact fit fails on a row.


def refusal(table: NodeTable, filters: Sequence[Filter], misfit: Misfit | None) -> Refusal:
    """A node that is closed or out for good is counted once; an open one, for all it lacks."""
    nodes, left = Usage(table, ALL), table.present
    counts: list[RuleCount] = []

    def count(rule: Filter, verdict: Column, never: bool) -> Column:
        refused = left & np.logical_not(verdict)
        if number := int(np.count_nonzero(refused)):
            message = f"{counted(number, 'node')} with {rule.problem(nodes, refused, never)}"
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
    message = "; ".join(one.message for one in counts)
    return Refusal(table.generation, table.count, int(fits.sum()), never, counts, message)


def near_misses(
    table: NodeTable, filters: Sequence[Filter], misfit: Misfit
) -> Iterator[tuple[int, list[tuple[Filter, Miss]]]]:
    """The rows that came closest, each with the filters that refused it."""
    nodes = Usage(table, ALL)
    distance = np.where(table.present, 0.0, np.inf)
    for rule in filters:
        # To be out for good is further than any amount of waiting, and by a label further still.
        for_good = np.logical_not(rule.could_pass(nodes)) * (100 if rule.reads_usage else 10_000)
        distance += np.logical_not(rule.passes(nodes)) * (1 + rule.shortfall(nodes) + for_good)
    for row in np.argsort(distance, kind="stable")[: min(NEAR_MISSES, table.count)].tolist():
        node = Usage(table, row)
        misses = [(rule, rule.miss(node)) for rule in filters if not rule.passes(node)]
        if not misses and (problem := misfit(row)):
            misses = [(ExactFit(), Miss(ExactFit.code, f"has {problem}"))]
        yield row, misses


def score_parts(table: NodeTable, row: int, scorers: Sequence[Score]) -> list[ScorePart]:
    node = Usage(table, row)
    return [part for rule in scorers if (part := rule.part(node))]
