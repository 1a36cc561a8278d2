"""A service: each instance runs until it is stopped, and is replaced when it ends or must move.

An instance can have several attempts at once. Of those that are not stopping:

    written off   its node is silent, so the instance no longer counts on it
    outgoing      it runs an old version or on a draining node, and serves until it has a successor
    current       any other. There should be exactly one.

`jobs.rollout` decides which version each instance should run.
"""

from msgspec.structs import replace

from muster.control.jobs import attempts, bad_nodes, rollout
from muster.control.jobs.orders import stop_attempt
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt, Instance, Job
from muster.model.spec import JobSpec
from muster.model.states import JobState, Reason
from muster.model.wire.attempts import Order, Result, fence_s
from muster.scheduler.queue.fair_queue import Wait

STABLE_S = 60.0  # An attempt that has run this long clears its instance of earlier crashes.


class Service(LiveJob):
    runs_until_stopped = True

    def __init__(self, record: Job) -> None:
        super().__init__(record)
        self.outdated: list[int] = []  # A heap of the indexes that an update has yet to reach.
        self.updating: set[int] = set()  # Those that are being replaced.
        self.without_successor: set[int] = set()  # Those whose attempts are all outgoing.
        self.held_until: dict[int, float] = {}  # See `Instance.hold_s`.
        # When `placement.stop_first` may try again, and the generation at which it last did.
        self.stop_first_tried: tuple[float, int] | None = None

    @classmethod
    def suits(cls, spec: JobSpec) -> bool:
        return spec.kind == "service"

    def set_up(self, cluster: Cluster) -> None:
        each = self.instances.items()
        self.updating = {index for index, instance in each if instance.updating}
        self.outdated = sorted(i for i, instance in each if instance.version != self.record.version)
        self.held_until = {
            i: cluster.now + instance.hold_s for i, instance in each if instance.hold_s
        }

    def converge_instance(self, cluster: Cluster, instance: Instance) -> bool:
        index = instance.index
        self.without_successor.discard(index)
        if instance.hold_s and self.held_until[index] <= cluster.now:
            instance.hold_s = 0
            del self.held_until[index]
        if not self.wants(index):
            self.set_updating(cluster, instance, False)
            return False
        present = [a for a in self.attempts.get(index, ()) if not self.is_written_off(cluster, a)]
        staying = [attempt for attempt in present if attempt.stop_reason is None]
        if current := [attempt for attempt in staying if not self.is_outgoing(cluster, attempt)]:
            self._keep_one(cluster, instance, current, is_alone=len(present) == 1)
            return False
        if len(staying) < len(present) or self.paused_until(index) > cluster.now:
            return False  # What is stopping goes first.
        if staying:
            self.without_successor.add(index)
        return not (staying and self.must_stop_first(instance, staying))

    def converge(self, cluster: Cluster) -> None:
        self.stop_first_tried = None
        rollout.advance(cluster, self)
        if self.without_successor or (self.outdated and self.goes_first(self.record.version, -1)):
            cluster.scheduling.replacing[self.record.id] = self
        else:
            cluster.scheduling.replacing.pop(self.record.id, None)

    def outcome(self) -> JobState | None:
        return JobState.STOPPED if self.record.stop_requested and not self.held_until else None

    def may_run_twice(self) -> bool:
        return bool(self.spec.exclusive or self.spec.volumes or self.updating or self.outdated)

    def paused_until(self, index: int) -> float:
        return max(super().paused_until(index), self.held_until.get(index, 0))

    def obstacle(self, cluster: Cluster, index: int) -> Wait | None:
        if self.held_until.get(index, 0) > cluster.now:
            words = "waiting for the lease of its attempt on a forgotten node to run out"
            return Wait(Reason.NODE_FORGOTTEN, words)
        return None

    def next_to_start(self, version: int) -> int | None:
        replacements = self.updating and self.updating & self.due.get(version, set())
        return min(replacements) if replacements else super().next_to_start(version)

    def goes_first(self, version: int, index: int) -> bool:
        """A replacement does, since other work must not get the room that was made for it."""
        if index >= 0:
            return index in self.updating
        return not self.updating.isdisjoint(self.due.get(version, ()))

    def complete_order(self, cluster: Cluster, attempt: Attempt, order: Order) -> Order:
        if order.check and (within_s := rollout.time_to_get_healthy_s(self, attempt)):
            return replace(order, check=replace(order.check, start_within_s=within_s))
        return order

    def is_outgoing(self, cluster: Cluster, attempt: Attempt) -> bool:
        is_old = attempt.version != self.instances[attempt.index].version
        return is_old or attempt.node in cluster.nodes.draining

    def is_written_off(self, cluster: Cluster, attempt: Attempt) -> bool:
        if attempt.lease_s:
            return attempt.fenced
        is_given_up = cluster.nodes[attempt.node].record.given_up
        return is_given_up and not self.versions[self.version_of(attempt.index)].spec.exclusive

    def on_report(self, cluster: Cluster, attempt: Attempt) -> None:
        bad_nodes.note_start(cluster, self, attempt, self.failed_on(attempt.index))
        if attempt.seen and attempt.seen.healthy and attempt.healthy_after_s is None:
            attempt.healthy_after_s = max(cluster.now - attempt.created_at, 0)
            rollout.note_healthy(self, attempt.version, attempt.healthy_after_s)

    def on_end(self, cluster: Cluster, attempt: Attempt, result: Result) -> None:
        """An end that nobody asked for is a crash: it backs off, and counts against an update."""
        instance, started_at = (
            self.instances[attempt.index],
            attempt.seen and attempt.seen.started_at,
        )
        was_asked_for = attempt.stop_reason or result.reason in attempts.MADE_ROOM
        if attempt.version == instance.version and not was_asked_for:
            if bad_nodes.never_ran(attempt, result):  # It never succeeds, so a crash shows nothing.
                bad_nodes.note_end(cluster, self, attempt, result, instance.failed_on)
                if bad_nodes.may_try_elsewhere(cluster, self, attempt, result, instance.failed_on):
                    return
            if started_at and (result.finished_at or 0) - started_at >= STABLE_S:
                instance.failures = 0
            attempts.try_again(cluster, instance, result)
            rollout.judge(cluster, self, attempt, result)

    def on_node_given_up(self, cluster: Cluster, attempt: Attempt) -> None:
        if not (attempt.stop_reason or attempt.lease_s):
            message = "its node is silent, so it gets a replacement"
            cluster.events.of_attempt(
                self.record, attempt, "replacing", Reason.NODE_SILENT, message
            )

    def on_node_forgotten(self, cluster: Cluster, attempt: Attempt) -> None:
        """An exclusive attempt may run on until its lease ends, so its successor waits as long."""
        if attempt.lease_s and not attempt.fenced:
            until = cluster.nodes[attempt.node].heard_at + fence_s(attempt.lease_s)
            if until > cluster.now:
                self.instances[attempt.index].hold_s = until - cluster.now
                self.held_until[attempt.index] = until

    def check(self, cluster: Cluster) -> None:
        assert self.updating == {index for index, one in self.instances.items() if one.updating}
        due, without_successor = set(), set()
        for index, instance in self.instances.items():
            present = [
                a for a in self.attempts.get(index, ()) if not self.is_written_off(cluster, a)
            ]
            staying = [attempt for attempt in present if not attempt.stop_reason]
            current = [attempt for attempt in staying if not self.is_outgoing(cluster, attempt)]
            assert len(current) <= 1
            assert instance.claim == cluster.scheduling.claims.get((self, index), [None])[0]
            if not self.wants(index):
                continue
            assert instance.version == self.record.version or index in self.outdated
            if not (current or self.paused_until(index) > cluster.now or staying != present):
                without_successor.update([index] if staying else [])
                if not (staying and self.must_stop_first(instance, staying)):
                    due.add((instance.version, index))
        assert without_successor == self.without_successor
        assert due == {(version, index) for version, each in self.due.items() for index in each}

    def has_leftovers(self, cluster: Cluster) -> bool:
        """Whether `wait` must still wait for an attempt to go, as of an index that is unwanted."""
        return any(
            not self.is_written_off(cluster, attempt)
            for index in self.attempts
            if not self.wants(index)
            for attempt in self.attempts[index]
        )

    def is_failing_by_its_node(self, instance: Instance) -> bool:
        """Whether it may fail under any version, so that an update is not judged by it."""
        return False

    def must_stop_first(self, instance: Instance, old: list[Attempt]) -> bool:
        """Whether old and new may not overlap: two writers would spoil what is in a volume."""
        spec = self.versions[instance.version].spec
        return bool(spec.exclusive or spec.volumes) or any(attempt.lease_s for attempt in old)

    def set_updating(self, cluster: Cluster, instance: Instance, updating: bool) -> None:
        if instance.updating != updating:
            instance.updating = updating
            (self.updating.add if updating else self.updating.discard)(instance.index)
            cluster.jobs.mark(self, instance.index)

    def _keep_one(
        self, cluster: Cluster, instance: Instance, current: list[Attempt], is_alone: bool
    ) -> None:
        """Keeps a healthy one of the current attempts, or else the oldest, and stops the others.

        Nothing that serves is stopped on the word of a record that its node has not confirmed.
        """
        each = self.attempts[instance.index]
        if len(each) == 1 and not instance.updating:
            return
        chosen = min(current, key=lambda a: (not a.healthy, bool(a.seen and a.seen.stopping)))
        session = cluster.nodes[chosen.node].session
        serves = chosen.healthy and session is not None and session.agreed_at > 0
        for attempt in [attempt for attempt in each if attempt is not chosen]:
            if attempt in current:
                stop_attempt(cluster, attempt, Reason.SURPLUS)
            elif serves and attempt.version != instance.version:
                stop_attempt(cluster, attempt, Reason.REPLACED)
            elif serves:
                is_drained = attempt.node in cluster.nodes.draining
                stop_attempt(cluster, attempt, Reason.DRAINED if is_drained else Reason.SURPLUS)
        if serves and is_alone:
            self.set_updating(cluster, instance, False)
