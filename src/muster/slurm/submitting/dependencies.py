"""`--dependency` as Muster's `after`."""

import re
from collections import defaultdict

from muster.client.admin import AdminClient
from muster.errors import BadInput, NotFound
from muster.model.api.summaries import SummariesQuery

# Each of the first two implies the third, and that the last.
_CONDITIONS = {"afterok": "", "afternotok": ":failed", "afterany": ":any", "after": ":started"}
_PROBLEM = "Job dependency problem"


def after(client: AdminClient, dependency: str, name: str) -> list[str]:
    if "?" in dependency:
        raise BadInput("--dependency with `?` is not supported; all of its parts must hold")
    awaited = defaultdict[str, set[str]](set)  # Each job's conditions, by id.
    for part in filter(None, dependency.lower().split(",")):
        kind, *ids = part.split(":") if not part[0].isdecimal() else ("afterany", part)
        if part == "singleton":
            for job in _namesakes(client, name):
                awaited[job].add("afterany")
        elif kind == "aftercorr":
            raise BadInput("aftercorr is not supported; use afterok, or do both in one script")
        elif kind not in _CONDITIONS or not ids:
            raise BadInput(
                f"{_PROBLEM}: expected one of {', '.join(_CONDITIONS)} and ids, in {part}"
            )
        for job in ids:
            awaited[_id_of(client, job)].add(kind)
    return [job + _strictest(kinds) for job, kinds in awaited.items()]


def _strictest(kinds: set[str]) -> str:
    """Muster takes one condition for each job."""
    if kinds >= {"afterok", "afternotok"}:
        raise BadInput(f"{_PROBLEM}: no job can meet both afterok and afternotok; use afterany")
    return next(condition for kind, condition in _CONDITIONS.items() if kind in kinds)


def _id_of(client: AdminClient, job: str) -> str:
    if re.fullmatch(r"[0-9]+(_[0-9]+|\+[0-9]+)", job):
        what = "one element of an array" if "_" in job else "a delay after a start"
        raise BadInput(f"--dependency on {what} is not supported; name the whole job")
    try:
        found = client.job(job.removesuffix("_*")) if job[:1].isdecimal() else None
    except NotFound:
        found = None
    if found is None or str(found.number) != job.removesuffix("_*"):
        raise BadInput(f"{_PROBLEM}: there is no job {job!r}, or it is one element of an array")
    return found.id


def _namesakes(client: AdminClient, name: str) -> list[str]:
    from muster.slurm.queries.jobs import list_jobs  # Only `singleton` pays for loading it.

    return [
        job.summary.id for job in list_jobs(client, SummariesQuery(mine=True)) if job.name == name
    ]
