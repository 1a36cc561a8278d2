"""A whole cluster at a glance. It is read often, so it sums the engine's columns where it can."""

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.model.api.cluster import Overview, Tile
from muster.model.api.nodes import NumaView
from muster.model.hardware import Gpu
from muster.model.node import CPU, MEMORY, amount_for_json
from muster.scheduler.queue.shares import RESOURCES
from muster.scheduler.table import Column, NodeTable


def overview(cluster: Cluster, *, with_nodes: bool = True) -> Overview:
    table = cluster.engine.table
    total = {name: table.total.get(name, table.zeros) for name in RESOURCES}
    granted = {name: total[name] - table.free.get(name, table.zeros) for name in RESOURCES}
    reserved = {name: _reserved(table, name) for name in RESOURCES}
    taken = {name: _taken(table, name) for name in RESOURCES}
    used = [node.session.used for node in cluster.nodes.connections.values() if node.session]
    queued = [job for job in cluster.jobs.values() if job.queue_keys]
    return Overview(
        generation=table.generation,
        total={name: amount_for_json(name, int(total[name].sum())) for name in RESOURCES},
        granted={name: amount_for_json(name, int(granted[name].sum())) for name in RESOURCES},
        used={CPU: sum(cpu for cpu, _ in used) / 1000, MEMORY: sum(mib for _, mib in used) << 20},
        attempts=sum(len(node.attempts) for node in cluster.nodes.values()),
        live_jobs=len(cluster.jobs),
        queued_jobs=len(queued),
        queued_instances=sum(map(_able_to_start, queued)),
        nodes=_tiles(cluster, total, taken) if with_nodes else [],
        reserved={name: amount_for_json(name, int(reserved[name].sum())) for name in RESOURCES},
        percent={
            name: _percent(int(taken[name].sum()), int(total[name].sum())) for name in RESOURCES
        },
        faulty=[name for name, node in cluster.nodes.items() if faulty_cards(node)],
    )


def tile_of(cluster: Cluster, node: LiveNode) -> Tile:
    table, row = cluster.engine.table, cluster.engine.table.rows[node.record.name]
    percents = (
        _percent(_taken(table, name).item(row), table.total.get(name, table.zeros).item(row))
        for name in RESOURCES
    )
    return Tile(node.record.name, condition_of(node), *percents)


def faulty_cards(node: LiveNode) -> list[Gpu]:
    return [card for card in node.record.offer.hardware.gpus if card.is_faulty]


def _tiles(cluster: Cluster, total: dict[str, Column], taken: dict[str, Column]) -> list[Tile]:
    percents = list(
        zip(*(map(_percent, taken[n].tolist(), total[n].tolist()) for n in RESOURCES), strict=True)
    )
    rows = cluster.engine.table.rows
    return [
        Tile(name, condition_of(cluster.nodes[name]), *percents[rows[name]])
        for name in sorted(cluster.nodes)
    ]


def _taken(table: NodeTable, resource: str) -> Column:
    """By row, what is granted to jobs or reserved for a user."""
    total, free = (each.get(resource, table.zeros) for each in (table.total, table.free))
    taken: Column = total - free + _reserved(table, resource)
    return taken


def _reserved(table: NodeTable, resource: str) -> Column:
    """By row, the room that is free of jobs but kept for a user."""
    kept = table.kept.get(("", resource), table.zeros)
    return table.free.get(resource, table.zeros).clip(0, kept)


def _percent(taken: int, total: int) -> int | None:
    """A percentage, rounded up so that it is 0 only if nothing is taken."""
    return min(-(-100 * taken // total), 100) if total > 0 else None


def _able_to_start(job: LiveJob) -> int:
    record = job.record
    unfinished = record.count - record.succeeded - record.failed - record.stopped
    return max(min(unfinished, job.spec.parallel or unfinished) - len(job.attempts), 0)


def condition_of(node: LiveNode) -> str:
    if node.unreachable or node.session is None:
        return "unreachable" if node.unreachable else "disconnected"
    return node.record.shown_scheduling if node.record.closed_by else "ready"


def topology(node: LiveNode) -> list[NumaView]:
    hardware = node.record.offer.hardware
    memory = {zone.id: zone.memory_bytes for zone in hardware.numa_nodes}
    cores: dict[int, list[list[int]]] = {zone: [] for zone in memory}
    for core in hardware.cores:
        cores.setdefault(core.numa_node, []).append(list(core.cpu_ids))
    return [NumaView(zone, memory.get(zone, 0), cores[zone]) for zone in sorted(cores)]
