"""A gang: a task whose instances start, fail and try again together.

It runs in *rounds*, each with one attempt for every index. A node first accepts its attempts and
says that they are ready. Only when all are ready are they *cleared* to go, so a refusal, or a node
that falls silent before that, costs nothing. The first attempt to fail ends the round and is its
*culprit*. A round with a culprit spends a retry, and the next begins when all of it has gone.

When a node dies, the members on other nodes often crash first. So the round is judged only at its
close, when any *excuse* has come in. One that is sure to be followed by another waits in the queue
while it ends, so that room is made for it meanwhile.
"""

from typing import NamedTuple

from msgspec.structs import replace

from muster.control.jobs import attempts, bad_nodes, excuses
from muster.control.jobs.lifecycle import rules_for
from muster.control.jobs.orders import send_order, stop_attempt, threads_of
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt, FailedOn, Failure, Instance, Round
from muster.model.spec import MASTER_PORT, JobSpec
from muster.model.states import Reason, State
from muster.model.wire.attempts import Observation, Order, Result
from muster.scheduler.queue.fair_queue import Wait

STILL_ENDING = Wait(Reason.GANG_ENDED, "waiting for the rest of its gang to end")
# What the other members of a `head_only` gang run. A signal that is meant for the job spares it.
_IDLE = ("/bin/sh", "-c", "trap '' HUP INT QUIT USR1 USR2 ALRM XCPU; exec sleep 2147483647")


class _Peers(NamedTuple):
    hosts: tuple[str, ...]  # By index.
    nodes: str
    port: int
    by_node: dict[str, tuple[int, list[int]]]  # Its rank among the nodes, and the indexes on it.


