"""A storm in which disks fail too: they fill up, take no commits, stall, and lose their last ones.

What the server's lost commits held is excused. Still no task runs more often than it may, and the
record comes true.
"""

from collections import deque

from muster.control import store_trouble
from muster.control.load import load
from muster.control.nodes import liveness
from muster.control.recovery import rollback_holds
from muster.errors import Unavailable
from muster.model.records import Job, Table
from muster.model.wire import protocol
from tests.simulation.storm import RETRIES, Storm
from tests.support.world import ME

FAILURE = Unavailable("store_failed", "disk I/O error")


class DiskStorm(Storm):
    def __init__(self, seed):
        self.lack_of_room, self.do_commits_fail = "", False
        self.waiting = []  # Inputs, while the store takes no commits.
        self.last_commits = deque(maxlen=4)  # The store before each, and the attempts it saved.
        self.unrecorded = set()
        super().__init__(seed)
        self.last_commits.clear()
        commit = self.store.commit

        def commit_or_fail(changes):
            if changes and self.do_commits_fail:
                raise FAILURE
            commit(changes)

        self.store.commit = commit_or_fail

    def moves(self):
        return super().moves() | {self.disk_fails: 7, self.disks_recover: 5}

    def disk_fails(self, rng, node):
        fault = rng.choice(DISK_FAULTS)
        self.say(fault, node.name)
        match fault:
            case "server's disk fills":
                self.lack_of_room = "the disk is full"
            case "server's commits fail":
                self.do_commits_fail = True
            case "server loses its last commits" if self.last_commits:
                self._lose_commits(rng.randint(1, len(self.last_commits)))
            case "node's disk stalls":
                node.is_disk_stalled = True
            case "node loses its last commits":
                node.lose_last_commits()

    def disks_recover(self, *_):
        self.say("disks recover")
        self.lack_of_room, self.do_commits_fail = "", False
        for node in self.nodes.values():
            node.is_disk_stalled = False
            node.work()
        self.cluster.store_failure = ""
        waiting, self.waiting = self.waiting, []
        for one in waiting:
            self.take(one)

    def take(self, one):
        if self.cluster.store_failure:
            self.waiting.append(one)
        else:
            super().take(one)

    def commit(self):
        if not self.cluster.store_failure:
            before = self.back_up()
            store_trouble.note_room(self.cluster, self.lack_of_room)
            try:
                batch = super().commit()
            except Unavailable:
                self._begin_failure()
            else:
                if batch.changes:
                    saved = batch.changes.records.items()
                    attempts = {
                        one.id for (table, _), one in saved if table == Table.ATTEMPTS and one
                    }
                    self.last_commits.append((before, attempts))
                return batch
        self._echo_ahead()
        return store_trouble.step_without_store(self.cluster, self.waiting, FAILURE)[1]

    def _begin_failure(self):
        """As the commit loop does."""
        self.say("a commit fails")
        failed, self.waiting, self.inputs = self.cluster, self.inputs, []
        new = {one.connection for one in self.waiting if one.name == "hello"}
        spared = failed.nodes.connections.keys() - new - set(failed.batch.hang_up)
        self.cluster = load(self.store, self.settings, failed.now, self.rng, self.leaders)
        store_trouble.begin_failure(failed, self.cluster, self.waiting, FAILURE)
        assert spared <= self.cluster.nodes.connections.keys(), "an innocent agent was hung up on"

    def _echo_ahead(self):
        for beat in [one for one in self.waiting if one.clock_ms]:
            facts = (beat.connection, beat.clock_ms, self.cluster.now)
            if liveness.hear_ahead(self.cluster, *facts) and beat.connection in self.links:
                self.links[beat.connection].down.append(protocol.Echo(beat.clock_ms))
            beat.clock_ms = 0

    def crash_server(self, clock_step_s=0):
        self.waiting = []
        super().crash_server(clock_step_s)
        if self.counts["commits are lost"]:  # A node may tell of that to any later server.
            self.doubted.update(*(node.attempts for node in self.cluster.nodes.values()))

    def operator_acts(self, rng, node):
        before = len(self.forgotten)
        super().operator_acts(rng, node)
        if len(self.forgotten) > before:  # Its agent would never come back to a record that has it.
            self.last_commits.clear()

    def _lose_commits(self, count):
        lost = list(self.last_commits)[-count:]
        self.say("commits are lost", count)
        self.last_commits.clear()
        self.store.load(1, [*lost[0][0], [(Table.META, "lost_commits", b"%d" % count)]])
        self.crash_server()
        recorded = {key for node in self.cluster.nodes.values() for key in node.attempts}
        self.unrecorded |= set().union(*(saved for _, saved in lost)) - recorded
        jobs = dict(self.store.scan(Table.JOBS, Job))
        self.acknowledged = {key: name for key, name in self.acknowledged.items() if key in jobs}
        self.stop_acknowledged &= {
            key for key, job in jobs.items() if job.stop_requested or job.final_state
        }
        self.finals = {key: job.final_state for key, job in jobs.items()}
        self.served.clear()

    def may_be_orphan(self, attempt_id):
        return attempt_id in self.unrecorded or super().may_be_orphan(attempt_id)

    def heal(self):
        self.disks_recover()
        super().heal()

    def give_up_on_what_cannot_run(self):
        """As an operator does after a rollback: ends the orphans, and answers each hold."""
        for node in self.nodes.values():
            for attempt_id in sorted(self.unrecorded.intersection(node.alive())):
                node.end(attempt_id)
        self.settle()
        for job in [job for job in self.cluster.jobs.values() if job.record.restore_hold]:
            if job.record.name in RETRIES:
                self.stop(job.record.name)
            elif not job.finished:
                self.ask(rollback_holds.release, job.record.name, ME, True)


DISK_FAULTS = [
    *("server's disk fills", "server's commits fail", "server loses its last commits"),
    *("node's disk stalls", "node loses its last commits"),
]
