"""Where a service can be reached just now."""

from hashlib import blake2b

from muster.control.state.cluster import Cluster
from muster.control.views.jobs import is_serving
from muster.errors import Refused
from muster.model.api.jobs import Endpoints, EndpointView
from muster.model.codec import encode
from muster.model.records import Job
from muster.model.wording import join_address


def endpoints_of(cluster: Cluster, record: Job) -> Endpoints:
    if not record.is_service:
        raise Refused("not_a_service", f"{record.name} is a task, and only a service has endpoints")
    job, items = cluster.jobs.get(record.id), []
    for index, attempts in sorted(job.attempts.items()) if job else ():
        for attempt in attempts:
            if is_serving(cluster, attempt):
                node, ports = attempt.node, attempt.grant.ports
                host = cluster.nodes[node].record.host
                addresses = {name: join_address(host, port) for name, port in ports.items()}
                view = EndpointView(record.name, index, attempt.id, node, host, ports, addresses)
                items.append(view)
    return Endpoints(items, blake2b(encode(items), digest_size=8).hexdigest())
