"""What makes each version of the server's store into the next."""

from muster.model.records import Changes, Job, Table, name_key, number_key
from muster.store.base import LAST_KEY, Store

_MOST_NUMBERED = 10_000  # Of finished jobs. A migration must be quick, and there may be millions.


def number_jobs(store: Store) -> Changes:
    """Numbers the live and the latest jobs, and files their names under their owners."""
    latest, changes = store.latest(Table.JOBS, Job, LAST_KEY, _MOST_NUMBERED), Changes()
    jobs = {job.id: job for job in latest}
    for job_id, _ in store.scan(Table.LIVE_JOBS, str):
        jobs[job_id] = jobs.get(job_id) or store.require(Table.JOBS, job_id, Job)
    for number, job_id in enumerate(sorted(jobs), 1):
        job = jobs[job_id]
        job.number = number
        changes.put(Table.JOBS, job_id, job)
        changes.put(Table.NUMBERS, number_key(number), job_id)
        changes.put(Table.META, "last_job_number", number)
        if not job.superseded:
            changes.delete(Table.NAMES, job.name)
            changes.put(Table.NAMES, name_key(job), job_id)
    if len(latest) == _MOST_NUMBERED:
        changes.put(Table.META, "has_bare_names", True)
    return changes
