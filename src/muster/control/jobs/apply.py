"""`apply`: makes jobs match their files, all or none, or shows what that would do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

from muster.control.jobs import commands, dependencies
from muster.control.jobs.dependencies import Scope, Sibling
from muster.control.jobs.dry_run import Trial
from muster.control.jobs.kinds import kind_of
from muster.control.jobs.kinds.service import Service
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import limits, secrets, site_rules
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model import defaults
from muster.model.api.jobs import Applied, Difference
from muster.model.codec import decode, encode, to_document
from muster.model.pipelines import in_order
from muster.model.placement import request_of
from muster.model.records import Version
from muster.model.spec import Condition, JobSpec


class Wanted:
    """One job of an `apply`. It keeps the slow parts of its plan, which can be done ahead."""

    def __init__(self, spec: JobSpec) -> None:
        self.spec, self.request = spec, request_of(spec)
        self._differences: dict[object, list[Difference]] = {}  # By what they are from.
        self._never_fits: dict[str, str | None] = {}  # By owner. It is only a warning.

    def differences(self, job: LiveJob | None) -> list[Difference]:
        key = job and (job.record.id, job.latest.number, job.given_count)
        if key not in self._differences:
            self._differences[key] = list(_differences(job, self.spec))
        return list(self._differences[key])

    def never_fits(self, cluster: Cluster, owner: Caller) -> str | None:
        if owner.user not in self._never_fits:
            self._never_fits[owner.user] = commands.never_fits(cluster, self.spec, owner)
        return self._never_fits[owner.user]


def prepare(cluster: Cluster, wanted: Sequence[Wanted], by: Caller) -> None:
    """Does ahead what it can for some jobs of a large `apply`, which must itself be one step."""
    for one in wanted:
        _plan(cluster, one, by)


def apply(cluster: Cluster, wanted: Sequence[Wanted], by: Caller) -> list[Applied]:
    plans, specs = _plans(cluster, wanted, by), [one.spec for one in wanted]
    by_name = {plan.name: plan for plan in plans}
    siblings = {spec.name: Sibling(spec.kind_in_words, by_name[spec.name].id) for spec in specs}
    growing = [s for s in specs if by_name[s.name].action not in ("unchanged", "scaled")]
    if growing:  # Any refusal comes before any change.
        limits.check_may_add(cluster, by.user, growing)
    for spec in in_order(specs):
        plan = by_name[spec.name]
        if plan.action in ("created", "started"):
            new = commands.submit(cluster, spec, _submitter(cluster, spec, by), siblings=siblings)
            plan.id = siblings[spec.name].id = new.record.id
        elif (job := _present(cluster, spec.name, by)) and job.runs_until_stopped:
            job.record.rolled_back = ""  # File and service agree again.
            cluster.jobs.mark(job)
            if plan.action == "updated":
                commands.update(cluster, job, spec, by, siblings)
            elif plan.action == "scaled" and job.record.next_version:
                job.record.next_count = spec.count
            elif plan.action == "scaled":
                commands.scale(cluster, job.record.id, spec.count)
    return plans


def dry_run(cluster: Cluster, wanted: Sequence[Wanted], by: Caller) -> list[Applied]:
    plans = _plans(cluster, wanted, by)
    siblings = {
        one.spec.name: Sibling(one.spec.kind_in_words, plan.id)
        for one, plan in zip(wanted, plans, strict=True)
    }
    trial = Trial(cluster, siblings)
    with cluster.engine.trial():
        for one, plan in sorted(zip(wanted, plans, strict=True), key=lambda p: -p[0].spec.priority):
            if plan.action != "unchanged":
                owner = _submitter(cluster, one.spec, by)
                spec = site_rules.with_defaults(cluster, one.spec, owner.user)
                request = one.request if spec is one.spec else request_of(spec)
                plan.landing = trial.place(spec, request, owner, plan)
    return plans


def _plans(cluster: Cluster, wanted: Sequence[Wanted], by: Caller) -> list[Applied]:
    plans: dict[str, Applied] = {}
    by_name = {one.spec.name: one for one in wanted}
    siblings: dict[str, Sibling] = {}  # Those before it, which are all that it can be after.
    for spec in in_order([one.spec for one in wanted]):
        plan = plans[spec.name] = _plan(cluster, by_name[spec.name], by)
        users = [_submitter(cluster, spec, by).user]
        if plan.action == "updated":
            users.append(by.user)
        scope, job = Scope(cluster, users, siblings), cluster.jobs.get(plan.id or "")
        if job and plan.action == "unchanged" and _may_now_follow(scope, job):
            plan.action, plan.id = "created", None
        if plan.action not in ("unchanged", "scaled"):
            site_rules.check_ceilings(cluster, spec, by)
            secrets.check_present(cluster, spec, users[0])
            _check_dependencies(scope, spec, plan)
        siblings[spec.name] = Sibling(spec.kind_in_words, plan.id)
    return [plans[name] for name in by_name]


def _check_dependencies(scope: Scope, spec: JobSpec, plan: Applied) -> None:
    """Refuses those that cannot be met, and warns in the job's plan of one that has not been."""
    conditions, job = spec.dependencies, scope.cluster.jobs.get(plan.id or "")
    after = dependencies.of_update(scope, job, spec) if job else list(conditions)
    dependencies.check(scope, spec, after)
    for reference in after:
        if dependencies.is_unmet(scope.lookup(reference), conditions[reference]):
            outcome = "be updated" if plan.action == "updated" else "run"
            ending = "succeeded" if conditions[reference] == "failed" else "did not succeed"
            words = f"{spec.name} cannot {outcome}, since {reference} {ending}"
            plan.warning = plan.warning or f"{words}; see `muster why {reference}`"


