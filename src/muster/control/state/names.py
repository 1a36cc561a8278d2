"""Finds jobs by name and by number: in memory, and in the store for those that have finished."""

import re

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredNumber
from muster.model import references
from muster.model.records import Job, Table, name_key, number_key
from muster.model.wire.attempts import ID_PATTERN


class Names:
    def __init__(self, records: Records, batch: Batch) -> None:
        self._batch = batch
        self.last_number = StoredNumber("last_job_number", records, batch)
        self._has_bare_keys = records.get(Table.META, "has_bare_names", bool)  # See `name_key`.
        # Of the jobs in memory:
        self.bearers: dict[str, dict[str, Job]] = {}  # By name and owner.
        self._numbered: dict[int | None, Job] = {}

    def find(self, reference: str, user: str) -> Job | None:
        """Among the jobs in memory. A name beats a number."""
        bearers = self.bearers.get(references.split(reference)[1], {}).values()
        named = references.meant_by(reference, user, bearers)
        return named or self._numbered.get(references.number_in(reference))

    def read(self, records: Records, reference: str, user: str) -> list[Job]:
        """Reads the stored jobs that the user could mean: their own, and the name's latest."""
        owner, name = references.split(reference)
        if re.match(ID_PATTERN, reference):
            return list(filter(None, [records.get(Table.JOBS, reference, Job)]))
        ids = dict(records.scan(Table.NAMES, str, f"{name}/", f"{name}/~"))
        chosen = {ids.get(f"{name}/{owner or user}"), max(ids.values(), default=None)}
        if self._has_bare_keys:
            chosen.add(records.get(Table.NAMES, name, str))
        if number := references.number_in(reference):
            chosen.add(records.get(Table.NUMBERS, number_key(number), str))
        return [records.require(Table.JOBS, job_id, Job) for job_id in sorted(filter(None, chosen))]

    def read_one(self, records: Records, reference: str, user: str) -> Job | None:
        """The job that a user means, live or not. Memory and the store must agree meanwhile."""
        name, stored = references.split(reference)[1], self.read(records, reference, user)
        bearers = [
            *(job for job in stored if job.name == name),
            *self.bearers.get(name, {}).values(),
        ]
        named = references.meant_by(reference, user, (job for job in bearers if not job.superseded))
        number = references.number_in(reference)
        return named or next((j for j in stored if j.id == reference or j.number == number), None)

    def give(self, job: Job, numbers: int) -> None:
        """Gives a new job its number, and its name, which the owner's earlier job loses.

        It takes so many `numbers`. Only the first names it.
        """
        if earlier := self.bearers.get(job.name, {}).get(job.owner):
            earlier.superseded = True
            self._batch.changes.delete(Table.NAMES, name_key(earlier))
        job.number = self.last_number.value + 1
        self.last_number.value += numbers
        self._batch.changes.put(Table.NAMES, name_key(job), job.id)
        self._batch.changes.put(Table.NUMBERS, number_key(job.number), job.id)

    def erase(self, job: Job) -> None:
        if not job.superseded:
            self._batch.changes.delete(Table.NAMES, name_key(job))
        if job.number:
            self._batch.changes.delete(Table.NUMBERS, number_key(job.number))

    def admit(self, job: Job) -> None:
        self._numbered[job.number] = job
        if not job.superseded:
            self.bearers.setdefault(job.name, {})[job.owner] = job

    def dismiss(self, job: Job) -> None:
        self._numbered.pop(job.number, None)
        if self.bearers.get(job.name, {}).get(job.owner) is job:
            del self.bearers[job.name][job.owner]
            if not self.bearers[job.name]:
                del self.bearers[job.name]
