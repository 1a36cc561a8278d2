"""Why an instance is not starting.

An instance that has an `obstacle` is kept out of the queue, and the same words are what users are
told. So the reason that is shown cannot differ from the one that holds.
"""

from muster.control.jobs import bad_nodes, dependencies
from muster.control.jobs.requests import request_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import quotas
from muster.model.decisions import Refusal
from muster.model.request import Request
from muster.model.states import Reason
from muster.model.wording import about_time, counted
from muster.scheduler import gang
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass, Wait

# What a job that is tied to nodes sleeps with. Each of its instances has a reason of its own.
FOR_ITS_NODES = Wait(Reason.NO_ROOM, "its nodes have no room")
# What a gang sleeps with if even the amounts fall short. By how much is worked out when asked.
TOO_LITTLE_ROOM = Wait(Reason.NO_ROOM, "too few of its instances fit")


def why_waiting(cluster: Cluster, job: LiveJob, index: int) -> Wait:
    """For an instance that needs an attempt: its obstacle, or else how it fares in the queue."""
    if wait := obstacle(cluster, job, index):
        return wait
    if job.avoid_until and job.last_refusal:
        return job.last_refusal
    version = job.version_of(index)
    request, key = request_for(cluster, job, version, index), job.queue_key(version, index)
    assert isinstance(request, Request)
    waiting = cluster.queue.class_of(job.record.owner, key)
    if waiting and cluster.queue.asleep.get(waiting) is FOR_ITS_NODES:
        return why_not_on(cluster, job.instances[index].node, waiting.request)
    if waiting:
        is_untried = waiting not in cluster.queue.asleep
        wait = _never_starts(cluster, waiting) if is_untried else cluster.queue.asleep[waiting]
        if wait is TOO_LITTLE_ROOM:
            members = [waiting.request] * waiting.together
            room = min(gang.most_room(cluster.engine, members, waiting.avoid), len(members) - 1)
            wait = gang.lack_of_room(cluster.engine, members, room)
    if wait is None and (words := bad_nodes.kept_from_in_words(job)):
        wait = Wait(Reason.NO_ROOM, words)
    wait = wait or wait_for(cluster.engine.explain(request))
    reservation = waiting and cluster.scheduling.backfill_reservations.get(waiting)
    if (
        waiting
        and reservation
        and (reservation.victims is not None or cluster.queue.head_of(waiting) == key)
    ):
        return Wait(wait.reason, f"{wait.message}; {_in_words(reservation, cluster.now)}")
    return wait


def obstacle(cluster: Cluster, job: LiveJob, index: int) -> Wait | None:
    """What keeps this instance from starting, however much room there is."""
    if wait := obstacle_to_job(cluster, job) or job.obstacle(cluster, index):
        return wait
    instance = job.instances.get(index)
    if instance and instance.not_before and (left_s := instance.not_before - cluster.now) > 0:
        failures, soon = instance.failures, about_time(left_s + 0.5)
        return Wait(Reason.BACK_OFF, f"backing off after {failures} failures, restarts in {soon}")
    if cluster.lack_of_room and not (instance and job.runs_until_stopped):
        return Wait(Reason.QUEUED, f"{cluster.lack_of_room}, so nothing new starts")
    if (instance is None or job.record.rerun_of) and job.at_parallel_limit:
        return Wait(Reason.PARALLEL_LIMIT, f"{job.spec.parallel} run at a time (see `parallel`)")
    request = request_for(cluster, job, job.version_of(index), index)
    return request if isinstance(request, Wait) else None


def obstacle_to_job(cluster: Cluster, job: LiveJob) -> Wait | None:
    """The obstacles that hold for all of its instances."""
    record, is_exclusive = job.record, job.spec.exclusive
    if job.is_set_aside:
        return Wait(
            Reason.SET_ASIDE,
            "the server met a bug in handling it, and has set it aside; what runs goes on, but its "
            f"state here may be out of date. `muster release {record.name}` tries again",
        )
    if record.restore_hold:
        if record.restore_hold == "restored":
            node = next(iter(cluster.recovery.awaited), "a node")
            cause = (
                f"the server's database was restored, and {node} has not yet reported what it ran"
            )
        else:
            cause = (
                "the server's database lost recent changes, so this may have run or been stopped"
            )
        remedy = f"`muster release {record.name}` lets it start, and `muster stop` ends it"
        return Wait(Reason.HELD, f"{cause}; {remedy}")
    if record.on_hold:
        who = "an admin's " if record.on_hold == "admin" else ""
        return Wait(Reason.ON_HOLD, f"it is on hold until {who}`muster release {record.name}`")
    if record.after and not record.next_version:
        return Wait(Reason.DEPENDENCY, dependencies.in_words(cluster, job))
    if (at := job.spec.not_before) and at.seconds > cluster.now:
        return Wait(Reason.NOT_BEFORE, f"it may not start before {at}")
    if is_exclusive and cluster.nodes.orphans_named(record.name):
        remedy = "`muster roll-call --stop-orphans` ends it"
        return Wait(Reason.ORPHAN, f"an orphan named {record.name} still runs; {remedy}")
    # Any start of the server may prove to be from an old record. See `recovery.rollback_holds`.
    is_old_task = not job.runs_until_stopped and record.id in cluster.recovery.inherited
    if cluster.recovery.unreported and (is_exclusive or is_old_task):
        return Wait(Reason.QUEUED, "the server has just started, and its nodes have yet to report")
    return None


def wait_for(refusal: Refusal) -> Wait:
    """What the engine's verdict means for work in the queue."""
    if refusal.feasible:
        return Wait(Reason.QUEUED, "waiting for its turn")
    return Wait(refusal.reason, refusal.message)


def why_not_on(cluster: Cluster, node: str, request: Request) -> Wait:
    """For an instance that can run on this node only, and has not been placed there."""
    if misses := cluster.engine.misses_on(node, request):
        return Wait(Reason.NO_ROOM, f"{node}: {'; '.join(misses)}")
    return Wait(Reason.RESERVED, f"the room on {node} is reserved for a job that has waited longer")


def _never_starts(cluster: Cluster, waiting: QueueClass) -> Wait | None:
    asked = quotas.asked_by(waiting.request, waiting.together)
    words = quotas.never_allows(cluster, waiting.user, asked)
    if waiting.together > 1:
        words = words or gang.never_fits(cluster.engine, [waiting.request] * waiting.together)
    return Wait(Reason.NEVER_FITS, words) if words else None


def _in_words(reservation: BackfillReservation, now: float) -> str:
    nodes = list(reservation.places)
    where = nodes[0] if len(nodes) == 1 else counted(len(nodes), "node")
    if reservation.victims is not None:
        return f"work of lower priority is being stopped for it on {where}"
    if reservation.start_at == NO_LIMIT:
        return f"room is reserved for it on {where}, where some work has no time limit"
    return f"room is reserved for it on {where}, within {about_time(reservation.start_at - now)}"