class Gang(LiveJob):
    starts_together = True
    _peers: tuple[object, _Peers] | None = None  # With what it was worked out from.

    @classmethod
    def suits(cls, spec: JobSpec) -> bool:
        return spec.gang

    @property
    def round(self) -> Round:
        assert self.record.round
        return self.record.round

    def set_up(self, cluster: Cluster) -> None:
        self.record.round = self.record.round or Round()
        self._pause(cluster, min(self.round.not_before, cluster.now + attempts.LONGEST_BACK_OFF_S))

    def converge_instance(self, cluster: Cluster, instance: Instance) -> bool:
        if instance.index not in self.attempts:
            instance.version = self.record.version
        return False  # Its instances are never due one by one.

    def may_run_twice(self) -> bool:
        return super().may_run_twice() or not all(one.cleared for one in self.all_attempts())

    def paused_until(self, index: int) -> float:
        return self.round.not_before

    def obstacle(self, cluster: Cluster, index: int) -> Wait | None:
        if self.attempts and not (self.spec.requeue and self.round.excuse in ("node", "doubtful")):
            return STILL_ENDING
        if self.round.not_before > cluster.now:
            failures = self.round.failures
            return Wait(Reason.BACK_OFF, f"its gang is backing off after {failures} failures")
        return None

    def next_to_start(self, version: int) -> int | None:
        return 0 if self.wants(0) else None

    def failed_on(self, index: int) -> FailedOn:
        return self.round.failed_on

    def complete_order(self, cluster: Cluster, attempt: Attempt, order: Order) -> Order:
        """Adds where the others are, and the variables that PyTorch and its launchers read."""
        peers = self._peers_in(cluster)
        hosts, port, processes = peers.hosts, peers.port, max(len(attempt.grant.gpus), 1)
        # Scripts take `LOCAL_RANK` for a card's number, and an instance sees only its own cards.
        node_rank, beside = peers.by_node[attempt.node]
        local = [attempt.index] if attempt.grant.gpus else beside
        variables = {
            "MASTER_ADDR": hosts[0],
            "MASTER_PORT": port,
            "RANK": attempt.index,
            "WORLD_SIZE": len(hosts),
            "NODE_RANK": attempt.index if attempt.grant.gpus else node_rank,
            "LOCAL_RANK": local.index(attempt.index),
            "LOCAL_WORLD_SIZE": len(local),
            "PET_MASTER_ADDR": hosts[0],
            "PET_MASTER_PORT": port,
            "PET_NODE_RANK": attempt.index,
            "PET_NNODES": len(hosts),
            "PET_NPROC_PER_NODE": processes,
            "OMP_NUM_THREADS": max(threads_of(attempt.grant) // processes, 1),
        }
        spec = self.spec
        if spec.head_only:  # Its members are not ranks.
            variables = {name: variables[name] for name in ("MASTER_ADDR", "MASTER_PORT")}
        ours = {name: str(value) for name, value in variables.items() if name not in spec.env}
        ours["MUSTER_NODES"] = peers.nodes
        if spec.head_only and attempt.index:
            order = replace(order, argv=_IDLE, script=None, wrapper=(), input=None, log_file=None)
        return replace(order, env=order.env | ours, hosts=hosts)

    def may_have_begun(self, attempt: Attempt) -> bool:
        return attempt.cleared or self.round.succeeded > 0

    def group_of(self, attempt: Attempt) -> list[Attempt]:
        return self._staying()

    def on_report(self, cluster: Cluster, attempt: Attempt) -> None:
        """Clears the round to go once all of it is ready."""
        self.has_begun = True
        is_suspicious = self.round.failed_on and attempt.seen and attempt.seen.pid
        if is_suspicious and all(one.seen and one.seen.pid for one in self.all_attempts()):
            for name in self.round.failed_on.keys() & {one.node for one in self.all_attempts()}:
                self.round.failed_on[name] = False  # It has started there after all.
            if not self.round.is_ending:
                bad_nodes.note_start(cluster, self, attempt, self.round.failed_on)
        members = [] if attempt.cleared else self._staying()
        # One can have started unknown to us, if the record is from the past.
        has_begun = any(member.seen and member.seen.pid for member in members)
        if has_begun or (len(members) == self.record.count and all(m.seen for m in members)):
            for member in [member for member in members if not member.cleared]:
                member.cleared = True
                cluster.jobs.mark_attempt(member)
                send_order(cluster, member)

    def on_end(self, cluster: Cluster, attempt: Attempt, result: Result) -> None:
        attempt.cleared |= attempt.seen is not None and attempt.seen.pid is not None
        round, is_first = self.round, not self.round.is_ending
        excuse = excuses.excuse_for(cluster, self, attempt, result)
        if excuse == "doubtful" and round.doubts >= excuses.MOST_DOUBTS:
            round.excuse, round.culprit = "", round.culprit or Failure.of(attempt.index, result)
        elif excuse == "doubtful":
            round.excuse = "doubtful"
        elif excuse or (
            is_first and result.state is State.FAILED and self._has_silent_member(cluster)
        ):
            round.excuse = "node"
        elif result.reason is Reason.TIME_LIMIT and round.continued < self.spec.continuations:
            round.excuse = round.excuse or "time"
        if attempt.stop_reason is Reason.REQUEUED:
            pass  # Even if it ended first, by itself.
        elif result.state is State.SUCCEEDED or round.has_head_succeeded:
            round.succeeded += 1
            if self.spec.head_only and attempt.index == 0 and is_first:
                round.has_head_succeeded = True
                for member in self._staying():
                    stop_attempt(
                        cluster, member, Reason.GANG_ENDED, "index 0 of its gang has ended"
                    )
            self.succeeded_on.add(attempt.node)
            if round.succeeded == self.record.count:
                bad_nodes.note_end(cluster, self, attempt, result, round.failed_on)
        else:
            never_ran = result.state is State.LOST and not attempt.cleared
            is_blameless = never_ran or result.reason is Reason.EVICTED
            if is_first or bad_nodes.never_ran(attempt, result):
                is_blameless |= self._may_move(cluster, attempt, result)
            self._fail_round(cluster, attempt, result, is_culprit=not is_blameless)
        self._close_round(cluster)

    def on_withdrawn(self, cluster: Cluster, attempt: Attempt, why: Result) -> None:
        """Once the round was cleared, the others may have run, so it counts as a failure."""
        self._fail_round(
            cluster, attempt, why, is_culprit=attempt.cleared and not self.spec.requeue
        )
        self._close_round(cluster)

    def on_interrupted(self, cluster: Cluster, reason: Reason, message: str) -> None:
        if reason in (Reason.PREEMPTED, Reason.REQUEUED):
            self._end_round(cluster, None, reason, message)
        else:
            self.round.excuse = self.round.excuse or "node"
            cluster.jobs.mark(self)
            self._end_round(cluster, None, Reason.GANG_ENDED, message)

    def on_node_unreachable(self, cluster: Cluster, attempt: Attempt) -> None:
        """The round stops waiting for an attempt that has not begun."""
        if rules_for(attempt).has_begun:
            if self.spec.requeue and self.round.is_ending and self.round.excuse != "time":
                self.round.excuse = "node"  # Its peers will have crashed for lack of it.
                cluster.jobs.mark(self)
            return
        words = f"{attempt.node} fell silent before it started"
        result = Result(State.FAILED, Reason.NODE_SILENT, words)
        if attempt.cleared:
            self._end_round(cluster, Failure.of(attempt.index, result), Reason.GANG_ENDED, words)
        else:  # It can never be cleared now, so it will never run.
            attempts.observe(cluster, attempt, Observation(result=result, refused=True))

    def check(self, cluster: Cluster) -> None:
        assert all(len(each) == 1 for each in self.attempts.values())
        if not (self.round.is_ending or self.record.stop_requested):
            assert len(self.attempts) + self.round.succeeded in (0, self.record.count)

    def _peers_in(self, cluster: Cluster) -> _Peers:
        """It is worked out once for all the orders, or they would cost their square."""
        basis = (cluster.engine.table.generation, self.attempts[0][0].id)
        if not self._peers or self._peers[0] != basis:
            members = [self.attempts[index][0] for index in range(self.record.count)]
            by_node: dict[str, tuple[int, list[int]]] = {}
            for member in members:
                by_node.setdefault(member.node, (len(by_node), []))[1].append(member.index)
            self._peers = (
                basis,
                _Peers(
                    tuple(cluster.nodes[member.node].record.host for member in members),
                    ",".join(member.node for member in members),
                    members[0].grant.ports[MASTER_PORT],
                    by_node,
                ),
            )
        return self._peers[1]

    def _staying(self) -> list[Attempt]:
        return [attempt for attempt in self.all_attempts() if not attempt.stop_reason]

    def _has_silent_member(self, cluster: Cluster) -> bool:
        return self.spec.requeue and any(
            cluster.nodes[one.node].unreachable for one in self.all_attempts()
        )

    def _may_move(self, cluster: Cluster, attempt: Attempt, result: Result) -> bool:
        """Once the round was cleared, the others may have run, and only `requeue` repeats them."""
        failed_on = self.round.failed_on
        bad_nodes.note_failure(cluster, self, attempt, result, failed_on)
        has_another = bad_nodes.may_try_elsewhere(cluster, self, attempt, result, failed_on)
        return has_another and (self.spec.requeue or not attempt.cleared)

    def _fail_round(
        self, cluster: Cluster, attempt: Attempt, result: Result, *, is_culprit: bool
    ) -> None:
        words = f"index {attempt.index} of its gang ended: {result.reason}, status {result.status}"
        culprit = Failure.of(attempt.index, result) if is_culprit else None
        self._end_round(cluster, culprit, Reason.GANG_ENDED, words)

    def _end_round(
        self, cluster: Cluster, culprit: Failure | None, reason: Reason, words: str
    ) -> None:
        """Stops what is left of the round. Only the first cause counts."""
        if not (self.round.is_ending or self.record.stop_requested):
            self.round.is_ending, self.round.culprit = True, culprit
            cluster.jobs.mark(self)
            for attempt in self._staying():
                stop_attempt(cluster, attempt, reason, words)

    def _close_round(self, cluster: Cluster) -> None:
        """When the last attempt has gone: the gang succeeds, fails, or gets another round."""
        record, round = self.record, self.round
        if self.attempts or record.stop_requested:
            return
        if round.succeeded == record.count:
            record.succeeded = record.count
        elif round.culprit and not round.excuse and round.failures >= self.spec.retries:
            record.failed, record.lowest_failure = record.count, round.culprit
        else:
            is_to_blame = round.culprit is not None and not round.excuse
            round.failures += is_to_blame
            round.doubts = round.doubts + 1 if round.excuse == "doubtful" else 0
            if round.excuse:  # Those that crashed did so for lack of a peer.
                round.failed_on = {
                    node: True for node, was_at_start in round.failed_on.items() if was_at_start
                }
            round.continued += round.excuse == "time"
            round.has_head_succeeded = False
            pause_s = attempts.back_off_s(round.failures * is_to_blame, cluster.rng.random())
            round.is_ending, round.culprit, round.excuse, round.succeeded = False, None, "", 0
            self._pause(cluster, cluster.now + pause_s)

    def _pause(self, cluster: Cluster, until: float) -> None:
        self.round.not_before = until
        if until > cluster.now:
            cluster.mark_at(until, self)
