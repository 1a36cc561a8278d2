"""Nodes, as users see them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict

from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.control.state.quarantine import Source
from muster.model.api.jobs import InstanceView
from muster.model.api.nodes import ChangeView, NodeView
from muster.model.decisions import Change
from muster.model.hardware import faults_of
from muster.model.node import CPU, amount_for_json
from muster.model.states import Reason, State
from muster.model.wire.attempts import Grant
from muster.model.wording import about_time


def node_view(cluster: Cluster, node: LiveNode) -> NodeView:
    table, record, offer = cluster.engine.table, node.record, node.record.offer
    row = table.rows[record.name]
    free = {name: int(table.free[name][row]) for name in offer.total}
    for (_, name), amount in table.nodes[row].kept.items():
        if free.get(name, 0) > 0:
            free[name] = max(free[name] - amount, 0)
    problems = [f"provider {p.name}: {p.problem}" for p in record.providers if p.problem]
    problems += node.session.problems if node.session else []
    for _, hidden in node.hidden_volumes[:5]:
        problems.append(f"{hidden.path} is not used: another volume has its name")
    words = [record.reason, offer.failed_check and f"its check fails: {offer.failed_check}"]
    if record.closed_until:
        words.append(
            f"closed for {about_time(record.closed_until - cluster.now)} more: {record.failures}"
        )
    if node.unreachable:
        words.append(silence_in_words(cluster, node))
    elif node.session is None:
        words.append("its agent is not connected")
    words += [
        cluster.lack_of_room,
        cluster.store_failure and "the server cannot write to its store",
    ]
    if Source("node", record.name) in cluster.quarantine:
        words.append("the server met a bug in handling it, and has set it aside for a while")
    is_fenced = offer.enforcement.gpus and all(card.device for card in offer.hardware.gpus)
    return NodeView(
        name=record.name,
        state="unreachable" if node.unreachable else "ready",
        connected=node.session is not None,
        scheduling=record.shown_scheduling,
        closed_by=record.closed_by,
        message="; ".join(filter(None, words)),
        host=record.host,
        labels=offer.labels,
        taints=[str(taint) for taint in offer.taints],
        gpus=[asdict(gpu) for gpu in offer.hardware.gpus],
        problems=[*faults_of(offer.hardware), *problems],
        containers=offer.containers,
        total=_for_json(offer.total),
        free=_for_json(free),
        revocable=_for_json({CPU: node.revocable_milli} if node.revocable_milli else {}),
        reserved={user: _for_json(amounts) for user, amounts in node.reservations().items()},
        providers=[
            {"name": p.name, "version": p.version, "kinds": p.kinds, "problem": p.problem}
            | {"total": _for_json({} if p.problem else p.total)}
            for p in record.providers
        ],
        attempts=len(node.attempts),
        orphans=len(node.orphans),
        enforcement=asdict(offer.enforcement) | {"gpus": is_fenced},
        generation=table.stamps[row],
    )


def silence_in_words(cluster: Cluster, node: LiveNode) -> str:
    words = f"silent for {about_time(cluster.now - (node.record.silent_since or 0))}"
    if cluster.nodes.braking and not node.record.given_up:
        words += ", as are most nodes, so the brake holds back replacements"
    return words


def orphan_views(node: LiveNode) -> list[InstanceView]:
    name, views = node.record.name, []
    for attempt_id, orphan in node.orphans.items():
        holding, seen = orphan.holding, orphan.seen
        if holding is None:
            continue
        state = State.STOPPING if seen.stopping else State.RUNNING
        started_at = datetime.fromtimestamp(seen.started_at, UTC) if seen.started_at else None
        view = InstanceView(
            job=holding.job,
            job_id=holding.job_id,
            index=holding.index,
            last_index=holding.index,
            attempt_id=attempt_id,
            state=State.UNREACHABLE if node.unreachable else state,
            node=name,
            pid=seen.pid,
            reason=Reason.ORPHAN,
            message="not in the server's database; "
            f"`muster roll-call {name} --stop-orphans` ends this orphan",
            **grant_for_json(holding.grant),
            started_at=started_at,
        )
        views.append(view)
    return views


def grant_for_json(grant: Grant) -> dict[str, Any]:
    devices: dict[str, list[str]] = {}
    for resource, unit in grant.devices:
        devices.setdefault(resource, []).append(unit)
    return {
        "ports": grant.ports,
        "cpu": (grant.cpu_milli + grant.revocable_milli) / 1000,
        "memory_bytes": grant.memory_bytes or None,
        "cpu_ids": list(grant.cpu_ids),
        "numa_nodes": list(grant.numa_nodes),
        "gpus": [share.for_json() for share in grant.gpus],
        "custom": grant.custom,
        "devices": devices,
        "volumes": list(grant.volumes.values()),
        "revocable": grant.revocable_milli > 0,
    }


def _for_json(amounts: Mapping[str, int]) -> dict[str, int | float]:
    return {name: amount_for_json(name, int(amount)) for name, amount in amounts.items()}


def change_view(change: Change) -> ChangeView:
    time = datetime.fromtimestamp(change.at, UTC)
    return ChangeView(change.generation, time, change.cause, change.message, _for_json(change.free))
