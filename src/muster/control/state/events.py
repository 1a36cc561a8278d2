"""The stored list of repairs and maintenance, each with its cause, that `muster events` shows."""

from collections.abc import Callable

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredNumber
from muster.model.records import Attempt, Event, Job, Table, number_key

KEPT_EVENTS = 100_000
TOPIC = "events"


class Events:
    def __init__(self, records: Records, batch: Batch, now: Callable[[], float]) -> None:
        self.last = StoredNumber("last_event", records, batch)  # Its number.
        self._batch, self._now = batch, now

    def add(self, event: Event) -> None:
        batch = self._batch
        self.last.value += 1
        batch.changes.put(Table.EVENTS, number_key(self.last.value), event)
        if self.last.value > KEPT_EVENTS:
            batch.changes.delete(Table.EVENTS, number_key(self.last.value - KEPT_EVENTS))
        batch.topics.add(TOPIC)
        batch.events.append((event.kind, event.cause))
        batch.log("info", event.kind, cause=event.cause, message=event.message)

    def of_node(self, node: str | None, kind: str, cause: str, message: str) -> None:
        self.add(Event(self._now(), kind, cause, message, node))

    def of_job(self, job: Job, kind: str, cause: str, message: str, quote: str = "") -> None:
        message = f"{job.name}: {message}"
        self.add(Event(self._now(), kind, cause, message, None, job.name, job.id, quote=quote))

    def of_node_and_job(self, node: str, job: Job, kind: str, cause: str, message: str) -> None:
        self.add(Event(self._now(), kind, cause, message, node, job.name, job.id))

    def of_attempt(
        self, job: Job, attempt: Attempt, kind: str, cause: str, message: str, quote: str = ""
    ) -> None:
        node, index = attempt.node, job.index_at(attempt.index)
        message = f"{job.name}[{index}] on {node}: {message}"
        self.add(
            Event(
                self._now(), kind, cause, message, node, job.name, job.id, index, attempt.id, quote
            )
        )
