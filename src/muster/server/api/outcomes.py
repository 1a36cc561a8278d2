"""A job's ended attempts, and which indexes succeeded or failed, in it or in the job it reruns."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from muster.control.jobs.attempts import MADE_ROOM
from muster.model.records import Attempt, Job, Table, Version, instance_key, version_key
from muster.model.states import Reason, State
from muster.server.commit_loop import CommitLoop
from muster.store.base import Store

_INDEXES_A_READ = 1000
_MOST_SEARCHED = 100_000  # Indexes, from the first that failed.
_MOST_CAUSES = 10
_NO_FAILURES = (Reason.STOPPED, Reason.REQUEUED, *MADE_ROOM)


def ended_attempts(store: Store, job_id: str, start: int, end: int) -> list[Attempt]:
    keys = instance_key(job_id, start), instance_key(job_id, end)
    return [attempt for _, attempt in store.scan(Table.ENDED_ATTEMPTS, Attempt, *keys)]


async def version_of(loop: CommitLoop, record: Job) -> Version:
    key = version_key(record.id, record.version)
    return await loop.with_store(lambda store: store.require(Table.VERSIONS, key, Version))


async def left_out_of(loop: CommitLoop, record: Job) -> Callable[[int], bool]:
    if not record.rerun_of:
        return lambda index: False
    only = set((await version_of(loop, record)).only)
    return lambda index: index not in only


async def unsuccessful(loop: CommitLoop, record: Job) -> list[int]:
    """Returns the indexes of a finished job that did not succeed."""
    if record.round:  # One instance's success is not the gang's.
        return list(range(record.succeeded, record.count))
    is_left_out = await left_out_of(loop, record)
    done: set[int] = set()
    for start in range(0, record.next_index, _INDEXES_A_READ):
        done |= await loop.with_store(partial(_succeeded, job_id=record.id, start=start))
    return [i for i in range(record.count) if i not in done and not is_left_out(i)]


async def failures_by_cause(loop: CommitLoop, record: Job) -> dict[int, int]:
    """For the first index that failed of each cause, how many failed of it.

    A cause is a reason and an exit code, since messages differ by node and by amount. It reads in
    slices, so call it outside `CommitLoop.committed`.
    """
    if record.lowest_failure is None:
        return {}
    firsts: dict[tuple[Reason | None, int | None], int] = {}
    counts, lowest = Counter[int](), record.lowest_failure.index
    for start in range(lowest, min(record.next_index, lowest + _MOST_SEARCHED), _INDEXES_A_READ):
        read = partial(ended_attempts, job_id=record.id, start=start, end=start + _INDEXES_A_READ)
        async with loop.committed() as cluster:
            last = {attempt.index: attempt.result for attempt in await loop.with_store(read)}
            job = cluster.jobs.get(record.id)
            for index, result in last.items():
                if result is None or (job and index in job.instances):  # It may yet succeed.
                    continue
                if result.state is not State.SUCCEEDED and result.reason not in _NO_FAILURES:
                    counts[firsts.setdefault((result.reason, result.exit_code), index)] += 1
        if counts.total() >= record.failed:
            break
    return dict(sorted(counts.items())[:_MOST_CAUSES])


def _succeeded(store: Store, job_id: str, start: int) -> set[int]:
    attempts = ended_attempts(store, job_id, start, start + _INDEXES_A_READ)
    return {a.index for a in attempts if a.result and a.result.state is State.SUCCEEDED}
