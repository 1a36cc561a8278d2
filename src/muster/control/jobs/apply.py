"""`apply`: makes jobs match their files, all or none, or shows what that would do."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from muster.control.jobs import commands, dependencies, gangs
from muster.control.jobs.requests import Blocked, resolve, waiting_reason
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model import defaults
from muster.model.api.jobs import Applied, Difference, Landing
from muster.model.codec import decode, encode, to_document
from muster.model.pipelines import in_order
from muster.model.placement import request_of
from muster.model.spec import JobSpec
from muster.model.states import JobState, Reason

# A dry run holds up the server, so it tries no more instances than this.
MAX_TRIAL_PLACEMENTS = 10_000


def apply(cluster: Cluster, specs: list[JobSpec], by: Caller) -> list[Applied]:
    plans = _plans(cluster, specs, by)  # Any refusal comes before any change.
    by_name, kinds = {plan.name: plan for plan in plans}, {spec.name: spec.kind for spec in specs}
    for spec in in_order(specs):
        plan = by_name[spec.name]
        if plan.action in ("created", "started"):
            plan.id = commands.submit(cluster, spec, by, beside=kinds).record.id
        elif plan.action == "updated":
            commands.update(cluster, cluster.jobs.by_name[spec.name], spec, by)
        elif plan.action == "scaled":
            commands.scale(cluster, spec.name, spec.count)
        if (
            job := cluster.jobs.by_name[spec.name]
        ).record.rolled_back:  # File and service agree again.
            job.record.rolled_back = ""
            cluster.jobs.mark(job)
    return plans


def dry_run(cluster: Cluster, specs: list[JobSpec], by: Caller) -> list[Applied]:
    plans = _plans(cluster, specs, by)
    budget = MAX_TRIAL_PLACEMENTS
    with cluster.engine.trial():
        for spec, plan in sorted(zip(specs, plans, strict=True), key=lambda p: -p[0].priority):
            if plan.action != "unchanged":
                plan.landing = _try_placing(cluster, spec, by, plan.action, budget)
                budget -= sum(plan.landing.nodes.values())
    return plans


def _plans(cluster: Cluster, specs: list[JobSpec], by: Caller) -> list[Applied]:
    plans: dict[str, Applied] = {}
    kinds = {spec.name: spec.kind for spec in specs}
    for spec in in_order(specs):
        plan = plans[spec.name] = _plan(cluster, spec, by)
        if plan.action == "unchanged" and _may_now_follow(cluster, spec, plans):
            plan.action, plan.id = "created", None
        if plan.action not in ("unchanged", "scaled"):
            quotas.check_priority(cluster, spec, by)
        if plan.action in ("created", "started"):
            dependencies.check(cluster, spec, by.user, kinds)
    return [plans[spec.name] for spec in specs]


def _may_now_follow(cluster: Cluster, spec: JobSpec, plans: dict[str, Applied]) -> bool:
    """It never ran, because a job before it failed, and that one has since run again or will."""

    def has_hope(reference: str) -> bool:
        if reference in plans and plans[reference].action == "created":
            return True
        other = cluster.jobs.lookup(reference)
        return other is not None and other.record.final_state in (None, JobState.SUCCEEDED)

    failure = cluster.jobs.by_name[spec.name].record.lowest_failure
    is_unrun = failure is not None and failure.reason is Reason.DEPENDENCY_FAILED
    return is_unrun and all(map(has_hope, spec.dependencies))


def _plan(cluster: Cluster, spec: JobSpec, by: Caller) -> Applied:
    job = cluster.jobs.named(spec.name)
    if job and job.finished and not by.admin and job.record.owner != by.user:
        job = None  # Its name is free, and its environment is not for them to see.
    elif job:
        by.check_owns(job.record, "change it")
    differences = list(_differences(job, spec))
    if (
        job
        and _lacks_its_command(job)
        and (path := job.versions[job.record.version].path) != by.path
    ):
        differences.append(Difference("PATH", path, by.path))
    action = _action(job, spec, {difference.key for difference in differences})
    return Applied(
        name=spec.name,
        id=job.record.id if job and action not in ("created", "started") else None,
        action=action,
        differences=differences,
        warning=None if action == "unchanged" else commands.never_fits(cluster, spec, by),
    )


def _lacks_its_command(job: LiveJob) -> bool:
    """Only then is another PATH a change, or each of a user's shells would roll a service."""
    return job.record.kind == "service" and any(
        instance.last_failure is not None
        and instance.last_failure.exit_code == 127
        and not any(attempt.healthy for attempt in job.attempts.get(index, ()))
        for index, instance in job.instances.items()
    )


