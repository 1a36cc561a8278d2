"""Where a job can be reached just now."""

from hashlib import blake2b

from muster.control.state.cluster import Cluster
from muster.control.views.jobs import is_serving
from muster.model.api.jobs import Endpoints, EndpointView
from muster.model.codec import encode
from muster.model.records import Attempt, Job
from muster.model.wording import join_address


def endpoints_of(cluster: Cluster, record: Job) -> Endpoints:
    job, items = cluster.jobs.get(record.id), []
    for index, attempts in sorted(job.attempts.items()) if job else ():
        for attempt in attempts:
            if is_serving(cluster, attempt) if record.is_service else _is_up(cluster, attempt):
                node, ports = attempt.node, attempt.grant.ports
                host = cluster.nodes[node].record.host
                addresses = {name: join_address(host, port) for name, port in ports.items()}
                view = EndpointView(
                    record.name, record.index_at(index), attempt.id, node, host, ports, addresses
                )
                items.append(view)
    return Endpoints(items, blake2b(encode(items), digest_size=8).hexdigest())


def _is_up(cluster: Cluster, attempt: Attempt) -> bool:
    """A task has no health check, so it is listed while its command runs."""
    is_running = (
        attempt.seen and attempt.seen.pid and not (attempt.seen.stopping or attempt.stop_reason)
    )
    return bool(is_running) and not cluster.nodes[attempt.node].unreachable
