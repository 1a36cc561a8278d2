"""How a job is referred to: by its id, `NAME`, `OWNER/NAME` or its number.

Names belong to their owners, so several jobs may bear one. `meant_by` chooses among them.
"""

import re
from collections.abc import Iterable

from muster.model.records import Job


def split(reference: str) -> tuple[str, str]:
    """Returns the owner, which is empty unless it is given, and the name."""
    owner, _, name = reference.rpartition("/")
    return owner, name


def number_in(reference: str) -> int:
    """The number that it could be, or else zero."""
    return int(reference) if re.fullmatch(r"[0-9]{1,15}", reference) else 0


def meant_by(reference: str, user: str, bearers: Iterable[Job]) -> Job | None:
    """The job that a user means, of those that bear the name. Each owner has at most one.

    That is their own live one, else the only live one, else their own, else the latest.
    """
    by_owner = {job.owner: job for job in bearers}
    if owner := split(reference)[0]:
        return by_owner.get(owner)
    own, live = by_owner.get(user), [job for job in by_owner.values() if not job.final_state]
    if len(live) == 1:
        return live[0]
    return own or max(live or by_owner.values(), key=lambda job: job.id, default=None)
