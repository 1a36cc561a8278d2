"""Changes to a job that is live: a hold, stopping or requeueing instances, and new keys."""

from bisect import bisect_right

from muster.control.jobs import commands
from muster.control.jobs.orders import send_time_limit, stop_attempt
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import limits, site_rules
from muster.control.users.access import Caller
from muster.errors import BadInput, Forbidden, NotFound, Refused
from muster.model import defaults
from muster.model.defaults import Document
from muster.model.indexes import MOST_LISTED, Indexes
from muster.model.records import Job, Version
from muster.model.spec import MAX_GANG, JobSpec
from muster.model.states import Reason
from muster.model.wire.features import NEW_TIME_LIMITS
from muster.model.wording import about_time

_MOST_AT_ONCE = 1000
_MOST_RETIMED = 20_000  # Running attempts, since each is stored and told in one step.


def hold(cluster: Cluster, reference: str, by: Caller) -> LiveJob:
    """Starts nothing more of the job until it is released. What runs goes on."""
    job = _live(cluster, reference)
    is_imposed = job.record.on_hold == "admin" or by.user != job.record.owner
    job.record.on_hold = "admin" if is_imposed else "user"
    cluster.jobs.mark(job)
    return job


def lift_hold(cluster: Cluster, job: LiveJob, by: Caller) -> None:
    if not job.record.on_hold or job.finished:
        raise Refused("not_held", f"{job.record.name} is not held")
    if job.record.on_hold == "admin" and not by.admin:
        raise Forbidden(f"an admin has put {job.record.name} on hold, and only one can release it")
    job.record.on_hold, job.record.freed_at = "", cluster.now
    cluster.jobs.mark(job)


def stop_indexes(cluster: Cluster, reference: str, indexes: Indexes) -> LiveJob:
    """Stops these instances, or keeps them from ever starting. The rest go on."""
    job = cluster.jobs.find(reference)
    record = job.record
    if job.runs_until_stopped or job.starts_together:
        remedy = "`muster scale` it" if record.is_service else "stop all of it"
        raise Refused("not_an_array", f"{record.name} is not an array of tasks; {remedy}")
    spans = _merged([*record.called_off, *_spans_of(record, indexes)])
    if len(spans) > MOST_LISTED:
        raise Refused("too_many", f"at most {MOST_LISTED:,} separate ranges can be stopped")
    if not (job.finished or record.stop_requested):
        # Those that have begun are counted as they go.
        record.stopped += _unbegun(record, spans) - _unbegun(record, record.called_off)
        record.called_off = spans
        cluster.jobs.mark_unwanted(job, [i for i in job.instances if not job.wants(i)])
    return job


def requeue(cluster: Cluster, reference: str, by: Caller, indexes: Indexes | None) -> LiveJob:
    """Stops the running attempts, or those of these indexes, and lets each start again."""
    job = _live(cluster, reference)
    record, name = job.record, job.record.name
    if job.runs_until_stopped or job.spec.stdin or job.spec.tty:
        what = (
            f"is a {job.spec.kind_in_words}"
            if job.runs_until_stopped
            else "takes input, and so runs once"
        )
        raise Refused("not_a_task", f"{name} {what}")
    if indexes and job.starts_together:
        raise Refused(
            "not_an_array", f"the instances of {name} start together, so requeue all of it"
        )
    running = [one for one in job.all_attempts() if not one.stop_reason]
    if indexes:
        edges = [edge for span in _merged(_spans_of(record, indexes)) for edge in span]
        running = [one for one in running if bisect_right(edges, one.index) % 2]
    if len(running) > MAX_GANG:
        raise Refused("too_many", f"at most {MAX_GANG:,} instances can be requeued at a time")
    if not running:
        raise Refused("not_running", f"nothing of {name} is running that could be requeued")
    words = f"{by.user} requeued it"
    for attempt in running:
        stop_attempt(cluster, attempt, Reason.REQUEUED, words)
    job.on_interrupted(cluster, Reason.REQUEUED, words)
    return job


def update(cluster: Cluster, reference: str, by: Caller, changes: Document) -> LiveJob:
    """Sets `resources` for what has yet to start, and the other keys for all of the job."""
    job = _live(cluster, reference)
    record, present = job.record, job.versions[job.record.version]
    owner = Caller(record.owner, admin=by.admin)
    new = present.but(changed=defaults.overlaid(present.changed, changes), site_defaults={})
    site_rules.check_ceilings(cluster, new.spec, owner, had=present.spec)
    if "annotations" in changes:
        limits.check_may_add(cluster, record.owner, [new.spec])
    if "resources" in changes:
        _check_resources(cluster, job, new.spec, owner)
    if "time" in changes and new.spec.time != present.spec.time:
        _check_time(cluster, job, new.spec, by)
        _retime(cluster, job, new.spec)
        cluster.scheduling.limits_changed += 1
    for_all = {key: value for key, value in changes.items() if key != "resources"}
    for number, version in job.versions.items():
        job.versions[number] = version.but(changed=version.changed | for_all)
    if "time" in changes:
        record.site_defaults.pop("time", None)
    if "resources" in changes:
        _give_to_what_waits(cluster, job, new)
    cluster.jobs.index_versions(job)
    cluster.jobs.mark(job)
    cluster.scheduling.backfill_changed = True
    shown = changes | ({"annotations": "anew"} if "annotations" in changes else {})
    words = ", ".join(f"{key} {value}" for key, value in site_rules.in_short(shown).items())
    cluster.events.of_job(record, "changed", "operator", f"{by.user} set {words}")
    return job


