"""The scheduler's state: the engine, the queue, users' shares, and room that is kept for work.

Only the generation and users' recent use are stored. The rest follows from jobs and nodes.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredNumber
from muster.model.records import Claim, RecentUse, Table
from muster.model.request import Request
from muster.model.states import Reason
from muster.scheduler.engine import Engine
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import FairQueue, QueueClass
from muster.scheduler.queue.shares import Shares

if TYPE_CHECKING:
    from muster.control.jobs.kinds.service import Service

_SAVE_SHARES_S = 60.0


class Scheduling:
    def __init__(self, records: Records, batch: Batch, now: Callable[[], float]) -> None:
        self._batch, self._now = batch, now
        self._generation = StoredNumber("generation", records, batch)
        self._shares_saved_at, self._shares_are_unsaved = 0.0, False
        self.engine = Engine(self._generation.value)
        self.shares = Shares(self.engine.table)
        self.queue = FairQueue(self.shares, now)
        # What may wake a sleeping class. See `placement.placing`.
        self.woken_at = self._generation.value  # No sleeper fitted at or after this generation.
        self.relieved_users: set[str] = set()  # They may have come under their quotas.
        self.backfill_changed = False
        # See `placement.backfill`.
        self.backfill_reservations: dict[QueueClass, BackfillReservation] = {}
        self.limits_changed = 0  # How often, for work that runs.
        self.ranks_checked_at = 0.0
        self.planned: dict[tuple[str, QueueClass], tuple[float, int]] = {}  # Time and generation.
        self.hopeless: dict[QueueClass, float] = {}  # Not worth planning for until then.
        # See `placement.stop_first`.
        self.replacing: dict[str, Service] = {}
        self.claims: dict[tuple[Service, int], tuple[Claim, Request]] = {}  # By index.

    def load_shares(self, records: Records) -> None:
        """Call it once all attempts are charged, so that they count for the time since the save."""
        self.shares.load(records.get(Table.META, "recent_use", dict[str, RecentUse]) or {})

    def save(self, *, work_changed: bool) -> None:
        """Saves shares soon after a change, so what is held now was held since the last save."""
        self._generation.value, now = self.engine.table.generation, self._now()
        self._shares_are_unsaved |= work_changed
        if self._shares_are_unsaved and now >= self._shares_saved_at + _SAVE_SHARES_S:
            self._shares_saved_at, self._shares_are_unsaved = now, False
            for user, held in self.shares.held.items():
                if any(held):
                    self.shares.recent_of(user, now)
            self._batch.changes.put(Table.META, "recent_use", self.shares.recent)

    def as_stored(self) -> object:
        held = {user: use for user, use in self.shares.held.items() if any(use)}
        return held, {(job.record.id, index): claim for (job, index), claim in self.claims.items()}

    def check(self) -> None:
        for waiting, wait in self.queue.asleep.items():
            if waiting not in self.queue.front_of(waiting.user):
                continue
            is_alone = waiting.together == 1
            assert wait or not (is_alone and self.engine.choose(waiting.request, waiting.avoid))
            assert not wait or wait.reason != Reason.RESERVED or self.backfill_reservations
        reserved = [node for one in self.backfill_reservations.values() for node in one.places]
        assert len(reserved) == len(set(reserved))
