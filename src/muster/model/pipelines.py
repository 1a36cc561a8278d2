"""The order that `after` gives to jobs that are applied together."""

from graphlib import CycleError, TopologicalSorter

from muster.errors import BadInput
from muster.model.spec import JobSpec


class Cycle(BadInput):
    def __init__(self, names: list[str]) -> None:
        shown = names if len(names) <= 12 else [*names[:10], "...", names[-1]]
        super().__init__(f"these wait for each other: {' after '.join(shown)}")
        self.first = names[0]


def in_order(specs: list[JobSpec]) -> list[JobSpec]:
    """Sorts jobs so that each follows those in its `after`, and is otherwise as early as given."""
    by_name = {spec.name: spec for spec in specs}
    sorter = TopologicalSorter(dict.fromkeys(by_name, ()))
    for spec in specs:
        sorter.add(spec.name, *filter(by_name.__contains__, spec.dependencies))
    try:
        return [by_name[name] for name in sorter.static_order()]
    except CycleError as error:
        raise Cycle(error.args[1][::-1]) from None
