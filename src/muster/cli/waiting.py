"""Waiting for a job, with a word on why it takes long."""

import re
import time

from muster.cli.output import complain
from muster.client.admin import AdminClient
from muster.client.client import is_over
from muster.errors import NotFound
from muster.model.api.jobs import JobView, Until


class Narrator:
    """Says why a job waits, once for each new reason."""

    def __init__(self) -> None:
        self._said = ""

    def news_of(self, job: JobView) -> str | None:
        gist = re.sub(r"[0-9.]+", "", job.message)  # A countdown is not news.
        if job.finished_at or not gist or gist == self._said:
            return None
        self._said = gist
        hint = "; see `muster nodes`" if "with a cordon" in job.message else ""
        return f"{job.name} is waiting: {job.message}{hint}"


def wait_for(
    client: AdminClient, job: JobView, until: Until, deadline: float = float("inf")
) -> JobView | None:
    """The job when it is ready or finished, or at the deadline. None if it has been deleted."""
    narrator = Narrator()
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
