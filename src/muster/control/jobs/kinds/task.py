"""A task: each instance runs to its end by itself, at most once unless it has retries."""

from muster.control.jobs import attempts, bad_nodes, excuses
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt, Failure, Instance
from muster.model.request import Request
from muster.model.spec import JobSpec
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result


class Task(LiveJob):
    @classmethod
    def suits(cls, spec: JobSpec) -> bool:
        return spec.kind == "task"

    def converge_instance(self, cluster: Cluster, instance: Instance) -> bool:
        record = self.record
        if instance.index in self.attempts:
            return False
        instance.version = record.version  # `update` may have changed it since its last attempt.
        if record.called_off and record.run_from(instance.index)[0]:
            del self.instances[instance.index]
            record.stopped += 1
        return True

    def converge(self, cluster: Cluster) -> None:
        record = self.record
        if record.called_off and (run := record.run_from(record.next_index))[0]:
            record.next_index = run[1]

    def queued_request(self, cluster: Cluster, request: Request) -> Request:
        return cluster.jobs.referenced_names.as_it_waits(self.record.name, request)

    def on_report(self, cluster: Cluster, attempt: Attempt) -> None:
        bad_nodes.note_start(cluster, self, attempt, self.failed_on(attempt.index))

    def on_end(self, cluster: Cluster, attempt: Attempt, result: Result) -> None:
        record, instance = self.record, self.instances[attempt.index]
        excuse = excuses.excuse_for(cluster, self, attempt, result)
        instance.doubts = instance.doubts + 1 if excuse == "doubtful" else 0
        bad_nodes.note_end(cluster, self, attempt, result, instance.failed_on)
        if (
            result.reason in attempts.MADE_ROOM
            or attempt.stop_reason is Reason.REQUEUED  # Even if it ended first, by itself.
            or (excuse and instance.doubts <= excuses.MOST_DOUBTS)
            or bad_nodes.may_try_elsewhere(cluster, self, attempt, result, instance.failed_on)
        ):
            pass  # It is due again, and has not failed.
        elif result.state is State.STOPPED and not self.wants(attempt.index):
            pass  # It neither succeeded nor failed, so the job will end as stopped.
        elif result.state is State.SUCCEEDED:
            del self.instances[attempt.index]
            record.succeeded += 1
        elif result.reason is Reason.TIME_LIMIT and instance.continued < self.spec.continuations:
            instance.continued += 1
        elif instance.failures < self.spec.retries:
            attempts.try_again(cluster, instance, result)
        else:
            del self.instances[attempt.index]
            record.failed += 1
            if record.lowest_failure is None or attempt.index < record.lowest_failure.index:
                record.lowest_failure = Failure.of(attempt.index, result)

    def check(self, cluster: Cluster) -> None:
        assert all(len(each) == 1 for each in self.attempts.values())
        idle = {index for index in self.instances if index not in self.attempts}
        due = {i for i in idle if self.wants(i) and self.paused_until(i) <= cluster.now}
        assert self.due.get(self.record.version, set()) == due
