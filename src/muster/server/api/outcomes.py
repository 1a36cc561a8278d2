"""A job's ended attempts, and which indexes succeeded, in it or in the job that it reruns."""

from collections.abc import Callable
from functools import partial

from muster.model.records import Attempt, Job, Table, Version, instance_key, version_key
from muster.model.states import State
from muster.server.commit_loop import CommitLoop
from muster.store.base import Store

_INDEXES_A_READ = 1000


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


def _succeeded(store: Store, job_id: str, start: int) -> set[int]:
    attempts = ended_attempts(store, job_id, start, start + _INDEXES_A_READ)
    return {a.index for a in attempts if a.result and a.result.state is State.SUCCEEDED}