def _may_now_follow(scope: Scope, job: LiveJob) -> bool:
    """Whether it failed only for a dependency, which has since run again or now will."""

    def has_hope(reference: str, condition: Condition) -> bool:
        other = scope.lookup(reference)
        return not dependencies.is_unmet(other, condition) if other else reference in scope.siblings

    return job.record.dependency_failed and all(starmap(has_hope, job.spec.dependencies.items()))


def _present(cluster: Cluster, name: str, by: Caller) -> LiveJob | None:
    """The job that a file is compared with. Only for an admin can that be another user's."""
    if by.admin and (job := cluster.jobs.lookup(name, by.user)) and job.record.name == name:
        is_others_live_task = job.record.owner != by.user and not (
            job.finished or job.runs_until_stopped
        )
        if not is_others_live_task:
            return job
    return cluster.jobs.named(name, by.user)


def _plan(cluster: Cluster, wanted: Wanted, by: Caller) -> Applied:
    spec, job = wanted.spec, _present(cluster, wanted.spec.name, by)
    differences = wanted.differences(job)
    if job and _is_same_directory(job.latest, spec, by):
        differences = [difference for difference in differences if difference.key != "workdir"]
    if job and _lacks_its_command(job) and (path := job.latest.path) != by.path:
        differences.append(Difference("PATH", path, by.path))
    action = _action(job, spec, {difference.key for difference in differences})
    owner = _submitter(cluster, spec, by)
    warning = None if action == "unchanged" else wanted.never_fits(cluster, owner)
    if action == "started" and owner.user != by.user:
        remedy = f"To have one of your own, run `muster delete {owner.user}/{spec.name}` first"
        warning = warning or f"{spec.name} belongs to {owner.user}, and runs as them. {remedy}."
    elif job and action == "created" and job.record.owner != by.user:
        words = f"{spec.name} was {job.record.owner}'s. The new one is yours, and runs as you"
        warning = warning or f"{words}; `muster rerun` runs a job as its owner."
    return Applied(
        name=spec.name,
        id=job.record.id if job and action not in ("created", "started") else None,
        action=action,
        differences=differences,
        warning=warning,
    )


def _submitter(cluster: Cluster, spec: JobSpec, by: Caller) -> Caller:
    """A service or schedule stays its owner's, even when an admin starts it again."""
    job = _present(cluster, spec.name, by)
    if by.admin and job and _stays_standing(job, spec):
        return replace(by, user=job.record.owner)
    return by


def _stays_standing(job: LiveJob, spec: JobSpec) -> bool:
    """Whether it runs until it is stopped, both as it is and as its file would have it."""
    return job.runs_until_stopped and job.spec.kind_in_words == spec.kind_in_words


def _is_same_directory(version: Version, spec: JobSpec, by: Caller) -> bool:
    """One may be named through links and the other not, as the first release named them all."""
    before = {version.spec.workdir, version.real_workdir or version.spec.workdir}
    return not before.isdisjoint(
        [spec.workdir, by.real_workdirs.get(spec.workdir or "", spec.workdir)]
    )


def _lacks_its_command(job: LiveJob) -> bool:
    """Whether a service cannot find its command. Only then is another PATH a change to it."""
    return job.runs_until_stopped and any(
        instance.last_failure is not None
        and instance.last_failure.exit_code == 127
        and not any(attempt.healthy for attempt in job.attempts.get(index, ()))
        for index, instance in job.instances.items()
    )


def _action(job: LiveJob | None, spec: JobSpec, changed: set[str]) -> str:
    name = spec.name
    if job is None:
        return "created"
    is_standing = _stays_standing(job, spec)
    if job.finished:
        if is_standing:
            return "started"
        return "created" if changed else "unchanged"
    if job.record.stop_requested:
        raise Refused("job_stopping", f"{name} is still stopping. Apply again when it has gone.")
    if not changed:
        return "unchanged"
    if not is_standing or type(job) is not kind_of(spec):
        raise Refused(
            "job_live",
            f"{name} is a live {job.spec.kind_in_words} and its {min(changed)} cannot change. Run "
            f"`muster stop {name}` first. Nothing was applied.",
        )
    return "scaled" if changed == {"count"} and isinstance(job, Service) else "updated"


def _differences(job: LiveJob | None, spec: JobSpec) -> Iterator[Difference]:
    """The keys that are written otherwise and mean something else. A new default is neither."""
    new = _flat(to_document(spec) | {"kind": spec.kind, "count": spec.count})
    new_meaning = _flat(defaults.todays(spec.kind)) | new
    old, old_meaning = dict[str, Any](), dict[str, Any]()
    if job:
        version = job.latest
        old = _flat(version.given | {"kind": job.record.kind, "count": job.given_count})
        # Either value will do for a key that was updated, so that `show -o yaml` is no change.
        old |= {
            key: value for key, value in _flat(version.changed).items() if new.get(key) == value
        }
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
