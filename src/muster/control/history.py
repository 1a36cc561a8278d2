"""The scheduler's view of each node, and the chain of changes to it, in a ring of records."""

from muster.control.cluster import Cluster, LiveNode
from muster.model.decisions import Change
from muster.model.hardware import faults_of
from muster.model.node import DYNAMIC_PORTS, PORTS, amount_in_words
from muster.model.records import Table, history_key
from muster.scheduler.table import NodeTraits

KEPT_CHANGES = 500


def traits_of(node: LiveNode) -> NodeTraits:
    record, offer = node.record, node.record.offer
    return NodeTraits(
        record.name,
        offer.total | {PORTS: len(DYNAMIC_PORTS)},
        offer.labels,
        offer.taints,
        cordoned=record.scheduling != "open",
        connected=node.session is not None and not node.unreachable,
        hardware=offer.hardware,
        withdrawn=record.scheduling != "open" or record.given_up,
    )


def show_scheduler(cluster: Cluster, node: LiveNode, cause: str) -> None:
    table, traits = cluster.engine.table, traits_of(node)
    row = table.rows.get(traits.name)
    before = table.nodes[row] if row is not None and table.present[row] else None
    if cluster.engine.set_node(traits):
        offered = list(node.record.offer.total)
        record_change(cluster, node, cause, _difference(before, traits, offered))


def record_change(cluster: Cluster, node: LiveNode, cause: str, message: str) -> None:
    """Call it after each change that the engine is told of."""
    table, name = cluster.engine.table, node.record.name
    row = table.rows[name]
    free = {resource: int(table.free[resource][row]) for resource in node.record.offer.total}
    change = Change(table.stamps[row], cluster.now, cause, message, free)
    cluster.batch.changes.put(Table.HISTORY, history_key(name, node.changes % KEPT_CHANGES), change)
    node.changes += 1
    node.last_change = change.generation
    cluster.batch.changes.put(Table.HISTORY_LENGTHS, name, node.changes)
    cluster.note("info", "view updated", generation=change.generation, node=name, cause=cause)


def _difference(before: NodeTraits | None, after: NodeTraits, offered: list[str]) -> str:
    old = before or NodeTraits(after.name, {}, connected=False)
    words = []
    if old.connected != after.connected:
        words.append("agent connected" if after.connected else "agent no longer connected")
    if old.cordoned != after.cordoned:
        words.append("closed to new work" if after.cordoned else "open to new work")
    elif old.withdrawn != after.withdrawn:
        words.append("left out of spreads" if after.withdrawn else "counted in spreads")
    for name in offered:
        was, now = (amount_in_words(name, node.total.get(name, 0)) for node in (old, after))
        if old.total.get(name) != after.total.get(name):
            words.append(f"{name} {was} -> {now}" if before else f"{name} {now}")
    for kind, lost, gained in (
        ("label", _labels(old), _labels(after)),
        ("fault", set(faults_of(old.hardware)), set(faults_of(after.hardware))),
        ("taint", set(map(str, old.taints)), set(map(str, after.taints))),
    ):
        words += [f"lost {kind} {text}" for text in sorted(lost - gained)]
        words += [f"{kind} {text}" for text in sorted(gained - lost)]
    return ", ".join(words) or "its hardware is laid out differently"


def _labels(node: NodeTraits) -> set[str]:
    return {f"{key}={value}" for key, value in node.labels.items()}
