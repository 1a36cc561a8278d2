"""Keeps the scheduler's view of each node up to date, with a stored history of the changes."""

from collections import Counter

from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.model.decisions import Change
from muster.model.hardware import faults_of
from muster.model.node import CPU, DYNAMIC_PORTS, GPU, MEMORY, PORTS, REVOCABLE, amount_in_words
from muster.model.records import Table, history_key
from muster.model.wire.features import lacked_by
from muster.scheduler.table import NodeTraits

KEPT_CHANGES = 500


def traits_of(cluster: Cluster, node: LiveNode) -> NodeTraits:
    """All that the scheduler knows of a node, apart from what is charged to it."""
    record, offer = node.record, node.record.offer
    lent = {REVOCABLE: node.revocable_milli} if node.revocable_milli else {}
    booked: Counter[str] = Counter()
    if node.volumes or node.operations or node.hidden_volumes:
        for provider in record.providers:
            booked.update({} if provider.problem else node.booked(provider.name))
    return NodeTraits(
        record.name,
        offer.total | {PORTS: len(DYNAMIC_PORTS)} | lent,
        offer.labels,
        offer.taints,
        cordoned=record.closed_by is not None,
        connected=node.session is not None and not node.unreachable,
        hardware=offer.hardware,
        withdrawn=record.closed_by is not None or record.given_up,
        booked={k: min(n, 2**60) for k, n in booked.items() if n and k in offer.total},
        containers=offer.containers,
        lacks=lacked_by(offer.features),
        kept=_unused_reservations(cluster, node),
    )


def _unused_reservations(cluster: Cluster, node: LiveNode) -> dict[tuple[str, str], int]:
    reserved = node.reservations().items()
    unused = Counter({(u, name): n for u, amounts in reserved for name, n in amounts.items() if u})
    for attempt in node.attempts.values() if unused else ():
        user, grant = cluster.jobs.of(attempt).record.owner, attempt.grant
        used = {CPU: grant.cpu_milli, MEMORY: grant.memory_bytes} | grant.custom
        used[GPU] = sum(share.milli for share in grant.gpus)
        unused.subtract({(user, name): amount for name, amount in used.items()})
    return dict(+unused)


def show_scheduler(cluster: Cluster, node: LiveNode, cause: str) -> None:
    """Gives the engine the node's present traits, and adds any difference to its history."""
    table, traits = cluster.engine.table, traits_of(cluster, node)
    row = table.rows.get(traits.name)
    before = table.nodes[row] if row is not None and table.present[row] else None
    if cluster.engine.set_node(traits):
        record_change(cluster, node, cause, _difference(before, traits))
        tell_jobs_of(cluster, traits.name)


def tell_jobs_of(cluster: Cluster, name: str) -> None:
    for job in cluster.jobs.tied_to_nodes.values():
        job.on_node_changed(cluster, name)


def record_change(cluster: Cluster, node: LiveNode, cause: str, message: str) -> None:
    """Adds an entry to a node's history. Call it after each change that the engine is told of."""
    table, name = cluster.engine.table, node.record.name
    row = table.rows[name]
    free = {resource: int(table.free[resource][row]) for resource in node.record.offer.total}
    change = Change(table.stamps[row], cluster.now, cause, message, free)
    cluster.batch.changes.put(Table.HISTORY, history_key(name, node.changes), change)
    if node.changes % 100 == 0 and node.changes > KEPT_CHANGES:
        oldest = history_key(name, node.changes - KEPT_CHANGES - 100)
        cluster.batch.changes.purge(Table.HISTORY, oldest.removesuffix("00"))
    node.changes += 1
    node.last_change = change.generation
    cluster.batch.log("info", "view updated", generation=change.generation, node=name, cause=cause)


def _difference(before: NodeTraits | None, after: NodeTraits) -> str:
    old = before or NodeTraits(after.name, {}, connected=False)
    words = []
    if old.connected != after.connected:
        words.append("agent connected" if after.connected else "agent no longer connected")
    if before and old.containers != after.containers:
        words.append("has podman" if after.containers else "no longer has podman")
    if old.cordoned != after.cordoned:
        words.append("closed to new work" if after.cordoned else "open to new work")
    elif old.withdrawn != after.withdrawn:
        words.append("ignored by `spread`" if after.withdrawn else "counted by `spread`")
    for name in [name for name in {**after.total, **old.total} if name != PORTS]:
        was, now = (amount_in_words(name, node.total.get(name, 0)) for node in (old, after))
        if old.total.get(name) != after.total.get(name):
            words.append(f"{name} {was} -> {now}" if before else f"{name} {now}")
    for name in sorted(old.booked.keys() | after.booked.keys()):
        if old.booked.get(name) != after.booked.get(name):
            words.append(f"{amount_in_words(name, after.booked.get(name, 0))} {name} booked")
    for user, name in sorted(old.kept.keys() | after.kept.keys()):
        if old.kept.get((user, name)) != after.kept.get((user, name)):
            amount = amount_in_words(name, after.kept.get((user, name), 0))
            words.append(f"{amount} {name} kept for {user}")
    for kind, had, has in (
        ("label", _labels(old), _labels(after)),
        ("fault", set(faults_of(old.hardware)), set(faults_of(after.hardware))),
        ("need of a newer agent for", set(old.lacks), set(after.lacks)),
        ("taint", set(map(str, old.taints)), set(map(str, after.taints))),
    ):
        words += [f"lost {kind} {text}" for text in sorted(had - has)]
        words += [f"{kind} {text}" for text in sorted(has - had)]
    return ", ".join(words) or "its hardware is laid out differently"


def _labels(node: NodeTraits) -> set[str]:
    return {f"{key}={value}" for key, value in node.labels.items()}
