"""Which of an allocation's nodes, CPUs and cards a step's tasks get."""

import time
from itertools import chain, zip_longest
from typing import NamedTuple

from muster.errors import BadInput
from muster.slurm import hostlists
from muster.slurm.flags import Given
from muster.slurm.messages import say, warn
from muster.slurm.stepping.allocations import Allocation
from muster.slurm.stepping.shares import CARDS, CPUS, Shares
from muster.slurm.submitting import environment
from muster.slurm.submitting.layout import (
    TWO_BINDINGS,
    generic_resources,
    gpus,
    node_range,
    spread,
)
from muster.slurm.submitting.options import count, distribution, read

_RETRY_S = 0.25


class Task(NamedTuple):
    node: int  # Its place among the allocation's.
    local_id: int
    cards: list[int] | None  # Places among the node's. None is all.


class Step:
    def __init__(self, allocation: Allocation, options: Given) -> None:
        self._allocation, self._options, names = allocation, options, allocation.nodes
        self._cpus, self._cards = (
            allocation.number("CPUS_ON_NODE"),
            allocation.number("GPUS_ON_NODE"),
        )
        listed = hostlists.expand(options.get("nodelist", ""))
        excluded = hostlists.expand(options.get("exclude", ""))
        if strangers := set(listed) - set(names):
            raise self._allocation.refusal(f"{min(strangers)} is not one of its nodes")
        self._required = [n for n, name in enumerate(names) if name in listed]
        self._allowed = [n for n, name in enumerate(names) if name not in excluded]
        self._gpus, self._gpus_per_node = (
            read(options, name, gpus) for name in ("gpus", "gpus-per-node")
        )
        if (resources := read(options, "gres", generic_resources)) is not None:
            self._gpus_per_node = resources.get("gpu", ("", 0))
        self.tasks_per_node = self._count_tasks(len(names))
        most, asked = self.tasks_per_node[0], read(options, "cpus-per-task", count)
        inherited = allocation.number("CPUS_PER_TASK")
        self.cpus_per_task = asked or (inherited if 0 < inherited * most <= self._cpus else 1)
        self._overlaps = not options.keys().isdisjoint(("overlap", "overcommit")) or bool(
            allocation.number("OVERCOMMIT")
        )
        if self._cpus and most * self.cpus_per_task > self._cpus and not self._overlaps:
            raise self._allocation.refusal("More processors requested than permitted")
        self._tasks_per_card = read(options, "ntasks-per-gpu", count) or (
            0 if "gpus-per-task" in options else allocation.number("NTASKS_PER_GPU")
        )
        self._cards_per_task, self._cards_per_node = self._count_cards()

    @property
    def most_cpus(self) -> int:
        """On one node."""
        return min(self.tasks_per_node[0] * self.cpus_per_task, self._cpus or 1)

    @property
    def most_cards(self) -> int:
        return self._cards if self._cards_per_node is None else self._cards_per_node

    @property
    def threads(self) -> int:
        """The CPUs of a task, including those that it has by its GPUs or by --exclusive."""
        options, allocation, most = self._options, self._allocation, self.tasks_per_node[0]
        if "cpus-per-task" in options:
            return self.cpus_per_task
        per_card = read(options, "cpus-per-gpu", count) or allocation.number("CPUS_PER_GPU")
        wanted = per_card * self.most_cards // most or int(
            allocation.variables[environment.THREADS]
        )
        return max(min(wanted, self._cpus // most), 1)

    def place(self, shares: Shares | None) -> list[Task]:
        """The tasks, in order. With `shares`, it waits until other steps have left it room."""
        has_told = False
        while (cards := self._take(None if self._overlaps else shares)) is None:
            if not (has_told or "quiet" in self._options):
                say("step creation temporarily disabled, retrying (Requested nodes are busy)")
            has_told = True
            time.sleep(_RETRY_S)
        by_node = [
            [Task(node, n, self._cards_of(n, own)) for n in range(tasks)]
            for (node, own), tasks in zip(cards.items(), self.tasks_per_node, strict=True)
        ]
        way = read(self._options, "distribution", distribution)
        if (way or self._allocation.variables.get("SLURM_DISTRIBUTION")) == "cyclic":
            return [task for task in chain.from_iterable(zip_longest(*by_node)) if task]
        return list(chain.from_iterable(by_node))

    def _cards_of(self, local_id: int, cards: list[int] | None) -> list[int] | None:
        """A task's, among those that the step has on its node."""
        if cards and self._tasks_per_card:
            return [cards[local_id // self._tasks_per_card % len(cards)]]
        each = self._cards_per_task
        return cards[local_id * each : (local_id + 1) * each] if cards and each else cards

    def _take(self, shares: Shares | None) -> dict[int, list[int] | None] | None:
        """The nodes, each with its cards. Those with the most CPUs free are chosen."""
        wanted, cards = len(self.tasks_per_node), self._cards_per_node
        if shares is None:
            nodes = list(dict.fromkeys([*self._required, *self._allowed]))[:wanted]
            return {node: None if cards is None else list(range(cards)) for node in sorted(nodes)}
        with shares.turn():
            among = (
                self._required
                if len(self._required) == wanted
                else {*self._required, *self._allowed}
            )
            cpus = {node: shares.free(node, CPUS, self._cpus) for node in among}
            free = {node: shares.free(node, CARDS, self._cards if cards else 0) for node in among}
            able = (node for node in among if len(free[node]) >= (cards or 0))
            ranked = sorted(able, key=lambda n: (n not in self._required, -len(cpus[n]), n))
            nodes = sorted(ranked[:wanted])
            needs = dict(
                zip(nodes, (n * self.cpus_per_task for n in self.tasks_per_node), strict=False)
            )
            is_short = any(
                len(cpus[node]) < min(needed, self._cpus) for node, needed in needs.items()
            )
            if is_short or len(nodes) < wanted or not needs.keys() >= set(self._required):
                return None
            for node, needed in needs.items():
                shares.take(node, CPUS, cpus[node][:needed])
                shares.take(node, CARDS, free[node][:cards])
        return {node: None if cards is None else free[node][:cards] for node in nodes}

    def _count_tasks(self, all_nodes: int) -> list[int]:
        options, allocation = self._options, self._allocation
        given, per_node = (
            read(options, "nodes", node_range),
            read(options, "ntasks-per-node", count),
        )
        nodes = min(given[1], max(given[0], len(self._allowed))) if given else len(self._allowed)
        nodes = max(nodes, len(self._required))
        if not 0 < nodes <= len({*self._allowed, *self._required}):
            raise self._allocation.refusal(
                f"Only allocated {len(self._allowed)} nodes, asked for {nodes}"
            )
        tasks = read(options, "ntasks", count) or (per_node or 0) * nodes
        if not tasks and (per_card := read(options, "ntasks-per-gpu", count)):
            on_each = self._gpus_per_node[1] if self._gpus_per_node else self._cards
            tasks = per_card * (self._gpus[1] if self._gpus else on_each * nodes)
        if not tasks and nodes == all_nodes and allocation.number("NTASKS"):
            as_in_job = environment.unrepeated(allocation.variables.get("SLURM_TASKS_PER_NODE", ""))
            if len(as_in_job) == nodes and sum(as_in_job) == allocation.number("NTASKS"):
                return as_in_job
        tasks = tasks or allocation.number("NTASKS") or nodes
        if tasks < nodes and (given or tasks < len(self._required)):
            warn(f"can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}")
        self._required = self._required[:tasks]
        return spread(tasks, min(nodes, tasks), per_node)

    def _count_cards(self) -> tuple[int, int | None]:
        """For each task, or else zero; and for each node, or else None for all."""
        options, tasks = self._options, self.tasks_per_node
        per_task, in_all, per_node = (
            read(options, "gpus-per-task", gpus),
            self._gpus,
            self._gpus_per_node,
        )
        if per_task and self._tasks_per_card:
            raise BadInput(TWO_BINDINGS)
        if in_all and 0 < in_all[1] < len(tasks):
            raise self._allocation.refusal(
                f"--gpus is less than one for each of its {len(tasks)} nodes"
            )
        on_each = per_node[1] if per_node else -(-in_all[1] // len(tasks)) if in_all else None
        if self._tasks_per_card and on_each is None:
            on_each = min(-(-tasks[0] // self._tasks_per_card), self._cards or 1)
        each = per_task[1] if per_task else self._allocation.number("GPUS_PER_TASK")
        if each and not per_task and (on_each is not None or each * tasks[0] > self._cards):
            each = 0  # The job's does not suit this step.
        on_each = max(on_each or 0, each * tasks[0]) if each else on_each
        if (on_each or 0) > self._cards:
            raise self._allocation.refusal(
                f"it asks for {on_each} GPUs on a node, and the job has {self._cards}"
            )
        return each, on_each