def _action(job: LiveJob | None, spec: JobSpec, changed: set[str]) -> str:
    name = spec.name
    if job is None:
        return "created"
    if job.finished:
        if spec.kind == job.record.kind == "service":
            return "started"
        return "created" if changed else "unchanged"
    if job.record.stop_requested:
        raise Refused("job_stopping", f"{name} is still stopping. Apply again when it has gone.")
    if not changed:
        return "unchanged"
    if "task" in (job.record.kind, spec.kind):
        raise Refused(
            "job_live",
            f"{name} is a live {job.record.kind} and its {min(changed)} cannot change. Run "
            f"`muster stop {name}` first. Nothing was applied.",
        )
    return "scaled" if changed == {"count"} else "updated"


def _differences(job: LiveJob | None, spec: JobSpec) -> Iterator[Difference]:
    """The keys that are written otherwise and mean something else. A new default is neither."""
    new = _flat(to_document(spec) | {"kind": spec.kind, "count": spec.count})
    new_meaning = _flat(defaults.todays(spec.kind)) | new
    old, old_meaning = dict[str, Any](), dict[str, Any]()
    if job:
        version = job.versions[job.record.version]
        old = _flat(version.given | {"kind": job.record.kind, "count": job.record.count})
        old_meaning = _flat(version.defaults) | old
    for key in sorted((new | old).keys() - {"name"}):
        if old.get(key) != new.get(key) and old_meaning.get(key) != new_meaning.get(key):
            yield Difference(key, old.get(key), new.get(key))


def _flat(document: defaults.Document) -> dict[str, Any]:
    """With keys such as `resources.cpu`, and values as JSON would give them back."""
    flat: dict[str, Any] = {}
    for key, value in decode(encode(document), defaults.Document).items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[key] = value
    return flat


def _try_placing(cluster: Cluster, spec: JobSpec, by: Caller, action: str, budget: int) -> Landing:
    engine, base, wanted = cluster.engine, request_of(spec), spec.count
    if action in ("scaled", "updated"):
        job = cluster.jobs.by_name[spec.name]
        base, by = request_of(spec, job.record.version), Caller(job.record.owner, admin=by.admin)
        for index, attempts in job.attempts.items():
            if action == "scaled" and index < spec.count:
                wanted -= 1
            else:
                for attempt in attempts:
                    engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
    if spec.after and action in ("created", "started"):
        others = map(cluster.jobs.lookup, spec.dependencies)
        if not all(one and one.record.final_state is JobState.SUCCEEDED for one in others):
            words = f"it runs after {', '.join(spec.dependencies[:3])}"
            return Landing({}, wanted, Reason.DEPENDENCY, words)
    nodes: Counter[str] = Counter()
    for index in range(spec.count - wanted, spec.count)[: min(spec.parallel or wanted, budget)]:
        request = resolve(cluster, base, spec, by, index)
        if isinstance(request, Blocked):
            return Landing(nodes, wanted - nodes.total(), *request)
        node = engine.choose(request)
        if node is None and spec.gang and nodes:
            return Landing({}, wanted, *gangs.too_little_room(nodes.total(), wanted))
        if node is None:
            return Landing(nodes, wanted - nodes.total(), *waiting_reason(engine.explain(request)))
        engine.charge(node, request, engine.grant_on(node, request))
        nodes[node] += 1
    if nodes.total() == wanted:
        return Landing(nodes, 0, None, "")
    if nodes.total() == spec.parallel:
        message = f"at most {spec.parallel} run at a time"
        return Landing(nodes, wanted - nodes.total(), "parallel_limit", message)
    message = f"a dry run tries only {MAX_TRIAL_PLACEMENTS:,} instances"
    return Landing(nodes, wanted - nodes.total(), "not_tried", message)
