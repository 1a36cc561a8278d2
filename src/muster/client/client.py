"""`muster.Client`, on which the commands are built."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from muster.client.calls import Calls
from muster.errors import BadInput, TimedOut
from muster.home import Home
from muster.model.api import jobs as api
from muster.model.api.jobs import InstanceView, JobDetails, JobView, Until
from muster.model.api.logs import Gap, LogQuery, Output
from muster.model.api.why import WHY, Why, WhyQuery

_POLL_S = 2.0
_ROUND_S = 0.2
Job = str | int | JobView


class Client:
    """Runs jobs on a cluster. Every failure is a `MusterError`.

    `address` is `HOST:PORT`, or several with commas. What is not given is found as the commands
    find it: in `MUSTER_ADDRESS` and `MUSTER_TOKEN`, the last `muster login`, or `MUSTER_HOME`.
    Wherever a `job` is taken, it may be a name, a number, an id, or what a method returned.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        address = address or os.environ.get("MUSTER_ADDRESS")
        token = (token or os.environ.get("MUSTER_TOKEN", "")).strip()
        self._calls = Calls(partial(Home().find_servers, address, token))

    def submit(
        self, job: Mapping[str, object], *, upload: bool = False, must_fit: bool = False
    ) -> JobView:
        """Submits a job, given with the keys of a job file, and returns at once.

        As with `muster run`, it gets a name if it has none, this process's `PATH`, and by default
        its directory. `upload` ships that. `must_fit` refuses what no node could ever run.
        """
        from muster.client import submitting  # With the reader of jobs, which only this needs.

        body = submitting.prepare(self._calls, job, self._on_upload if upload else None)
        body.must_fit = must_fit
        return self._calls.call(api.SUBMIT, body)

    def job(self, job: Job) -> JobView:
        """Returns the job as it is now."""
        return self._calls.call(api.JOB, job=_id(job))

    def show(self, job: Job) -> JobDetails:
        """Returns the job with its `spec`, its attempts, and what it has `used`."""
        return self._calls.call(api.DETAILS, job=_id(job))

    def jobs(
        self,
        *,
        mine: bool = False,
        user: str | None = None,
        state: str | None = None,
        label: str | None = None,
        name: str | None = None,
    ) -> list[JobView]:
        """Returns the jobs that pass all of these filters, oldest first, as `muster jobs` does."""
        query = api.JobsQuery(mine=mine, user=user, state=state, label=label, name=name)
        return [job for page in self._calls.pages(api.JOBS, query) for job in page]

    def instances(self, job: Job) -> list[InstanceView]:
        """Returns the job's instances, one for each index."""
        pages = self._calls.pages(api.INSTANCES, api.InstancesQuery(job=self.job(job).id))
        return [instance for page in pages for instance in page]

    def wait(self, job: Job, timeout: float | None = None) -> JobView:
        """Waits until a task has finished, or a service is healthy or its update has failed.

        Raises `TimedOut` after `timeout` seconds, and the job goes on.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        last = None
        while last is None:
            last = self._calls.poll(_id(job), "ready", 0)
            if last is None and time.monotonic() >= deadline:
                raise TimedOut(f"the server has not answered in {timeout:g}s")
        for view in self._follow(last, "ready", deadline):
            last = view
        if not is_over(last, "ready"):
            raise TimedOut(f"{last.name} is still {last.state} after {timeout:g}s")
        return last

    def wait_any(self, jobs: Iterable[Job], timeout: float | None = None) -> JobView:
        """Returns the first of these jobs for which `wait` would return."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        ids = [job.id if isinstance(job, JobView) else self.job(job).id for job in jobs]
        if not ids:
            raise BadInput("expected at least one job to wait for")
        while True:
            began = time.monotonic()
            for job_id in ids:
                if (view := self._calls.poll(job_id, "ready", 0)) is None:
                    break
                if is_over(view, "ready"):
                    return view
            if (now := time.monotonic()) >= deadline:
                raise TimedOut(f"none of the jobs is done after {timeout:g}s")
            time.sleep(min(max(now - began, _ROUND_S), deadline - now))

    def logs(
        self, job: Job, *, follow: bool = False, index: int | None = None
    ) -> Iterator[Output | Gap]:
        """Yields the output of each instance's present or last attempt, or a `Gap` if it is gone.

        With `follow` it goes on until the job has finished, through outages of the server too.
        """
        for event in self._calls.log_events(_id(job), LogQuery(follow=follow, index=index)):
            if isinstance(event, Output | Gap):
                yield event

    def scale(self, job: Job, count: int) -> JobView:
        """Sets how many instances a service has, and returns at once."""
        return self._calls.call(api.SCALE, api.ScaleBody(count), job=_id(job))

    def update(
        self,
        job: Job,
        *,
        time: str | None = None,
        priority: int | None = None,
        resources: Mapping[str, object] | None = None,
    ) -> JobView:
        """Changes these keys of a live job. `resources` are for what has yet to start."""
        body = api.UpdateBody(time, priority, dict(resources) if resources else None)
        return self._calls.call(api.UPDATE, body, job=_id(job))

    def stop(self, job: Job, *, wait: bool = True) -> JobView:
        """Stops the job. With `wait`, it returns once the processes are gone."""
        last = self._calls.call(api.STOP, api.StopBody(), job=_id(job))
        for view in self._follow(last, "finished", float("inf")) if wait else ():
            last = view
        return last

    def why(self, job: Job, index: int | None = None) -> list[Why]:
        """Says why instances wait, or went where they did. Of a large job, a telling few."""
        return self._calls.call(WHY, WhyQuery(index), job=_id(job))

    def _follow(self, job: JobView, until: Until, deadline: float) -> Iterator[JobView]:
        """Yields the job every few seconds, until `until` holds or the deadline passes."""
        while not is_over(job, until):
            left_s = max(deadline - time.monotonic(), 0)
            yield (job := self._calls.poll(job.id, until, min(left_s, _POLL_S)) or job)
            if time.monotonic() >= deadline:
                return

    def _on_upload(self, entries: int, sent_bytes: int | None, size_bytes: int) -> None:
        """Is called before each piece and at the end; `sent_bytes` is None if none was needed."""


def is_over(job: JobView, until: Until) -> bool:
    return job.finished_at is not None or (
        until == "ready" and (job.ready or job.reason == "update_failed")
    )


def _id(job: Job) -> str:
    return job.id if isinstance(job, JobView) else str(job)