def _live(cluster: Cluster, reference: str) -> LiveJob:
    job = cluster.jobs.find(reference)
    name = job.record.name
    if job.finished or job.record.stop_requested:
        state = "has finished" if job.finished else "is stopping"
        raise Refused("job_finished", f"{name} {state}. `muster rerun {name}` runs it again.")
    if job.is_set_aside:
        raise Refused(Reason.SET_ASIDE, f"{name} is set aside; `muster release {name}` first")
    return job


def _spans_of(record: Job, indexes: Indexes) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    pieces_so_far = 0
    for part in indexes.ranges:
        if (pieces_so_far := pieces_so_far + (len(part) if part.step > 1 else 1)) > _MOST_AT_ONCE:
            raise BadInput(f"give at most {_MOST_AT_ONCE:,} separate indexes or ranges at a time")
        pieces = [(part[0], part[-1])] if part.step == 1 else [(index, index) for index in part]
        found = [span for piece in pieces if (span := record.positions_of(*piece))]
        if not found:
            raise NotFound(
                f"{record.name} has no index {part[0]}; `muster ps {record.name}` lists them"
            )
        spans += [(span.start, span.stop) for span in found]
    return spans


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def _unbegun(record: Job, spans: list[tuple[int, int]]) -> int:
    return sum(len(range(max(start, record.next_index), end)) for start, end in spans)


def _check_resources(cluster: Cluster, job: LiveJob, spec: JobSpec, owner: Caller) -> None:
    record, name = job.record, job.record.name
    if job.runs_until_stopped:
        raise Refused(
            "not_a_task",
            f"{name} is a {job.spec.kind_in_words}; change its file, and `muster apply` it",
        )
    waiting = record.count - record.succeeded - record.failed - record.stopped - len(job.attempts)
    if not waiting or (job.starts_together and job.attempts):
        remedy = f"Stop it, and give them to `muster rerun {name}`"
        raise Refused("job_running", f"all of {name} has its resources already. {remedy}.")
    if why := commands.never_fits(cluster, spec, owner):
        raise Refused(Reason.NEVER_FITS, why)


def _give_to_what_waits(cluster: Cluster, job: LiveJob, new: Version) -> None:
    """Makes it the job's next version. Running attempts keep theirs, and the rest are dropped."""
    record = job.record
    record.version = max(job.versions) + 1
    for number in job.versions.keys() - {attempt.version for attempt in job.all_attempts()}:
        del job.versions[number], job.requests[number]
        job.due.pop(number, None)
    job.add_version(commands.with_site_defaults(cluster, job, new.but(number=record.version)))
    commands.announce(cluster, job, record.version)
    for index, instance in job.instances.items():
        if index not in job.attempts:
            instance.version = record.version
            cluster.jobs.mark(job, index)


def _check_time(cluster: Cluster, job: LiveJob, spec: JobSpec, by: Caller) -> None:
    name, attempts = job.record.name, [one for one in job.all_attempts() if not one.stop_reason]
    if len(attempts) > _MOST_RETIMED:
        raise Refused(
            "too_many", f"at most {_MOST_RETIMED:,} running instances can get a new limit"
        )
    assert spec.time
    reservations = cluster.scheduling.backfill_reservations.values()
    by_node = {node: one for one in reservations if one.victims is None for node in one.places}
    for attempt in attempts:
        features = cluster.nodes[attempt.node].record.offer.features
        if not (attempt.is_adjustable and NEW_TIME_LIMITS in features):
            words = f"an older Muster started {name} on {attempt.node}, and cannot change its limit"
            raise Refused("old_keeper", f"{words}. Under an upgraded agent, a new attempt can.")
        reservation = by_node.get(attempt.node)
        if reservation and not by.admin:
            began = (attempt.seen and attempt.seen.started_at) or cluster.now
            most_s = reservation.start_at - began - spec.grace.seconds
            if (
                job.longest_s <= reservation.start_at - began + 1
                and spec.time.seconds > most_s + 0.001
            ):
                raise Refused(
                    Reason.RESERVED,
                    f"its room on {attempt.node} is reserved for a waiting job, so {name} can have "
                    f"at most {about_time(most_s)} in all. Only an admin can give it longer.",
                )


def _retime(cluster: Cluster, job: LiveJob, spec: JobSpec) -> None:
    for attempt in job.all_attempts():
        attempt.new_time_limit_s = spec.time.seconds if spec.time else None
        cluster.jobs.mark_attempt(attempt)
        send_time_limit(cluster, attempt)
    nodes = {attempt.node for attempt in job.all_attempts()}
    for reservation in cluster.scheduling.backfill_reservations.values():
        if not nodes.isdisjoint(reservation.places):
            reservation.planned_at = float("-inf")  # So that it is planned again.
