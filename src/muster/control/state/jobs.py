"""Every job that has not finished, by id and by name, and which of them have changed.

Whoever changes a job, an instance or an attempt *marks* it, and does nothing more. Before the step
ends, each marked job is converged (see `jobs.converge`), and then what differs is saved.

A finished job is only in the store. It is *recalled* for the one step whose inputs name it.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from muster.control.state.batch import Batch
from muster.control.state.live_job import LiveJob
from muster.control.state.names import Names
from muster.control.state.quarantine import Quarantine
from muster.control.state.referenced_names import ReferencedNames
from muster.control.state.stored import Records, Registry, StoredNumber
from muster.errors import NotFound
from muster.model.codec import encode
from muster.model.records import (
    PURGING,
    Attempt,
    Job,
    Table,
    finished_key,
    instance_key,
    version_key,
)
from muster.model.spec import JobSpec

_STOPS_AT_ONCE = 1024  # Enough for any gang.
_STOPS_A_STEP = 100
MOST_ROWS_AT_ONCE = 1000
_BYTES_AN_INSTANCE = 1024


class Jobs(Registry[LiveJob]):
    def __init__(self, records: Records, batch: Batch, quarantine: Quarantine) -> None:
        """It starts empty: `load` adds the jobs, since only it knows their kinds."""
        self._items, self._batch, self._quarantine = {}, batch, quarantine
        self._last_id = StoredNumber("last_job_id", records, batch)
        self.finished_instances = StoredNumber("finished_instances", records, batch)
        self.names = Names(records, batch)
        self.preemptible: dict[str, LiveJob] = {}  # Those that have, or had, such a version.
        self.volume_users: dict[str, LiveJob] = {}  # Likewise.
        self.secret_users: dict[str, LiveJob] = {}  # Likewise.
        self.tied_to_nodes: dict[str, LiveJob] = {}
        self.schedules: dict[str, LiveJob] = {}
        self.submitted: dict[str, dict[str, LiveJob]] = {}  # Live runs, by `submitted_by` and id.
        self.count_of, self.bytes_of = Counter[str](), Counter[str]()  # By owner.
        self.referenced_names = ReferencedNames()
        self._leaving: list[LiveJob] = []  # Finished, and here until the step ends.
        # What the store was searched for in this step, and for whom. While an input is applied,
        # looking for anything else is a bug, since a finished job would be taken for none.
        self.searched: dict[str, set[str]] = {}
        self.is_strict = False
        # The marks, each with the indexes of the instances that changed.
        self._to_converge: dict[LiveJob, set[int]] = {}
        self._to_save: dict[LiveJob, set[int]] = {}
        self._attempts_to_save: dict[str, Attempt] = {}
        self.to_mark_later: dict[LiveJob, list[int]] = {}

    def lookup(self, reference: str, user: str = "") -> LiveJob | None:
        """The job that this user means. See `model.references`."""
        if job := self._items.get(reference):
            return job
        record = self.names.find(reference, user)
        self._check_searched(record, reference)
        return self._items[record.id] if record else None

    def named(self, name: str, owner: str) -> LiveJob | None:
        """The owner's latest job of that name."""
        record = self.names.bearers.get(name, {}).get(owner)
        self._check_searched(record, name)
        return self._items[record.id] if record else None

    def find(self, reference: str, user: str = "") -> LiveJob:
        if job := self.lookup(reference, user):
            return job
        raise no_such_job(reference)

    def of(self, attempt: Attempt) -> LiveJob:
        return self._items[attempt.job_id]

    def new_id(self, now: float, random_bits: int) -> str:
        """Ids sort by age, and their 20 random bits keep them unique across a restored backup."""
        self._last_id.value = max(int(now * 1000) << 20, self._last_id.value + 1) + random_bits
        return f"{self._last_id.value:016x}"

    def add(self, job: LiveJob) -> None:
        """Takes in a job that was just submitted, and gives it its name and number."""
        record = job.record
        if earlier := self.named(record.name, record.owner):
            self.mark(earlier)
        self.names.give(record, record.count if job.spec.numbered else 1)
        self._admit(job)
        self._batch.changes.put(Table.LIVE_JOBS, record.id, record.id)

    def recall(self, job: LiveJob) -> None:
        """Takes in a job that was just read from the store."""
        job.stored = encode(job.record)
        job.stored_versions = dict(job.versions)
        self._admit(job)
        if job.finished:
            self._leaving.append(job)

    def index_versions(self, job: LiveJob) -> None:
        """Call it when a live job has gained a version."""
        specs, job_id = [version.spec for version in job.versions.values()], job.record.id
        self._count(job, sum(map(bytes_held_by, specs)))
        if any(spec.preemptible for spec in specs):
            self.preemptible[job_id] = job
        if any(spec.volumes for spec in specs):
            self.volume_users[job_id] = job
        if any(spec.secrets for spec in specs):
            self.secret_users[job_id] = job
        if job.is_tied_to_nodes:
            self.tied_to_nodes[job_id] = job
        if job.spec.schedule:
            self.schedules[job_id] = job
        if parent := job.record.submitted_by:
            self.submitted.setdefault(parent, {})[job_id] = job
        self.mark_named(self.referenced_names.add(job_id, job.requests.values()))

    def finish(self, job: LiveJob) -> None:
        """Files a job that has just got its final state."""
        record, changes = job.record, self._batch.changes
        changes.delete(Table.LIVE_JOBS, record.id)
        changes.put(Table.FINISHED_JOBS, finished_key(record), record.id)
        self.finished_instances.value += record.size
        self._leaving.append(job)
        self.mark_named(self.referenced_names.remove(record.id))
        self._count(job, 0)
        if parent := record.submitted_by:
            del self.submitted[parent][record.id]
            if not self.submitted[parent]:
                del self.submitted[parent]
        self.to_mark_later.pop(job, None)
        job.instances.clear()
        if len(job.stored_instances) > MOST_ROWS_AT_ONCE:
            changes.purge(Table.INSTANCES, f"{record.id}/")
            job.stored_instances.clear()
        for index in [*job.stored_instances, None]:
            self.mark(job, index)

    def erase(self, job: LiveJob) -> None:
        """Removes all that is stored of a finished job."""
        record, changes = job.record, self._batch.changes
        changes.delete(Table.JOBS, record.id)
        changes.delete(Table.FINISHED_JOBS, finished_key(record))
        for table in (Table.VERSIONS, Table.INSTANCES):
            changes.purge(table, f"{record.id}/")
        if record.next_index > MOST_ROWS_AT_ONCE:  # See `retention.purge_some`.
            changes.put(Table.META, f"{PURGING}{record.id}", record.next_index)
        else:
            changes.purge(Table.ENDED_ATTEMPTS, f"{record.id}/")
        self.names.erase(record)
        self.finished_instances.value -= record.size
        self._batch.topics.add(record.id)
        self._dismiss(job)

    def mark(self, job: LiveJob, index: int | None = None) -> None:
        """Says that the job, or that instance of it, has changed or may now want something else."""
        indexes = self._to_converge.get(job)
        if indexes is None:
            indexes = self._to_converge[job] = set()
        if index is not None:
            indexes.add(index)

    def mark_attempt(self, attempt: Attempt) -> None:
        self._attempts_to_save[attempt.id] = attempt
        self.mark(self._items[attempt.job_id], attempt.index)

    def mark_all(self, job: LiveJob) -> None:
        for index in [None, *job.instances]:
            self.mark(job, index)

    def mark_unwanted(self, job: LiveJob, indexes: Collection[int]) -> None:
        """Marks instances that are to stop. If many run, most wait for `mark_some_more`.

        One that only runs on meanwhile does no harm. One that might start is marked at once.
        """
        running = job.attempts.keys() - {index for due in job.due.values() for index in due}
        later = [index for index in indexes if index in running][_STOPS_AT_ONCE:]
        for index in [None, *set(indexes).difference(later)]:
            self.mark(job, index)
        if later:  # By node, so that the stops of one step share messages.
            later.sort(key=lambda index: job.attempts[index][0].node)
            self.to_mark_later.setdefault(job, []).extend(reversed(later))

    def mark_some_more(self) -> None:
        if job := next(iter(self.to_mark_later), None):
            later = self.to_mark_later.pop(job)
            for _ in range(min(_STOPS_A_STEP, len(later))):
                self.mark(job, later.pop())
            if later:
                self.to_mark_later[job] = later  # At the end, so that jobs take turns.

    def mark_instances_of(self, attempts: Iterable[Attempt]) -> None:
        """Marks the instances of these attempts, as after a change in their node."""
        for attempt in attempts:
            self.mark(self._items[attempt.job_id], attempt.index)

    def mark_named(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            for record in self.names.bearers.get(name, {}).values():
                self.mark(self._items[record.id])

    def unmark_set_aside(self) -> None:
        """For jobs that were just read, and so have nothing to save."""
        self._to_converge = {j: each for j, each in self._to_converge.items() if not j.is_set_aside}

    @property
    def has_marks(self) -> bool:
        return bool(self._to_converge)

    def take_marked(self) -> dict[LiveJob, set[int]]:
        """The jobs to converge, in the order in which they were marked."""
        marked, self._to_converge = self._to_converge, {}
        for job, indexes in marked.items():
            self._to_save.setdefault(job, set()).update(indexes)
        return marked

    def save(self) -> bool:
        """Writes what is marked and differs from the store. True if any job or attempt did."""
        changes, has_changed = self._batch.changes, bool(self._attempts_to_save)
        for attempt in self._attempts_to_save.values():
            self._batch.topics.add(attempt.job_id)
            if attempt.result:
                changes.delete(Table.ATTEMPTS, attempt.key)
            else:
                changes.put(Table.ATTEMPTS, attempt.key, attempt)
        for job, indexes in self._to_converge.items():  # Only while converging is set aside.
            self._to_save.setdefault(job, set()).update(indexes)
        for job, indexes in self._to_save.items():
            if job.record.id in self._items:
                with job.blame:
                    has_changed |= self._save_job(job)
                    for index in indexes:
                        self._save_instance(job, index)
            else:
                has_changed = True  # It was erased.
        self._attempts_to_save, self._to_save, self.searched = {}, {}, {}
        while self._leaving:
            self._dismiss(self._leaving.pop())
        return has_changed

    def as_stored(self) -> object:
        jobs = {
            job_id: (
                job.record,
                {n: encode(v) for n, v in job.versions.items()},
                job.instances,
                job.attempts,
            )
            for job_id, job in self.items()
        }
        return (
            jobs,
            self._last_id.value,
            self.names.last_number.value,
            self.finished_instances.value,
        )

    def check(self) -> None:
        assert sum(map(len, self.names.bearers.values())) == len(self)
        assert all(self.named(job.record.name, job.record.owner) is job for job in self.values())
        assert not any(job.finished for job in self.values())
        assert not self._to_converge
        assert +self.count_of == Counter(job.record.owner for job in self.values())

    def _check_searched(self, found: Job | None, reference: str) -> None:
        is_known = found or not self.is_strict or reference in self.searched
        assert is_known, f"its input does not name {reference}"

    def _count(self, job: LiveJob, size_bytes: int) -> None:
        """Counts a job against its owner. A finished one has no size, and does not count."""
        self.count_of[job.record.owner] += bool(size_bytes) - bool(job.size_bytes)
        self.bytes_of[job.record.owner] += size_bytes - job.size_bytes
        job.size_bytes = size_bytes

    def _admit(self, job: LiveJob) -> None:
        self._items[job.record.id] = job
        job.is_set_aside = not job.finished and job.blame.source in self._quarantine
        self.names.admit(job.record)

    def _dismiss(self, job: LiveJob) -> None:
        subsets = (self.volume_users, self.secret_users, self.preemptible, self.tied_to_nodes)
        for index in (self._items, *subsets, self.schedules):
            index.pop(job.record.id, None)
        self.names.dismiss(job.record)

    def _save_job(self, job: LiveJob) -> bool:
        changes, job_id = self._batch.changes, job.record.id
        if job.versions != job.stored_versions:
            for number in job.stored_versions.keys() - job.versions.keys():
                changes.delete(Table.VERSIONS, version_key(job_id, number))
            for number, version in job.versions.items():
                if version != job.stored_versions.get(number):
                    changes.put(Table.VERSIONS, version_key(job_id, number), version)
            job.stored_versions = dict(job.versions)
        if has_changed := (encoded := encode(job.record)) != job.stored:
            job.stored = encoded
            changes.put(Table.JOBS, job_id, job.record)
            self._batch.topics.add(job_id)
        return has_changed

    def _save_instance(self, job: LiveJob, index: int) -> None:
        """Most instances need no row: their first attempts imply them until they are done."""
        instance, stored = job.instances.get(index), job.stored_instances.get(index)
        if stored is None and (instance is None or job.is_implied(instance)):
            return
        key = instance_key(job.record.id, index)
        if instance is None:
            del job.stored_instances[index]
            self._batch.changes.delete(Table.INSTANCES, key)
        elif (encoded := encode(instance)) != stored:
            job.stored_instances[index] = encoded
            self._batch.changes.put(Table.INSTANCES, key, instance)
            self._batch.topics.add(job.record.id)


def bytes_held_by(spec: JobSpec) -> int:
    """What an unfinished job counts for, against its owner's part of the server's memory."""
    return len(encode(spec)) + spec.own_instances * _BYTES_AN_INSTANCE


def no_such_job(reference: str) -> NotFound:
    return NotFound(f"there is no job {reference[:80]!r}; `muster jobs` lists them")
