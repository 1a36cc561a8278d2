"""What the server tells a node about an attempt: to run it, to go on with it, or to stop it."""

from muster.control.jobs.lifecycle import LIFECYCLE, Move, Phase, phase_of, rules_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import Session
from muster.model.hardware import CUDA_VARIABLE, Hardware
from muster.model.records import Attempt, Job
from muster.model.spec import RECONNECT_S, Health, JobSpec, argv_of, variable_for
from muster.model.states import Reason
from muster.model.wire import protocol
from muster.model.wire.attempts import Check, Grant, Input, Lease, Order

STOP_MESSAGES = {
    Reason.STOPPED: "stopped on request",
    Reason.SCALED_DOWN: "the service was scaled down",
    Reason.REPLACED: "replaced by another version",
    Reason.SURPLUS: "a different attempt now runs this instance",
    Reason.DRAINED: "its node was drained",
    Reason.LEASE_ENDED: "its node lost touch with the server for longer than its lease",
}


# A user asked for these, or they have an event of their own.
_STOPS_WITH_NO_EVENT = (Reason.STOPPED, Reason.SCALED_DOWN, Reason.REPLACED, Reason.GANG_ENDED)


def send_order(cluster: Cluster, attempt: Attempt) -> None:
    """Tells the attempt's node what its phase calls for. Telling it twice does no harm.

    A node that is away is told when it comes back.
    """
    node, job, wanted = (
        cluster.nodes[attempt.node],
        cluster.jobs.of(attempt),
        rules_for(attempt).order,
    )
    session, needed = node.session, job.requests[attempt.version].shape.features
    if session is None or wanted is None:
        return
    if wanted == "stop":
        cluster.batch.draft_for(session).stop.append(attempt.id)
    elif job.may_have_begun(attempt):
        cluster.batch.draft_for(session).go.append(attempt.id)
    elif needed and not set(needed) <= set(node.record.offer.features):
        return  # Its agent has been downgraded. The roll call finds out whether it ever started.
    else:
        order = _order(cluster, attempt, node.record.offer.hardware, session)
        order = job.complete_order(cluster, attempt, order)
        cluster.batch.draft_for(session, len(protocol.encode(order))).run.append(order)
    if attempt.seen is None:
        session.ordered.setdefault(attempt.id, session.revision)


def send_time_limit(cluster: Cluster, attempt: Attempt) -> None:
    """Tells a running attempt's node of a new limit that it has yet to confirm."""
    seen, wanted, node = attempt.seen, attempt.new_time_limit_s, cluster.nodes[attempt.node]
    if wanted and node.session and seen and seen.pid and seen.time_limit_s != wanted:
        cluster.batch.draft_for(node.session).time_limits[attempt.id] = wanted


def is_confirmed(attempt: Attempt) -> bool:
    """Whether its node's last report shows that it has had its latest order."""
    if (seen := attempt.seen) is None:
        return False
    return seen.stopping if attempt.stop_reason else not attempt.cleared or seen.pid is not None


def stop_attempt(cluster: Cluster, attempt: Attempt, reason: Reason, message: str = "") -> None:
    """Asks for an attempt's end. Its resources stay charged until its node reports that.

    What has clients leaves the endpoints now, and is signalled once they have had time to move.
    """
    job, phase = cluster.jobs.of(attempt), phase_of(attempt)
    linger_s = job.spec.update.linger.seconds
    has_clients = (
        attempt.healthy and attempt.grant.ports and not cluster.nodes[attempt.node].unreachable
    )
    is_gentle = has_clients and linger_s and reason not in (Reason.STOPPED, Reason.LEASE_ENDED)
    after = LIFECYCLE[phase].moves.get(Move.RETIRE if is_gentle else Move.STOP)
    if after is None:
        return
    if phase is not Phase.LINGERING:  # Only the first reason counts.
        attempt.stop_reason, attempt.stop_message = reason, message
        if reason not in _STOPS_WITH_NO_EVENT:
            words = message or STOP_MESSAGES[reason]
            cluster.events.of_attempt(job.record, attempt, "stopping", reason, words)
    if after is Phase.LINGERING:
        linger(cluster, attempt, cluster.now + linger_s)
    else:
        send_stop(cluster, attempt)


def linger(cluster: Cluster, attempt: Attempt, until: float) -> None:
    attempt.stop_at = until
    cluster.jobs.mark_attempt(attempt)
    cluster.mark_at(until, cluster.jobs.of(attempt), attempt.index)


def send_stop(cluster: Cluster, attempt: Attempt) -> None:
    attempt.stop_at = None
    cluster.jobs.mark_attempt(attempt)
    send_order(cluster, attempt)


