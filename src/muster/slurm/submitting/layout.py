"""How many nodes and tasks a job has, and what it takes on each node.

Slurm can give a job a different amount on each node. A gang's members are alike, so tasks are
spread evenly, and every node is asked for what the fullest needs.
"""

import re
from dataclasses import dataclass, field

from muster.errors import BadInput
from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submitting.nodes import Nodes, Size
from muster.slurm.submitting.options import count, one_of, read

NO_SUCH_NODES = "Requested node configuration is not available"
TWO_BINDINGS = "--ntasks-per-gpu and --gpus-per-task are mutually exclusive"


@dataclass
class Layout:
    tasks_per_node: list[int]
    size: Size  # Of what it takes on each node.
    cpus_per_task: int
    gpu_model: str = ""
    custom: dict[str, int] = field(default_factory=dict)
    has_task_count: bool = False  # Otherwise it is one for each node.
    is_alone: bool = False  # On its nodes.

    @property
    def nodes(self) -> int:
        return len(self.tasks_per_node)


def spread(tasks: int, nodes: int, most_per_node: int | None = None) -> list[int]:
    """Tasks for each node. With a most, the first nodes are filled, as long as none stays empty."""
    if most_per_node is None:
        return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]
    if tasks > nodes * most_per_node:
        raise BadInput(f"{tasks} tasks do not fit on {nodes} nodes at {most_per_node} for each")
    extra = tasks - nodes
    return [
        1 + min(max(extra - node * (most_per_node - 1), 0), most_per_node - 1)
        for node in range(nodes)
    ]


def node_range(text: str) -> tuple[int, int]:
    low, _, high = text.partition("-")
    if count(low) > count(high or low):
        raise ValueError("expected MIN or MIN-MAX, with the lower first")
    return count(low), count(high or low)


def gpus(text: str) -> tuple[str, int]:
    """A model, perhaps empty, and a number."""
    model, _, number = text.rpartition(":")
    return model, 0 if number == "0" else count(number)


