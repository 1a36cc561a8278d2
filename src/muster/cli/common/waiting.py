"""Waits for a job, and says why when that takes long."""

import contextlib
import time

from muster.cli.common.output import complain
from muster.client.admin import AdminClient
from muster.client.client import is_over
from muster.errors import MusterError, NotFound
from muster.model.api.jobs import JobView, Until
from muster.model.states import Reason

NO_PLACE = (Reason.NO_ROOM, Reason.NEVER_FITS)
_FIRST_QUIET_S = 30.0


class News:
    """Decides which of the changing messages about one thing are worth printing.

    A new message is printed at once if the fields beside it, such as `state` and `reason`, have
    changed too. Otherwise it may be only a countdown, so it waits for 30 seconds of quiet, then
    60, and so on.
    """

    def __init__(self) -> None:
        self._message, self._fields = "", tuple[object, ...]()
        self._told_at, self._quiet_s = 0.0, 0.0

    def is_due(self, message: str, *fields: object) -> bool:
        now, has_changed = time.monotonic(), fields != self._fields
        if message in ("", self._message) or not (
            has_changed or now - self._told_at >= self._quiet_s
        ):
            return False
        self._quiet_s = _FIRST_QUIET_S if has_changed else 2 * self._quiet_s
        self._message, self._fields, self._told_at = message, fields, now
        return True


class Narrator:
    """Says why a job waits, whenever that is news."""

    def __init__(self, client: AdminClient) -> None:
        self._client, self._news = client, News()

    def news_of(self, job: JobView) -> str | None:
        if job.finished_at or not self._news.is_due(
            job.message, job.state, job.reason, job.version
        ):
            return None
        hint = "; see `muster nodes`" if self._meets_a_cordon(job) else ""
        return f"{job.name} is waiting: {job.message}{hint}"

    def _meets_a_cordon(self, job: JobView) -> bool:
        if job.reason in NO_PLACE:
            with contextlib.suppress(MusterError):  # It is only for a hint.
                refusals = [why.refusal for why in self._client.why(job) if why.refusal]
                return any(count.rule == "cordoned" for each in refusals for count in each.rules)
        return False


def wait_for(
    client: AdminClient, job: JobView, until: Until, deadline: float = float("inf")
) -> JobView | None:
    """Returns the job once `until` holds or at the deadline, or None if it has been deleted."""
    narrator = Narrator(client)
    try:
        for view in client.follow(job, until, deadline):
            job = view
            if (
                time.monotonic() < deadline
                and not is_over(job, until)
                and (news := narrator.news_of(job))
            ):
                complain(news)
    except NotFound:
        return None
    return job
