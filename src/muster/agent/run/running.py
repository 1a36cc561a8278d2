"""All the attempts that this agent has in hand, by id. It carries out the ledger's effects."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from muster.agent import keeper
from muster.agent.hardware import cgroups
from muster.agent.run.attempt import NodeContext, RunningAttempt
from muster.agent.state import Accepted
from muster.ledger.ledger import Effects
from muster.model.wire.attempts import Grant, Order


class RunningAttempts(dict[str, RunningAttempt]):
    def __init__(
        self,
        node: NodeContext,
        roots: cgroups.Roots,
        in_background: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._node, self._roots, self._in_background = node, roots, in_background

    def adopt(self, accepted: Accepted) -> None:
        """Takes over an attempt that an earlier agent accepted."""
        attempt = RunningAttempt(accepted, self._node)
        attempt.side_commands.runners.adopt()
        self._watch(attempt)

    def owner_of(self, attempt_id: str) -> str | None:
        attempt = self.get(attempt_id)
        return attempt.owner if attempt else None

    def find_unknown(self) -> Iterator[Accepted]:
        """The work on this node that is not in hand, as after the store has lost its last commits.

        Keepers and cgroups are the truth. Of one with only a cgroup, little but the id is known.
        """
        with contextlib.suppress(OSError):  # The next roll call looks again.
            yield from self._node.keepers.all_but(self)
            for attempt_id in cgroups.populated(self._roots, self):
                job_id = self._node.logs.job_of(attempt_id) or attempt_id
                order = Order(attempt_id, job_id, ("unknown",), {}, Grant(0), 0, job="unknown")
                yield Accepted(order, self._node.boot_id, self._roots, "")

    async def start(self, accepted: list[Accepted]) -> None:
        for record in accepted:
            attempt = RunningAttempt(record, self._node)
            attempt.start()
            self._watch(attempt)
            await asyncio.sleep(0)

    def signal(self, effects: Effects) -> None:
        for attempt_id in self.keys() & effects.stop:
            self[attempt_id].stop()
        for attempt_id in self.keys() & effects.go:
            self[attempt_id].go()
        for attempt_id in self.keys() & effects.evict:
            self[attempt_id].stop(keeper.STOP_EVICTED)
        for attempt_id in self.keys() & effects.time_limits:
            self[attempt_id].set_time_limit(effects.time_limits[attempt_id])

    def follow_grants(self, grants: Iterable[Grant]) -> None:
        """Keeps jobs with a share off the cores that are granted. Do this before those start."""
        if self._node.pool and self._node.pool.update(grants):
            for attempt in self.values():
                attempt.follow_pool()

    async def forget(self, attempt_ids: Iterable[str]) -> None:
        for attempt in filter(None, (self.pop(attempt_id, None) for attempt_id in attempt_ids)):
            attempt.forget()
            if attempt.accepted.cgroup_roots != self._roots:
                cgroups.release_subtree(attempt.accepted.cgroup_roots, but=self._roots)
            await asyncio.sleep(0)

    def _watch(self, attempt: RunningAttempt) -> None:
        self[attempt.order.attempt_id] = attempt
        attempt.attach()
        self._in_background(attempt.watch())
