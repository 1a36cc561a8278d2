"""The columns of `sinfo`. Each line is for a group of nodes."""

from collections.abc import Callable
from typing import NamedTuple

from muster.slurm import CLUSTER_NAME
from muster.slurm.hostlists import compress
from muster.slurm.queries.layouts import Field, Fields
from muster.slurm.queries.nodes import STATES, Node
from muster.slurm.queries.words import natural_order


class Group(NamedTuple):
    nodes: list[Node]
    default_partition: str


class Shared(Field[Group]):
    """What all the nodes of a line have alike, so that those which differ get other lines."""


class Amount(Field[Group]):
    """The least that the nodes of a line have, with `+` if some have more."""

    def __init__(self, names: str, heading: str, amount: Callable[[Node], int]) -> None:
        def value(group: Group) -> str:
            amounts = set(map(amount, group.nodes))
            return f"{min(amounts)}{'+' * (len(amounts) > 1)}"

        super().__init__(names, heading, value, lambda group: min(map(amount, group.nodes)))


def _shared(names: str, heading: str, value: Callable[[Node], object]) -> Shared:
    return Shared(names, heading, lambda group: value(group.nodes[0]))


def _fixed(names: str, heading: str, value: object) -> Field[Group]:
    return Field(names, heading, lambda group: value)


def _partition(group: Group) -> str:
    name = group.nodes[0].partition
    return f"{name}*" if name == group.default_partition else name


def _keep_mark(text: str, width: int) -> str:
    return f"{text[: width - 1]}*" if text.endswith("*") else text[:width]


def _state(names: str, word_for: Callable[[str], str]) -> Shared:
    def value(group: Group) -> str:
        return word_for(group.nodes[0].state) + "*" * (not group.nodes[0].is_responding)

    return Shared(names, "STATE", value, lambda group: -list(STATES).index(group.nodes[0].state))


def _count_nodes(group: Group) -> list[int]:
    """Allocated, idle, other and total."""
    busy = sum(node.state in ("allocated", "mixed", "draining") for node in group.nodes)
    idle, total = sum(node.state == "idle" for node in group.nodes), len(group.nodes)
    return [busy, idle, total - busy - idle, total]


def _count_cpus(group: Group) -> list[int]:
    """The same."""
    busy, total = sum(n.used_cpus for n in group.nodes), sum(n.cpus for n in group.nodes)
    idle = sum(node.cpus - node.used_cpus for node in group.nodes if node.is_usable)
    return [busy, idle, total - busy - idle, total]


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))


FIELDS: Fields[Group] = Fields(
    "node",
    [
        Shared("P partition", "PARTITION", _partition, cut=_keep_mark),
        _shared("R partitionname", "PARTITION", lambda node: node.partition),
        Field(
            "N nodelist",
            "NODELIST",
            lambda group: compress(node.name for node in group.nodes),
            lambda group: natural_order(group.nodes[0].name),
        ),
        _shared("n nodehost", "HOSTNAMES", lambda node: node.name),
        _shared("o nodeaddr", "NODE_ADDR", lambda node: node.view.host),
        _state("t statecompact", STATES.__getitem__),
        _state("T statelong", str),
        _shared("E reason", "REASON", lambda node: node.reason or "none"),
        Field("D nodes", "NODES", lambda group: len(group.nodes)),
        Field("A nodeai", "NODES(A/I)", lambda group: _slashed(_count_nodes(group)[:2])),
        Field("F nodeaiot", "NODES(A/I/O/T)", lambda group: _slashed(_count_nodes(group))),
        Field("C cpusstate", "CPUS(A/I/O/T)", lambda group: _slashed(_count_cpus(group))),
        Amount("c cpus", "CPUS", lambda node: node.cpus),
        Amount("m memory", "MEMORY", lambda node: node.memory_mib),
        Amount("e freemem", "FREE_MEM", lambda node: node.memory_mib - node.used_memory_mib),
        _shared("allocmem", "ALLOCMEM", lambda node: node.used_memory_mib),
        _shared("z socketcorethread", "S:C:T", lambda node: f"{node.cpus}:1:1"),
        Amount("X sockets", "SOCKETS", lambda node: node.cpus),
        _fixed("Y cores", "CORES", 1),
        _fixed("Z threads", "THREADS", 1),
        _shared("G gres", "GRES", lambda node: node.gres),
        _shared("gresused", "GRES_USED", lambda node: f"gpu:{node.used_gpus}"),
        _shared("f features", "AVAIL_FEATURES", lambda node: node.features),
        _shared("b features_act", "ACTIVE_FEATURES", lambda node: node.features),
        _fixed("a available", "AVAIL", "up"),
        _fixed("l time", "TIMELIMIT", "infinite"),
        _fixed("L defaulttime", "DEFAULTTIME", "n/a"),
        _fixed("s size", "JOB_SIZE", "1-infinite"),
        _fixed("r root", "ROOT", "no"),
        _fixed("h oversubscribe", "OVERSUBSCRIBE", "NO"),
        _fixed("g groups", "GROUPS", "all"),
        _fixed("B maxcpuspernode", "MAX_CPUS_PER_NODE", "UNLIMITED"),
        _fixed("d disk", "TMP_DISK", 0),
        _fixed("w weight", "WEIGHT", 1),
        _fixed("O cpusload", "CPU_LOAD", "N/A"),
        _fixed("u user", "USER", "Unknown"),
        _fixed("U userlong", "USER", "Unknown"),
        _fixed("H timestamp", "TIMESTAMP", "Unknown"),
        _fixed("V cluster", "CLUSTER", CLUSTER_NAME),
    ],
)
