"""What the server tells a node about an attempt."""

from muster.control.cluster import Cluster, LiveJob
from muster.model import protocol
from muster.model.attempts import Check, Grant, Order
from muster.model.hardware import CUDA_VARIABLE, Hardware
from muster.model.records import Attempt
from muster.model.spec import Health, argv_of, port_variable
from muster.model.states import Reason


def send_wish(cluster: Cluster, attempt: Attempt) -> None:
    """A node that is away is told when it comes back. Telling it twice does no harm."""
    node = cluster.nodes[attempt.node]
    session = node.session
    if session is None:
        return
    if attempt.stop_reason:
        cluster.draft_for(session).stop.append(attempt.id)
    else:
        order = _order(cluster.jobs[attempt.job_id], attempt, node.record.offer.hardware)
        cluster.draft_for(session, len(protocol.encode(order))).run.append(order)
    if attempt.seen is None:
        session.ordered.setdefault(attempt.id, session.revision)


def stop_attempt(cluster: Cluster, attempt: Attempt, reason: Reason) -> None:
    """Frees nothing: that waits for the node's proof of exit."""
    if attempt.stop_reason is None:
        attempt.stop_reason = reason
        cluster.save_attempt(attempt)
        send_wish(cluster, attempt)


def _order(job: LiveJob, attempt: Attempt, hardware: Hardware) -> Order:
    version = job.versions[attempt.version]
    spec, grant = version.spec, attempt.grant
    defaults = {"OMP_NUM_THREADS": str(len(grant.cpu_ids) or max(grant.cpu_milli // 1000, 1))}
    if version.path is not None:
        defaults["PATH"] = version.path
    facts = {
        "MUSTER_JOB": job.record.name,
        "MUSTER_JOB_ID": job.record.id,
        "MUSTER_INDEX": str(attempt.index),
        "MUSTER_COUNT": str(job.record.count),
        "MUSTER_ATTEMPT": str(attempt.number),
        "MUSTER_ATTEMPT_ID": attempt.id,
        "MUSTER_NODE": attempt.node,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        **_visible_cards(grant, hardware),
    } | {port_variable(name): str(port) for name, port in grant.ports.items()}
    return Order(
        attempt_id=attempt.id,
        job_id=job.record.id,
        argv=argv_of(spec.command),
        env=defaults | spec.env | facts,
        grant=grant,
        grace_s=spec.grace.seconds,
        workdir=spec.workdir,
        time_limit_s=spec.time.seconds if spec.time else None,
        service=spec.kind == "service",
        check=_check(spec.health, grant) if spec.health else None,
    )


def _visible_cards(grant: Grant, hardware: Hardware) -> dict[str, str]:
    """Always set, since unset would mean every card.

    Some programs read only indexes, but those shift when a card drops off the bus.
    """
    shifty = any(gpu.problem for gpu in hardware.gpus)
    names = [g.uuid if shifty and g.uuid.startswith("GPU-") else str(g.index) for g in grant.gpus]
    variable = hardware.gpus[0].variable if hardware.gpus else CUDA_VARIABLE
    return {CUDA_VARIABLE: ""} | {variable: ",".join(names)}


def _check(health: Health, grant: Grant) -> Check:
    return Check(
        kind="http" if health.http else "tcp" if health.tcp else "command",
        interval_s=health.interval.seconds,
        timeout_s=health.timeout.seconds,
        failures=health.failures,
        start_within_s=health.start_within.seconds,
        port=grant.ports.get(health.tcp or health.port or "", 0),
        path=health.http or "",
        argv=argv_of(health.command) if health.command else (),
    )
