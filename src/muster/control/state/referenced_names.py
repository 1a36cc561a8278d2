"""The names of jobs that placement rules refer to.

No other name can change a decision. So other tasks wait without theirs, and ten thousand jobs that
are alike are one class in the queue.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.model.request import Request
from muster.model.selectors import JOB_NAME


class ReferencedNames:
    def __init__(self) -> None:
        self._by_name: dict[str, set[str]] = {}  # The ids of the jobs that refer to each.
        self._by_job: dict[str, set[str]] = {}

    def add(self, job_id: str, requests: Iterable[Request]) -> set[str]:
        """Notes the names that a job refers to, and returns those that no job did before."""
        names = {name for request in requests for name in _names_in(request)}
        new = names - self._by_name.keys()
        for name in names:
            self._by_name.setdefault(name, set()).add(job_id)
            self._by_job.setdefault(job_id, set()).add(name)
        return new

    def remove(self, job_id: str) -> set[str]:
        """Forgets a job, and returns the names that no job refers to any longer."""
        gone = set()
        for name in self._by_job.pop(job_id, ()):
            self._by_name[name].remove(job_id)
            if not self._by_name[name]:
                del self._by_name[name]
                gone.add(name)
        return gone

    def as_it_waits(self, name: str, request: Request) -> Request:
        """Blanks the job's name in its request, unless some rule refers to that name."""
        if name in self._by_name:
            return request
        labels = tuple((k, "" if k == JOB_NAME else text) for k, text in request.affinity.labels)
        return Request(request.shape, replace(request.affinity, labels=labels))


def _names_in(request: Request) -> set[str]:
    affinity = request.affinity
    terms = [*affinity.near, *affinity.apart, *(term for _, term in affinity.preferred)]
    terms += [spread.term for spread in affinity.spreads]
    requirements = (req for term in terms for req in term.peers.selector or ())
    return {name for req in requirements if req.key == JOB_NAME for name in req.values}
