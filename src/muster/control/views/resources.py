"""Volumes and operations, as users see them."""

from datetime import UTC, datetime

from muster.control.jobs.requests import state_of
from muster.control.resources.plans import users_of
from muster.control.state.cluster import Cluster
from muster.model.api.resources import OperationView, VolumeView
from muster.model.node import amount_for_json
from muster.model.records import Operation, Volume


def volume_view(cluster: Cluster, volume: Volume) -> VolumeView:
    return VolumeView(
        name=volume.name,
        node=volume.node,
        provider=volume.provider,
        state=state_of(volume),
        size_bytes=volume.size_bytes,
        path=volume.path or None,
        owner=volume.owner,
        jobs=users_of(cluster, volume.name),
        message=volume.problem,
        created_at=datetime.fromtimestamp(volume.created_at, UTC),
    )


def operation_view(cluster: Cluster, operation: Operation) -> OperationView:
    reason, message = operation.reason, operation.message
    if operation.state == "pending":
        node = cluster.nodes[operation.node]
        provider = node.provider(operation.provider)
        if node.session is None:
            reason, message = "node_silent", f"{operation.node} is not connected"
        elif provider and provider.problem:
            reason, message = "provider_down", f"{provider.name}: {provider.problem}"
    finished_at = operation.finished_at
    return OperationView(
        id=operation.id,
        node=operation.node,
        provider=operation.provider,
        kind=operation.kind,
        state=operation.state,
        reason=reason,
        message=message,
        parameters=operation.parameters,
        holds={name: amount_for_json(name, amount) for name, amount in operation.holds.items()},
        version=operation.version,
        planned_again_as=operation.planned_again_as,
        owner=operation.owner,
        created_at=datetime.fromtimestamp(operation.created_at, UTC),
        finished_at=datetime.fromtimestamp(finished_at, UTC) if finished_at else None,
    )
