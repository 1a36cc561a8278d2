"""`topology`."""

from collections.abc import Iterator
from typing import NamedTuple

import click
from msgspec.structs import asdict

from muster.cli.common.options import hardware_options, output_option
from muster.cli.common.output import printable, show, show_json
from muster.model.hardware import NO_NUMA_NODE, Core, Gpu, Hardware, id_ranges
from muster.model.wording import about_size, counted


class _Branch(NamedTuple):
    text: str
    children: "list[_Branch]"


@click.command()
@hardware_options
@output_option
def topology(sysfs: str | None, devices: str | None, output: str) -> None:
    """Show the hardware that an agent on this machine would offer."""

    from muster.agent.hardware.discovery import Discovery

    hardware = Discovery(sysfs, devices).hardware()
    if output == "table":
        return show("\n".join(_lines(_tree(hardware), "", "")))
    numa_nodes = [
        {
            "id": node.id,
            "cpu_ids": hardware.cpu_ids_of([node.id]),
            "memory_bytes": node.memory_bytes,
            "distances": dict(node.distances),
        }
        for node in hardware.numa_nodes
    ]
    show_json(
        {
            "numa_nodes": numa_nodes,
            "cores": len(hardware.cores),
            "threads": len(hardware.cpu_ids),
            "l3_groups": len({core.l3 for core in hardware.cores} - {-1}),
            "gpus": [asdict(gpu) for gpu in hardware.gpus],
            "problem": hardware.problem,
        }
    )


def _tree(hardware: Hardware) -> _Branch:
    memory = {node.id: about_size(node.memory_bytes) for node in hardware.numa_nodes}
    zones = sorted({*memory, *(core.numa_node for core in hardware.cores)})
    branches = []
    for zone in zones:
        title = "CPUs in no NUMA node" if zone == NO_NUMA_NODE else f"NUMA node {zone}"
        cores = [core for core in hardware.cores if core.numa_node == zone]
        cards = [_card(gpu) for gpu in hardware.gpus if gpu.numa_node == zone]
        size = memory.get(zone, "no memory to offer")
        branches.append(_Branch(f"{title}: {size}", [*_cache_groups(cores), *cards]))
    branches += [_card(gpu) for gpu in hardware.gpus if gpu.numa_node not in zones]
    branches += [_Branch(hardware.problem, [])] if hardware.problem else []
    total = about_size(sum(node.memory_bytes for node in hardware.numa_nodes))
    counts = (len(memory), len(hardware.cores), len(hardware.cpu_ids), len(hardware.gpus))
    words = map(counted, counts, ("NUMA node", "core", "thread", "GPU"))
    return _Branch(f"{', '.join(words)}, {total}", branches)


def _cache_groups(cores: list[Core]) -> Iterator[_Branch]:
    for l3 in sorted({core.l3 for core in cores}):
        group = [core for core in cores if core.l3 == l3]
        kinds = []
        for threads, whole in sorted({(len(c.cpu_ids), c.whole) for c in group}, reverse=True):
            alike = [core for core in group if (len(core.cpu_ids), core.whole) == (threads, whole)]
            cpus = id_ranges(cpu for core in alike for cpu in core.cpu_ids)
            note = "" if whole else " (siblings not ours, so for shares only)"
            text = (
                f"{counted(len(alike), 'core')} of {counted(threads, 'thread')}: CPUs {cpus}{note}"
            )
            kinds.append(_Branch(text, []))
        yield from kinds if l3 < 0 else [_Branch("L3 cache", kinds)]


def _card(gpu: Gpu) -> _Branch:
    details = [gpu.model, about_size(gpu.memory_bytes) if gpu.memory_bytes else "", gpu.uuid]
    details += [f"linked to {id_ranges(gpu.peers)}" if gpu.peers else ""]
    details += [gpu.problem and f"not offered: {gpu.problem}"]
    return _Branch(f"GPU {gpu.index}: {', '.join(filter(None, details))}", [])


def _lines(branch: _Branch, first: str, rest: str) -> Iterator[str]:
    yield first + printable(branch.text)
    for number, child in enumerate(branch.children, start=1):
        last = number == len(branch.children)
        yield from _lines(
            child, rest + ("└─ " if last else "├─ "), rest + ("   " if last else "│  ")
        )