def mebibytes(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,12})(?:([KMGT])B?)?", text.upper())):
        raise ValueError("expected a whole number of megabytes, or one with K, M, G or T")
    return -(-(int(found[1]) << 10 * "KMGT".index(found[2] or "M")) // 1024)


class Planner:
    def __init__(self, options: Given, nodes: Nodes) -> None:
        self._options, self._nodes = options, nodes
        self._tasks = read(options, "ntasks", count)
        self._per_node = read(options, "ntasks-per-node", count)
        self._cpus_per_task = read(options, "cpus-per-task", count)
        self._cpus_per_gpu = read(options, "cpus-per-gpu", count)
        self._tasks_per_gpu = read(options, "ntasks-per-gpu", count)
        self._memory = {
            name: read(options, name, mebibytes) for name in ("mem", "mem-per-cpu", "mem-per-gpu")
        }
        self._custom = read(options, "gres", generic_resources) or {}
        asked = [read(options, name, gpus) for name in ("gpus", "gpus-per-node", "gpus-per-task")]
        asked[1] = self._custom.pop("gpu", None) or asked[1]
        self._gpus, self._gpus_per_node, self._gpus_per_task = (
            each[1] if each else 0 for each in asked
        )
        self._model = next((each[0] for each in asked if each and each[0]), "")
        if self._cpus_per_gpu and self._cpus_per_task:
            raise BadInput("--cpus-per-gpu and --cpus-per-task are mutually exclusive")
        if self._tasks_per_gpu and self._gpus_per_task:
            raise BadInput(TWO_BINDINGS)
        if self._tasks_per_gpu and self._gpus_per_node and not self._per_node:
            self._per_node = self._tasks_per_gpu * self._gpus_per_node
        if self._gpus and not (self._tasks or self._per_node):
            by_task = self._gpus // self._gpus_per_task if self._gpus_per_task else None
            self._tasks = self._gpus * self._tasks_per_gpu if self._tasks_per_gpu else by_task

    def plan(self) -> Layout:
        exclusive = read(self._options, "exclusive", one_of("", "exclusive", "user", "mcs"))
        if exclusive in ("user", "mcs"):
            raise BadInput(f"--exclusive={exclusive} is not supported; use plain --exclusive")
        layout = self._layout_on(self._node_count())
        self._check_gpus(layout)
        if exclusive is not None or 0 in self._memory.values():
            layout.is_alone = True
            whole = min(self._sizes_that_hold(layout.size), default=layout.size)
            if exclusive is not None:
                layout.size = layout.size._replace(gpus=whole.gpus, cpus=whole.cpus)
            if 0 in self._memory.values():
                layout.size = layout.size._replace(memory_mib=whole.memory_mib)
        return layout

    def _check_gpus(self, layout: Layout) -> None:
        if 0 < self._gpus < layout.nodes:
            raise BadInput(f"--gpus={self._gpus} is less than one for each of {layout.nodes} nodes")
        if self._gpus > layout.nodes * layout.size.gpus:
            raise BadInput(
                f"--gpus={self._gpus} is more than the {layout.nodes * layout.size.gpus} that "
                "--nodes and the GPUs for each node give"
            )
        if not layout.size.gpus:
            for name in self._options.keys() & ("mem-per-gpu", "ntasks-per-gpu"):
                raise BadInput(f"--{name} needs GPUs; ask for them with --gpus or --gres")
            if self._cpus_per_gpu:
                warn("--cpus-per-gpu has no effect: the job asks for no GPUs")
        if (
            self._tasks_per_gpu
            and layout.tasks_per_node[0] > self._tasks_per_gpu * layout.size.gpus
        ):
            raise BadInput(f"there are too few GPUs for --ntasks-per-gpu={self._tasks_per_gpu}")

    def _node_count(self) -> int:
        given, listed = read(self._options, "nodes", node_range), len(self._nodes.required)
        if listed and given and not given[0] <= listed <= given[1]:
            raise BadInput(f"--nodelist names {listed}, and must name as many nodes as --nodes")
        low, high = (listed, listed) if listed else given or (1, 0)
        if self._tasks and self._tasks < low:
            warn(
                f"can't run {self._tasks} processes on {low} nodes, setting nnodes to {self._tasks}"
            )
            low = high = self._tasks
        if self._tasks and self._per_node:
            return max(low, min(-(-self._tasks // self._per_node), high or self._tasks))
        if self._gpus and self._gpus_per_node and not given:
            return -(-self._gpus // self._gpus_per_node)
        most = min(high, self._tasks or high) if high else self._tasks or self._gpus
        most = min(most, self._gpus or most)
        if most <= low or (self._per_node and not high):
            return low
        counts = range(low, min(most, len(self._nodes.eligible)) + 1)
        needs = {n: self._layout_on(n).size for n in counts}
        holding = {size: len(self._sizes_that_hold(size)) for size in set(needs.values())}
        possible = [n for n, size in needs.items() if holding[size] >= n]
        free = [Size.of(node.free) for node in self._nodes.eligible]
        # Of a range it takes the most that could start now, and otherwise the fewest.
        at_once = (n for n in reversed(possible) if sum(f.holds(needs[n]) for f in free) >= n)
        return (next(at_once, None) if high else None) or next(iter(possible), low)

    def _layout_on(self, nodes: int) -> Layout:
        on_each = self._gpus_per_node or -(-self._gpus // nodes)
        per_node = self._per_node or (self._tasks_per_gpu or 0) * on_each or None
        tasks = spread(self._tasks or nodes * (per_node or 1), nodes, self._per_node)
        on_each = max(on_each, self._gpus_per_task * tasks[0])
        if self._tasks_per_gpu and not on_each and (self._tasks or per_node):
            on_each = -(-tasks[0] // self._tasks_per_gpu)
        cpus = (self._cpus_per_task or 1) * (1 if "overcommit" in self._options else tasks[0])
        cpus = max(cpus, (self._cpus_per_gpu or 0) * on_each)
        memory = zip(self._memory.values(), (1, cpus, on_each), strict=True)
        return Layout(
            tasks,
            Size(on_each, cpus, sum((amount or 0) * times for amount, times in memory)),
            self._cpus_per_task or 1,
            self._model,
            {name: number for name, (_, number) in self._custom.items() if number},
            has_task_count=bool(self._tasks or per_node),
        )

    def _sizes_that_hold(self, needed: Size) -> list[Size]:
        return [size for size in self._nodes.sizes if size.holds(needed)]


def generic_resources(text: str) -> dict[str, tuple[str, int]]:
    """By name, each with its model and number. Any but `gpu` is a provider's custom resource."""
    found = {}
    for entry in [] if text.lower() in ("", "none") else text.split(","):
        name, *parts = entry.removeprefix("gres:").removeprefix("gres/").split(":")
        number = parts.pop() if parts and parts[-1].isdecimal() else "1"
        if len(parts) > (name == "gpu") or not name:
            raise ValueError("expected gpu:COUNT, gpu:MODEL:COUNT or NAME:COUNT")
        found[name] = gpus(":".join([*parts, number]))
    return found