def threads_of(grant: Grant) -> int:
    return max(len(grant.cpu_ids) or (grant.cpu_milli + grant.revocable_milli) // 1000, 1)


def _order(cluster: Cluster, attempt: Attempt, hardware: Hardware, session: Session) -> Order:
    job, volumes = cluster.jobs.of(attempt), cluster.resources.volumes
    version = job.versions[attempt.version]
    spec, grant, index = version.spec, attempt.grant, job.record.index_at(attempt.index)
    defaults = {"OMP_NUM_THREADS": str(threads_of(grant))}  # The job's own `env` beats these.
    defaults["PYTHONUNBUFFERED"] = "1"  # Or its output would come late, or die with it.
    if spec.workdir and not version.upload:
        defaults["PWD"] = spec.workdir
    if version.path is not None and spec.image is None:
        defaults["PATH"] = version.path
    fixed = {
        "MUSTER_JOB": job.record.name,
        "MUSTER_JOB_ID": job.record.id,
        "MUSTER_INDEX": str(index),
        **({"MUSTER_JOB_NUMBER": str(job.record.number)} if job.record.number else {}),
        **({"MUSTER_ITEM": spec.each[attempt.index]} if spec.each else {}),
        "MUSTER_COUNT": str(job.record.count),
        "MUSTER_ATTEMPT": str(attempt.number),
        "MUSTER_ATTEMPT_ID": attempt.id,
        "MUSTER_NODE": attempt.node,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        **({} if spec.see_all_gpus else _visible_cards(grant, hardware)),
    } | {variable_for("PORT", name): str(port) for name, port in grant.ports.items()}
    if spec.numbered and job.record.number:
        fixed["MUSTER_INSTANCE_NUMBER"] = str(job.record.number + attempt.index)
    own = {
        name: value
        for name, value in spec.env.items()
        if name != CUDA_VARIABLE or spec.see_all_gpus
    }
    return Order(
        attempt_id=attempt.id,
        job_id=job.record.id,
        argv=argv_of(spec.command),
        env=defaults | own | fixed,
        grant=grant,
        grace_s=spec.grace.seconds,
        workdir=spec.workdir,
        time_limit_s=spec.time.seconds if spec.time else None,
        service=job.runs_until_stopped,
        check=_check(cluster, attempt, spec.health) if spec.health else None,
        lease=Lease(session.clock_ms, attempt.lease_s) if attempt.lease_s else None,
        user=job.record.owner,
        by_admin=version.by_admin,
        image=spec.image,
        upload=version.upload,
        job=job.record.name,
        index=index,
        umask=version.umask,
        own_variables=tuple(name for name in own if name not in fixed),
        script=spec.script,
        log_file=log_file_of(job.record, spec, index, attempt.node),
        input=_input_of(spec),
        warning=(spec.warn.signal.removeprefix("SIG"), spec.warn.before.seconds)
        if spec.warn
        else None,
        requeue=spec.requeue,
        see_all_gpus=spec.see_all_gpus,
        wrapper=spec.wrapper,
        secrets={variable: use.is_file for variable, use in spec.secret_uses.items()},
        token=cluster.users.attempt_tokens.text_for(attempt.id) if spec.credential else None,
        own_volumes=tuple(
            variable
            for variable, name in grant.volumes.items()
            if name in volumes and volumes[name].owner == job.record.owner
        ),
    )


def log_file_of(record: Job, spec: JobSpec, index: object, node: str) -> str | None:
    fields = {"job": record.name, "number": record.number, "index": index, "node": node}
    return spec.log_file and spec.log_file.format_map(fields)


def _input_of(spec: JobSpec) -> Input | None:
    within = spec.reconnect_within
    return (
        Input(spec.tty, within.seconds if within else RECONNECT_S)
        if spec.stdin or spec.tty
        else None
    )


def _visible_cards(grant: Grant, hardware: Hardware) -> dict[str, str]:
    """The variable that lists its cards. It is always set, since unset would mean every card.

    Some programs read only indexes, but those shift when a card is lost. Then UUIDs serve.
    AMD's HIP reads CUDA's variable too, so a job with its cards must not have that.
    """
    variable = hardware.gpus[0].variable if hardware.gpus else CUDA_VARIABLE
    if not grant.gpus:
        return {CUDA_VARIABLE: "", variable: ""}
    shifty = hardware.is_renumbered or any(gpu.is_faulty for gpu in hardware.gpus)
    names = [g.uuid if shifty and g.uuid.startswith("GPU-") else str(g.index) for g in grant.gpus]
    return {variable: ",".join(names)}


def _check(cluster: Cluster, attempt: Attempt, health: Health) -> Check:
    return Check(
        kind="http" if health.http else "tcp" if health.tcp else "command",
        interval_s=health.interval.seconds,
        timeout_s=health.timeout.seconds,
        failures=health.failures,
        start_within_s=health.start_within.seconds,
        port=attempt.grant.ports.get(health.tcp or health.port or "", 0),
        path=health.http or "",
        argv=argv_of(health.command) if health.command else (),
        host=cluster.nodes[attempt.node].record.host,
    )
