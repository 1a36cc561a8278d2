"""The team's storm, with users who change their live jobs: updates, holds and stopped indexes."""

import contextlib

from muster.control.jobs import changes
from muster.control.recovery import rollback_holds
from muster.control.users.access import Caller
from muster.errors import MusterError
from muster.model.indexes import parse_indexes
from muster.model.states import Reason, State
from tests.simulation.team_storm import TEAM, TeamStorm

ADMIN = Caller("root", admin=True)


class ChangeStorm(TeamStorm):
    def __init__(self, seed):
        self.written_off = set()
        super().__init__(seed)

    def may_be_orphan(self, attempt_id):
        return super().may_be_orphan(attempt_id) or attempt_id in self.written_off

    def may_run_on(self, node, order):
        return super().may_run_on(node, order) or order.attempt_id in self.written_off

    def _check_ending(self, attempt):
        if attempt.result.reason is Reason.NODE_SILENT and attempt.result.state is State.LOST:
            self.written_off.add(attempt.id)
        else:
            super()._check_ending(attempt)

    def _may_have_a_twin(self, node, order, twin):
        return order.attempt_id in self.written_off or super()._may_have_a_twin(node, order, twin)

    def moves(self):
        return super().moves() | {self.user_changes: 6, self.node_goes_bad: 2}

    def random_job(self, rng, name):
        job = super().random_job(rng, name)
        if name in TEAM and rng.random() < 0.5:
            job |= {"requeue": True, "continuations": rng.randint(0, 1)}
        return job

    def node_goes_bad(self, rng, node):
        self.say("fails to start", node.name, reason := rng.choice([None, Reason.BAD_WORKDIR]))
        node.cannot_start = lambda order: None if order.service else reason

    def user_changes(self, rng, _):
        name = rng.choice(self.names)
        command, *arguments = rng.choice(
            [
                (changes.update, ADMIN, {"time": rng.choice(["30s", "1h", "2h"])}),
                (changes.update, ADMIN, {"priority": rng.randint(0, 6)}),
                (changes.update, ADMIN, {"resources": {"cpu": rng.randint(1, 3)}}),
                (changes.hold, ADMIN),
                (rollback_holds.release, ADMIN, False, True),
                (changes.stop_indexes, parse_indexes(rng.choice(["0", "1", "1-2", "0,3"]))),
            ]
        )
        if not (name == "web" and "time" in str(arguments)):  # The API lets no service have one.
            self.say(command.__name__, name, arguments[-1])
            with contextlib.suppress(MusterError):
                self.ask(command, name, *arguments)

    def commit(self):
        held = {key for key, job in self.cluster.jobs.items() if job.record.on_hold}
        before = {key for node in self.cluster.nodes.values() for key in node.attempts}
        batch = super().commit()
        for job in filter(None, map(self.cluster.jobs.get, held)):
            assert {one.id for one in job.all_attempts()} <= before, "it started while on hold"
        return batch

    def give_up_on_what_cannot_run(self):
        super().give_up_on_what_cannot_run()
        for node in self.nodes.values():
            node.cannot_start = lambda order: None
            copies = self.written_off.intersection(node.alive())
            assert all(node.keepers[key].stopping for key in copies), "a cut-off copy runs on"
        for job in list(self.cluster.jobs.values()):
            for attempt in job.all_attempts():
                node = self.nodes[attempt.node]
                if job.spec.time and attempt.id in node.alive() and not attempt.stop_reason:
                    limit_s = (
                        node.keepers[attempt.id].time_limit_s
                        or node.orders[attempt.id].time_limit_s
                    )
                    assert limit_s == job.spec.time.seconds, "a keeper has an old time limit"
            if job.record.on_hold:
                with contextlib.suppress(MusterError):
                    self.ask(rollback_holds.release, job.record.id, ADMIN, False, True)
