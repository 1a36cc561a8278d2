"""One slice of placement: whose turn it is, whether they may, and where."""

from muster.control.jobs import attempts, gangs
from muster.control.jobs.converge import converge_job
from muster.control.jobs.orders import send_wish
from muster.control.placement import backfill
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.quarantine import blame
from muster.control.users import quotas
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.scheduler.queue.fair_queue import Need, Wait
from muster.scheduler.queue.queue import Bid

# Small enough that heartbeats and the API never wait long. A gang is never split.
PLACEMENTS_PER_STEP = 160
# Its instances spread, so each has a message and a page of the store to itself.
_SERVICE_COST = 1.6


def place(cluster: Cluster) -> None:
    backfill.review(cluster)
    _wake(cluster)
    watch, budget = backfill.Watch(cluster), float(PLACEMENTS_PER_STEP)
    while budget > 0 and (first := cluster.queue.first()):
        bid, need = first
        job = cluster.jobs[bid.job_id]
        if watch.no_room and not cluster.quotas and (key := watch.room_key(need)) in watch.no_room:
            _sleep(cluster, watch, job, need, watch.no_room[key])
            continue
        budget -= _SERVICE_COST if job.record.kind == "service" else need.together
        with blame(job.source):
            (_try_gang if job.record.round else _try_one)(cluster, watch, job, bid, need)
    watch.preempt()
    _wake(cluster)  # What was just placed may be the company that something waits for.


def _try_one(cluster: Cluster, watch: backfill.Watch, job: LiveJob, bid: Bid, need: Need) -> None:
    engine, version = cluster.engine, bid.version
    index = attempts.index_due(job, version) if bid.instance < 0 else bid.instance
    if cluster.quotas and _is_over_quota(cluster, job, need, quotas.asked_by(need.request), index):
        return
    if (decision := engine.decide(need.request, watch.closed_to(need))) is None:
        return _sleep(cluster, watch, job, need, watch.in_the_way_of(need))
    node = decision.candidates[0].node
    if cluster.quotas and need.request.shape.cores:  # Their siblings count too.
        asked = quotas.granted(filter(None, [engine.grant_on(node, need.request)]))
        if _is_over_quota(cluster, job, need, asked, index):
            return
    if watch.lets_pass(bid, need, [node]):
        send_wish(cluster, attempts.begin_attempt(cluster, job, version, decision, index))
        watch.note_start(need, [node])
        # While an array has more indexes to begin, its place in the queue stays as it is.
        if index is not None or not job.can_begin_an_index:
            converge_job(cluster, job)


def _try_gang(cluster: Cluster, watch: backfill.Watch, job: LiveJob, bid: Bid, need: Need) -> None:
    engine, request, closed = cluster.engine, need.request, watch.closed_to(need)
    if _is_over_quota(cluster, job, need, quotas.asked_by(request, need.together)):
        return
    places: list[tuple[str, Grant]] = []
    if (room := engine.most_of(request, closed)) >= need.together:
        with engine.trial():
            while len(places) < need.together and (node := engine.choose(request, closed)):
                grant = engine.grant_on(node, request)
                assert grant
                engine.charge(node, request, grant)
                places.append((node, grant))
        room = len(places)
    if room < need.together:
        return _sleep(
            cluster,
            watch,
            job,
            need,
            watch.in_the_way_of(need) or gangs.lack_of_room(cluster, need, room),
        )
    nodes = [node for node, _ in places]
    if _is_over_quota(cluster, job, need, quotas.granted(grant for _, grant in places)):
        return
    if watch.lets_pass(bid, need, nodes):
        members = []
        for index in range(need.together):
            decision = engine.decide(request, closed)
            assert decision
            known = index if index in job.instances else None
            members.append(attempts.begin_attempt(cluster, job, bid.version, decision, known))
        for attempt in members:  # Only now, since each is told where the others are.
            send_wish(cluster, attempt)
        watch.note_start(need, nodes)
        converge_job(cluster, job)


def _is_over_quota(
    cluster: Cluster, job: LiveJob, need: Need, asked: list[int], index: int | None = None
) -> bool:
    if why := quotas.excess(cluster, job, asked, index) or quotas.kept_for_earlier(
        cluster, need, asked
    ):
        cluster.queue.sleep(need, Wait(Reason.QUOTA, why))
        backfill.drop(cluster, need)
    return bool(why)


def _sleep(
    cluster: Cluster, watch: backfill.Watch, job: LiveJob, need: Need, wait: Wait | None
) -> None:
    cluster.queue.sleep(need, wait)
    watch.no_room[watch.room_key(need)] = wait
    watch.note_sleeper()
    generation = cluster.engine.table.generation
    cluster.note("debug", "fits nowhere", generation=generation, job=job.record.name)


def _wake(cluster: Cluster) -> None:
    generation, users = cluster.engine.table.generation, cluster.relieved_users
    has_news = generation != cluster.woken_at or users or cluster.earmarks_moved
    if has_news and cluster.queue.asleep:
        fits_now = cluster.engine.helped_since(cluster.woken_at)

        def might_start(need: Need, wait: Wait | None) -> bool:
            if wait and wait.reason == Reason.QUOTA:
                return need.user in users or quotas.EVERYONE in users
            if wait and wait.reason == Reason.RESERVED and cluster.earmarks_moved:
                return True
            return generation != cluster.woken_at and fits_now(need.request, need.avoid)

        cluster.queue.wake(might_start)
    cluster.woken_at, cluster.earmarks_moved = generation, False
    users.clear()
