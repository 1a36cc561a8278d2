"""A whole cluster at a glance. It is read often, so it sums the engine's columns where it can."""

import numpy as np

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.model.api.cluster import Overview, Tile
from muster.model.api.nodes import NumaView
from muster.model.node import CPU, MEMORY, amount_for_json
from muster.scheduler.queue.shares import RESOURCES
from muster.scheduler.table import Column


def overview(cluster: Cluster, *, with_nodes: bool = True) -> Overview:
    table = cluster.engine.table
    total = {name: table.total.get(name, table.zeros) for name in RESOURCES}
    granted = {name: total[name] - table.free.get(name, table.zeros) for name in RESOURCES}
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
        nodes=_tiles(cluster, total, granted) if with_nodes else [],
    )


def _tiles(cluster: Cluster, total: dict[str, Column], granted: dict[str, Column]) -> list[Tile]:
    cpu, memory, gpu = (
        np.where(total[n] > 0, np.ceil(100 * granted[n] / np.maximum(total[n], 1)), -1)
        .astype(int)
        .tolist()
        for n in RESOURCES
    )
    tiles = []
    for name in sorted(cluster.nodes):
        row = cluster.engine.table.rows[name]
        shares = (None if share < 0 else share for share in (cpu[row], memory[row], gpu[row]))
        tiles.append(Tile(name, condition_of(cluster.nodes[name]), *shares))
    return tiles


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
