"""Refuses a step that asks for memory, a model of GPU or a resource that its job lacks.

The server is asked only what the job's variables do not say, so most steps need none.
"""

from functools import cached_property

from muster.client.admin import AdminClient
from muster.model.api.jobs import InstanceView
from muster.model.api.nodes import NODE, NodeView
from muster.model.hardware import is_model
from muster.slurm.flags import Given
from muster.slurm.stepping.allocations import Allocation
from muster.slurm.submitting.layout import generic_resources, gpus, mebibytes
from muster.slurm.submitting.options import read

_MEMORY = {"mem": "MEM_PER_NODE", "mem-per-cpu": "MEM_PER_CPU", "mem-per-gpu": "MEM_PER_GPU"}


class Grant:
    """What the job has on its first node. The others have the same amounts."""

    def __init__(self, client: AdminClient, allocation: Allocation) -> None:
        self._client, self._allocation = client, allocation

    def check(self, options: Given, cpus: int, cards: int) -> None:
        """Those are the step's CPUs and cards on its fullest node."""
        refusal = self._allocation.refusal
        amounts = zip(_MEMORY, (1, cpus, cards), strict=True)
        asked_mib = sum((read(options, name, mebibytes) or 0) * times for name, times in amounts)
        if asked_mib and asked_mib > self._memory_mib():
            raise refusal("Memory required by task is not available")
        custom = read(options, "gres", generic_resources) or {}
        wanted = [read(options, name, gpus) for name in ("gpus", "gpus-per-node", "gpus-per-task")]
        for model, number in filter(None, [*wanted, custom.pop("gpu", None)]):
            if model and self._cards_of(model) < min(number, cards):
                raise refusal(f"the job has too few GPUs of the model {model}")
        for name, (_, number) in custom.items():
            if number > self._view.custom.get(name, 0):
                raise refusal(f"the job has too little of the generic resource {name}")

    def _cards_of(self, model: str) -> int:
        held = {card["index"] for card in self._view.gpus}
        return sum(c["index"] in held and is_model(c["model"], (model,)) for c in self._node.gpus)

    def _memory_mib(self) -> int:
        """A job that has none reserved may use its node's."""
        number = self._allocation.number
        units = (1, number("CPUS_ON_NODE"), number("GPUS_ON_NODE"))
        if mib := sum(number(name) * n for name, n in zip(_MEMORY.values(), units, strict=True)):
            return mib
        return int(self._view.memory_bytes or self._node.total["memory"]) >> 20

    @cached_property
    def _node(self) -> NodeView:
        return self._client.call(NODE, node=str(self._view.node))

    @cached_property
    def _view(self) -> InstanceView:
        if view := self._allocation.first_instance(self._client):
            return view
        raise self._allocation.refusal("it is not running")
