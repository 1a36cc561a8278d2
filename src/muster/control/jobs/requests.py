"""What an instance asks of the scheduler just now, with its volumes resolved to their nodes."""

from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import Caller
from muster.model.records import Volume
from muster.model.request import Request
from muster.model.selectors import NODE_NAME, Requirement
from muster.model.spec import JobSpec
from muster.model.states import Reason
from muster.scheduler.queue.fair_queue import Wait


def request_for(cluster: Cluster, job: LiveJob, version: int, index: int) -> Request | Wait:
    """The instance's request, or why one of its volumes cannot be used."""
    spec, owner = job.versions[version].spec, job.record.owner
    request = job.request_at(index, job.requests[version])
    if not (spec.volumes or owner in cluster.resources.reservers):
        return request
    by = Caller(owner, admin=job.versions[version].by_admin)
    return resolve(cluster, request, spec, by, index)


def resolve(
    cluster: Cluster, base: Request, spec: JobSpec, by: Caller, index: int
) -> Request | Wait:
    """Adds to a request the nodes of its volumes, and its owner if something is kept for them."""
    user = by.user if by.user in cluster.resources.reservers else ""
    if not (spec.volumes or user):
        return base
    nodes = set()
    for name in spec.volume_names(index).values():
        volume = cluster.resources.volumes.get(name)
        if volume is None:
            message = f"there is no volume {name}; make it with `muster volume create`"
            return Wait(Reason.NO_VOLUME, message)
        if volume.owner not in (by.user, "") and not by.admin:
            message = f"the volume {name} belongs to {volume.owner}; make one of your own"
            return Wait(Reason.NO_VOLUME, message)
        if (state := state_of(volume)) != "ready":
            words = f"has failed: {volume.problem}" if state == "failed" else f"is {state}"
            return Wait(Reason.VOLUME_NOT_READY, f"its volume {name} {words}")
        nodes.add(volume.node)
    places = tuple(((Requirement(NODE_NAME, "In", (node,)),),) for node in sorted(nodes))
    return Request(replace(base.shape, volume_nodes=places, user=user), base.affinity)


def state_of(volume: Volume) -> str:
    if volume.deleting:
        return "deleting"
    return "creating" if not volume.made else "failed" if volume.problem else "ready"
