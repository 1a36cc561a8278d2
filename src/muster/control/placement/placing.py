"""One slice of placement: whose turn it is, whether they may, and where."""

from muster.control.jobs import attempts, gangs
from muster.control.jobs.converge import converge
from muster.control.jobs.orders import send_wish
from muster.control.placement import backfill
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.quarantine import blame
from muster.control.users import quotas
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.scheduler.queue.fair_queue import QueueClass, Wait
from muster.scheduler.queue.queue import QueueKey

# Small enough that heartbeats and the API never wait long. A gang is never split.
PLACEMENTS_PER_STEP = 160
# Its instances spread, so each has a message and a page of the store to itself.
_SERVICE_COST = 1.6


def place(cluster: Cluster) -> None:
    converge(cluster)  # The queue must be true.
    backfill.review(cluster)
    _wake(cluster)
    watch, budget = backfill.Watch(cluster), float(PLACEMENTS_PER_STEP)
    while budget > 0 and (first := cluster.queue.first()):
        queue_key, queue_class = first
        job = cluster.jobs[queue_key.job_id]
        if (
            watch.no_room
            and not cluster.users.quotas
            and (key := watch.room_key(queue_class)) in watch.no_room
        ):
            _sleep(cluster, watch, job, queue_class, watch.no_room[key])
            continue
        budget -= _SERVICE_COST if job.record.kind == "service" else queue_class.together
        with blame(job.source):
            (_try_gang if job.record.round else _try_one)(
                cluster, watch, job, queue_key, queue_class
            )
    watch.preempt()
    converge(cluster)
    _wake(cluster)  # What was just placed may be the company that something waits for.


def _try_one(
    cluster: Cluster,
    watch: backfill.Watch,
    job: LiveJob,
    queue_key: QueueKey,
    queue_class: QueueClass,
) -> None:
    engine, version = cluster.engine, queue_key.version
    index = attempts.index_due(job, version) if queue_key.instance < 0 else queue_key.instance
    if cluster.users.quotas and _is_over_quota(
        cluster, job, queue_class, quotas.asked_by(queue_class.request), index
    ):
        return
    if (decision := engine.decide(queue_class.request, watch.closed_to(queue_class))) is None:
        return _sleep(cluster, watch, job, queue_class, watch.in_the_way_of(queue_class))
    node = decision.candidates[0].node
    if cluster.users.quotas and queue_class.request.shape.cores:  # Their siblings count too.
        asked = quotas.granted(filter(None, [engine.grant_on(node, queue_class.request)]))
        if _is_over_quota(cluster, job, queue_class, asked, index):
            return
    if watch.lets_pass(queue_key, queue_class, [node]):
        send_wish(cluster, attempts.begin_attempt(cluster, job, version, decision, index))
        watch.note_start(queue_class, [node])
        # While an array has more indexes to begin, its place in the queue stays as it is.
        if index is not None or not job.can_begin_an_index:
            converge(cluster)


def _try_gang(
    cluster: Cluster,
    watch: backfill.Watch,
    job: LiveJob,
    queue_key: QueueKey,
    queue_class: QueueClass,
) -> None:
    engine, request, closed = cluster.engine, queue_class.request, watch.closed_to(queue_class)
    if _is_over_quota(cluster, job, queue_class, quotas.asked_by(request, queue_class.together)):
        return
    places: list[tuple[str, Grant]] = []
    if (room := engine.most_of(request, closed)) >= queue_class.together:
        with engine.trial():
            while len(places) < queue_class.together and (node := engine.choose(request, closed)):
                grant = engine.grant_on(node, request)
                assert grant
                engine.charge(node, request, grant)
                places.append((node, grant))
        room = len(places)
    if room < queue_class.together:
        return _sleep(
            cluster,
            watch,
            job,
            queue_class,
            watch.in_the_way_of(queue_class) or gangs.lack_of_room(cluster, queue_class, room),
        )
    nodes = [node for node, _ in places]
    if _is_over_quota(cluster, job, queue_class, quotas.granted(grant for _, grant in places)):
        return
    if watch.lets_pass(queue_key, queue_class, nodes):
        members = []
        for index in range(queue_class.together):
            decision = engine.decide(request, closed)
            assert decision
            known = index if index in job.instances else None
            members.append(attempts.begin_attempt(cluster, job, queue_key.version, decision, known))
        for attempt in members:  # Only now, since each is told where the others are.
            send_wish(cluster, attempt)
        watch.note_start(queue_class, nodes)
        converge(cluster)


def _is_over_quota(
    cluster: Cluster,
    job: LiveJob,
    queue_class: QueueClass,
    asked: list[int],
    index: int | None = None,
) -> bool:
    if why := quotas.excess(cluster, job, asked, index) or quotas.kept_for_earlier(
        cluster, queue_class, asked
    ):
        cluster.queue.sleep(queue_class, Wait(Reason.QUOTA, why))
        backfill.drop(cluster, queue_class)
    return bool(why)


def _sleep(
    cluster: Cluster,
    watch: backfill.Watch,
    job: LiveJob,
    queue_class: QueueClass,
    wait: Wait | None,
) -> None:
    cluster.queue.sleep(queue_class, wait)
    watch.no_room[watch.room_key(queue_class)] = wait
    watch.note_sleeper()
    generation = cluster.engine.table.generation
    cluster.batch.log("debug", "fits nowhere", generation=generation, job=job.record.name)


def _wake(cluster: Cluster) -> None:
    generation, users = cluster.engine.table.generation, cluster.scheduling.relieved_users
    has_news = (
        generation != cluster.scheduling.woken_at or users or cluster.scheduling.backfill_changed
    )
    if has_news and cluster.queue.asleep:
        fits_now = cluster.engine.helped_since(cluster.scheduling.woken_at)

        def might_start(queue_class: QueueClass, wait: Wait | None) -> bool:
            if wait and wait.reason == Reason.QUOTA:
                return queue_class.user in users or quotas.EVERYONE in users
            if wait and wait.reason == Reason.RESERVED and cluster.scheduling.backfill_changed:
                return True
            return generation != cluster.scheduling.woken_at and fits_now(
                queue_class.request, queue_class.avoid
            )

        cluster.queue.wake(might_start)
    cluster.scheduling.woken_at, cluster.scheduling.backfill_changed = generation, False
    users.clear()
