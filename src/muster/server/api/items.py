"""Which item of `each` an instance has. Items are private, as a job's command is."""

from collections.abc import Sequence

from msgspec import Struct

from muster.control.state.cluster import Cluster
from muster.control.users.access import Caller
from muster.model.api.jobs import InstanceView
from muster.model.records import Table, version_key
from muster.server.commit_loop import CommitLoop
from muster.store.base import Store

_LONGEST_ITEM = 4096  # Each attempt in a page repeats it.


class _Items(Struct):
    each: tuple[str, ...] = ()


class _VersionsItems(Struct):
    """A stored `Version`, read without the rest of its spec."""

    spec: _Items


async def fill_in(
    loop: CommitLoop, cluster: Cluster, reader: Caller, views: Sequence[InstanceView]
) -> None:
    """Gives the views their items. Call it inside `CommitLoop.committed`."""
    theirs = [view for view in views if view.owner and reader.owns(view)]  # An orphan has no owner.
    ids = {view.job_id for view in theirs}
    items = {job_id: job.spec.each for job_id in ids if (job := cluster.jobs.get(job_id))}
    if finished := ids.difference(items):
        items |= await loop.with_store(lambda store: {i: _stored(store, i) for i in finished})
    for view in theirs:
        if (each := items[view.job_id]) and view.index == view.last_index:
            view.item = each[view.index][:_LONGEST_ITEM]


def _stored(store: Store, job_id: str) -> tuple[str, ...]:
    """No update changes a job's items, so any of its versions will do."""
    keys = version_key(job_id, 0), f"{job_id}/~"
    versions = store.scan(Table.VERSIONS, _VersionsItems, *keys)
    return next((version.spec.each for _, version in versions), ())
