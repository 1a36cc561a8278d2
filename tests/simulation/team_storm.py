"""The storm, with several users' gangs, preemptible work, quotas and pipelines."""

import contextlib
from collections import Counter

from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.errors import MusterError
from muster.model.records import Attempt, Job, Quota, Table
from muster.model.states import JobState, Reason, State
from tests.simulation.storm import Storm

GANGS = ("gang", "gang-too")
TWINS = ("twin", "twin-too")  # They wait as one class, unless one is mentioned.
TEAM = [*GANGS, *TWINS, "spare-time", "urgent", "next"]
_BLAMELESS = (Reason.PREEMPTED, Reason.GANG_ENDED, Reason.STOPPED)


class TeamStorm(Storm):
    names = ["web", "once", *TEAM, *GANGS]

    def __init__(self, seed):
        self.specs, self.awaited = {}, {}
        super().__init__(seed)

    def moves(self):
        return super().moves() | {self.set_quota: 1}

    def set_quota(self, rng, _):
        self.say(
            "quota", user := rng.choice(["ann", "bob"]), cpu := rng.choice([2000, 6000, 10**6])
        )
        quotas.put(self.cluster, user, Quota({"cpu": cpu}))
        self.step()

    def random_job(self, rng, name):
        if name not in TEAM:
            return super().random_job(rng, name)
        job = {
            "name": name,
            "count": rng.randint(1, 4),
            "resources": {"cpu": rng.choice([1, 2, 3])},
        }
        if name in TWINS:
            return job | {"resources": {"cpu": 3}, "priority": 1}
        if name == "spare-time" and rng.random() < 0.5:
            job["placement"] = {"apart_from": "twin"}
        job |= {"time": rng.choice([None, "30s", "1h"]), "retries": rng.randint(0, 1)}
        job |= {"gang": name in GANGS, "priority": rng.choice([0, 0, 1]) + 5 * (name == "urgent")}
        job |= {"preemptible": name == "spare-time" or rng.random() < 0.5}
        return job | ({"after": rng.choice(TEAM[:-1])} if name == "next" else {})

    def apply(self, job, **options):
        user = {"gang": "ann", "spare-time": "ann", "gang-too": "bob"}.get(job["name"], "me")
        return super().apply(job, by=Caller(user, "/bin"), **options)

    def note_start(self, node, order):
        super().note_start(node, order)
        job = self.cluster.jobs.get(order.job_id)
        if order.hosts:
            stored = self.store.scan(
                Table.ATTEMPTS, Attempt, f"{order.job_id}/", f"{order.job_id}/~"
            )
            ours = [attempt for _, attempt in stored if attempt.id == order.attempt_id]
            assert all(attempt.cleared for attempt in ours), "it started before its gang was ready"
            others = [
                other
                for where in self.nodes.values()
                if node.name not in self.forgotten
                for other in map(where.orders.get, where.alive())
                if other.job_id == order.job_id and not self.may_run_on(where, other)
            ]
            ports = {one.env["MASTER_PORT"] for one in [order, *others]}
            assert len(ports) == 1, "two rounds of a gang run at once"
        for job_id in self.awaited.get(order.job_id, ()) if job else ():
            assert self.finals[job_id] is JobState.SUCCEEDED, "it started before its dependency"

    def may_run_on(self, node, order):
        """Whether the record has let go of it, though it may not have ended."""
        return node.name in self.forgotten

    def commit(self):
        before = {user: held[0] for user, held in self.cluster.scheduling.shares.held.items()}
        batch = super().commit()
        for job_id, job in self.cluster.jobs.items():
            self.specs[job_id] = job.spec
            self.awaited.setdefault(job_id, list(job.record.after))
        for user, quota in self.cluster.users.quotas.items():
            held = self.cluster.scheduling.shares.held.get(user, [0])[0]
            assert held <= max(quota.limits["cpu"], before.get(user, 0)), "a quota was passed"
        for attempt in batch.ended:
            if attempt.stop_reason is Reason.PREEMPTED:
                assert self.specs[attempt.job_id].preemptible, "it did not allow preemption"
        return batch

    def give_up_on_what_cannot_run(self):
        """The record is true by now, so a gang is whole, or on its way out."""
        for job in self.cluster.jobs.values():
            if job.record.round:
                staying = [a for a in job.all_attempts() if not a.stop_reason]
                started = sum(bool(a.seen and a.seen.pid) for a in staying)
                whole = job.record.count - job.record.round.succeeded
                assert (len(staying), started) in ((0, 0), (whole, whole)), "a gang is half started"
        for user in list(self.cluster.users.quotas):
            with contextlib.suppress(MusterError):
                quotas.put(self.cluster, user, None)

    def _check_nothing_is_lost(self):
        super()._check_nothing_is_lost()
        for job_id, spec in self.specs.items():
            record = self.store.get(Table.JOBS, job_id, Job)
            if spec.name in TEAM and record.final_state is JobState.FAILED:
                rows = self.store.scan(Table.ENDED_ATTEMPTS, Attempt, f"{job_id}/", f"{job_id}/~")
                faults = Counter(
                    attempt.index
                    for _, attempt in rows
                    if attempt.result.state is not State.SUCCEEDED
                    and attempt.result.reason not in _BLAMELESS
                )
                # A gang that fails as it starts may leave no attempt of its culprit.
                if record.lowest_failure.reason is Reason.EXITED and not spec.gang:
                    assert max(faults.values()) > spec.retries, "preemption spent a retry"
        assert not self.cluster.scheduling.backfill_reservations, "room is kept for nothing"
