"""What the server tells a node about an attempt."""

from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import Session
from muster.model.hardware import CUDA_VARIABLE, Hardware
from muster.model.records import Attempt
from muster.model.spec import MASTER_PORT, Health, argv_of, variable_for
from muster.model.states import Reason
from muster.model.wire import protocol
from muster.model.wire.attempts import Check, Grant, Lease, Order

LINGER_TIMER = "linger"
STOP_MESSAGES = {
    Reason.STOPPED: "stopped on request",
    Reason.SCALED_DOWN: "the service was scaled down",
    Reason.REPLACED: "replaced by another version",
    Reason.SURPLUS: "another attempt serves this instance",
    Reason.DRAINED: "its node was drained",
    Reason.LEASE_ENDED: "its node lost touch with the server for longer than its lease",
}


def send_wish(cluster: Cluster, attempt: Attempt) -> None:
    """A node that is away is told when it comes back. Telling it twice does no harm."""
    node, job = cluster.nodes[attempt.node], cluster.jobs.of(attempt)
    session = node.session
    if session is None or attempt.stop_at:
        return
    if attempt.stop_reason:
        cluster.batch.draft_for(session).stop.append(attempt.id)
    elif attempt.cleared or (job.record.round and job.record.round.succeeded):
        cluster.batch.draft_for(session).go.append(attempt.id)
    elif not set(job.requests[attempt.version].shape.features) <= set(node.record.offer.features):
        return  # Its agent has been downgraded. The roll call finds out whether it ever started.
    else:
        order = _order(cluster, attempt, node.record.offer.hardware, session)
        cluster.batch.draft_for(session, len(protocol.encode(order))).run.append(order)
    if attempt.seen is None:
        session.ordered.setdefault(attempt.id, session.revision)


def stop_attempt(cluster: Cluster, attempt: Attempt, reason: Reason, message: str = "") -> None:
    """Frees nothing: that waits for the node's proof of exit.

    What serves leaves the endpoints now, and is signalled once its clients have had time to move.
    """
    if reason is Reason.STOPPED and attempt.stop_at:
        return end_linger(cluster, attempt)
    if attempt.stop_reason:
        return None
    attempt.stop_reason, attempt.stop_message = reason, message
    linger_s = cluster.jobs.of(attempt).spec.update.linger.seconds
    is_listed = attempt.healthy and attempt.grant.ports
    has_clients = is_listed and not cluster.nodes[attempt.node].unreachable
    if has_clients and linger_s and reason not in (Reason.STOPPED, Reason.LEASE_ENDED):
        linger(cluster, attempt, cluster.now + linger_s)
    cluster.jobs.mark_attempt(attempt)
    send_wish(cluster, attempt)
    if reason not in (Reason.STOPPED, Reason.SCALED_DOWN, Reason.REPLACED, Reason.GANG_ENDED):
        cluster.events.of_attempt(
            cluster.jobs.of(attempt).record,
            attempt,
            "stopping",
            reason,
            message or STOP_MESSAGES[reason],
        )


def linger(cluster: Cluster, attempt: Attempt, until: float) -> None:
    attempt.stop_at = until
    cluster.jobs.mark_attempt(attempt)
    cluster.set_timer(Timer(until, LINGER_TIMER, attempt.job_id, attempt.index))


def end_linger(cluster: Cluster, attempt: Attempt) -> None:
    attempt.stop_at = None
    cluster.jobs.mark_attempt(attempt)
    send_wish(cluster, attempt)


def _order(cluster: Cluster, attempt: Attempt, hardware: Hardware, session: Session) -> Order:
    job = cluster.jobs.of(attempt)
    version = job.versions[attempt.version]
    spec, grant = version.spec, attempt.grant
    share = (grant.cpu_milli + grant.revocable_milli) // 1000
    processes = max(len(grant.gpus), 1) if spec.gang else 1
    defaults = {"OMP_NUM_THREADS": str(max((len(grant.cpu_ids) or share) // processes, 1))}
    members = [job.attempts[index][0] for index in range(spec.count)] if spec.gang else []
    hosts = tuple(cluster.nodes[member.node].record.host for member in members)
    if members:
        defaults |= _gang_variables(attempt, members, hosts[0], processes)
    if version.path is not None and spec.image is None:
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
    } | {variable_for("PORT", name): str(port) for name, port in grant.ports.items()}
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
        check=_check(job, attempt, spec.health) if spec.health else None,
        lease=Lease(session.clock_ms, attempt.lease_s) if attempt.lease_s else None,
        user=job.record.owner,
        by_admin=version.by_admin,
        image=spec.image,
        upload=version.upload,
        hosts=hosts,
        job=job.record.name,
        index=attempt.index,
        own_volumes=tuple(
            variable
            for variable, name in grant.volumes.items()
            if name in cluster.resources.volumes
            and cluster.resources.volumes[name].owner == job.record.owner
        ),
    )


def _gang_variables(
    attempt: Attempt, members: list[Attempt], master: str, processes: int
) -> dict[str, str]:
    """Scripts take `LOCAL_RANK` for a card's number, and an instance sees only its own cards."""
    beside = [one.index for one in members if one.node == attempt.node]
    local = [attempt.index] if attempt.grant.gpus else beside
    port = members[0].grant.ports[MASTER_PORT]
    facts = {
        **dict.fromkeys(("RANK", "PET_NODE_RANK"), attempt.index),
        **dict.fromkeys(("WORLD_SIZE", "PET_NNODES"), len(members)),
        **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), port),
        "LOCAL_RANK": local.index(attempt.index),
        "LOCAL_WORLD_SIZE": len(local),
        "PET_NPROC_PER_NODE": processes,
    }
    addresses = dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), master)
    return addresses | {name: str(value) for name, value in facts.items()}


def _visible_cards(grant: Grant, hardware: Hardware) -> dict[str, str]:
    """Always set, since unset would mean every card.

    Some programs read only indexes, but those shift when a card drops off the bus.
    """
    shifty = any(gpu.problem for gpu in hardware.gpus)
    names = [g.uuid if shifty and g.uuid.startswith("GPU-") else str(g.index) for g in grant.gpus]
    variable = hardware.gpus[0].variable if hardware.gpus else CUDA_VARIABLE
    return {CUDA_VARIABLE: ""} | {variable: ",".join(names)}


def _check(job: LiveJob, attempt: Attempt, health: Health) -> Check:
    rollout, within_s = job.record.rollout, health.start_within.seconds
    if rollout and not rollout.completed_at and attempt.version == job.record.version:
        within_s = rollout.within_s if job.spec.update.rollback else within_s
    return Check(
        kind="http" if health.http else "tcp" if health.tcp else "command",
        interval_s=health.interval.seconds,
        timeout_s=health.timeout.seconds,
        failures=health.failures,
        start_within_s=within_s,
        port=attempt.grant.ports.get(health.tcp or health.port or "", 0),
        path=health.http or "",
        argv=argv_of(health.command) if health.command else (),
    )
