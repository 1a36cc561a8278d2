"""Nodes, as users see them."""

from datetime import UTC, datetime

from msgspec.structs import asdict

from muster.control.cluster import Cluster, LiveNode
from muster.model.api import InstanceView, NodeView
from muster.model.decisions import Change
from muster.model.explanations import ChangeView
from muster.model.hardware import faults_of
from muster.model.node import amount_for_json
from muster.model.states import Reason, State
from muster.model.wording import about_time
from muster.scheduler.table import Column


def node_view(cluster: Cluster, node: LiveNode) -> NodeView:
    table, record, offer = cluster.engine.table, node.record, node.record.offer
    row = table.rows[record.name]

    def amounts(columns: dict[str, Column]) -> dict[str, int | float]:
        return {name: amount_for_json(name, int(columns[name][row])) for name in offer.total}

    words = [record.reason]
    if node.unreachable:
        words.append(silence_in_words(cluster, node))
    elif node.session is None:
        words.append("its agent is not connected")
    return NodeView(
        name=record.name,
        state="unreachable" if node.unreachable else "ready",
        connected=node.session is not None,
        scheduling=record.scheduling,
        message="; ".join(filter(None, words)),
        host=record.host,
        labels=offer.labels,
        taints=[str(taint) for taint in offer.taints],
        gpus=[asdict(gpu) for gpu in offer.hardware.gpus],
        problems=faults_of(offer.hardware),
        total=amounts(table.total),
        free=amounts(table.free),
        revocable={},
        attempts=len(node.attempts),
        orphans=len(node.orphans),
        enforcement=asdict(offer.enforcement),
        generation=table.stamps[row],
    )


def silence_in_words(cluster: Cluster, node: LiveNode) -> str:
    words = f"silent for {about_time(cluster.now - (node.record.silent_since or 0))}"
    if cluster.braking and not node.record.given_up:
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
            message=f"not in the record; `muster roll-call {name} --stop-orphans` ends this orphan",
            ports=holding.grant.ports,
            cpu_ids=list(holding.grant.cpu_ids),
            numa_nodes=list(holding.grant.numa_nodes),
            gpus=[share.for_json() for share in holding.grant.gpus],
            started_at=started_at,
        )
        views.append(view)
    return views


def change_view(change: Change) -> ChangeView:
    free = {name: amount_for_json(name, amount) for name, amount in change.free.items()}
    time = datetime.fromtimestamp(change.at, UTC)
    return ChangeView(change.generation, time, change.cause, change.message, free)
