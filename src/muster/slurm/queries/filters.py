"""The filters that `squeue`, `sacct` and `scancel` have in common."""

from collections.abc import Callable, Iterable

from muster.client.admin import AdminClient
from muster.model.api.access import WHOAMI
from muster.model.api.summaries import SummariesQuery
from muster.slurm.flags import Given
from muster.slurm.hostlists import expand
from muster.slurm.queries.options import items_of
from muster.slurm.queries.rows import Row
from muster.slurm.queries.users import name_of

DEFAULT_QOS = "normal"
# By flag: what a row has, of which one must be among the flag's values.
_VALUES: dict[str, Callable[[Row], Iterable[str]]] = {
    "user": lambda row: [row.job.summary.owner],
    "name": lambda row: [row.job.name.lower()],
    "account": lambda row: [row.job.submission.account.lower()],
    "qos": lambda row: [(row.job.submission.qos or DEFAULT_QOS).lower()],
    "wckey": lambda row: [row.job.submission.wckey.lower()],
    "partition": lambda row: row.partition.split(","),
    "nodelist": lambda row: row.nodes,
}


class Filters:
    def __init__(self, client: AdminClient, given: Given, *, exact_name: bool = False) -> None:
        """`exact_name` takes the name whole and minds its case, as is due before cancelling."""
        self._name = given.get("name") if exact_name else None
        self._wanted = {
            flag: _parse(flag, text)
            for flag, text in given.items()
            if flag in _VALUES and not (exact_name and flag == "name")
        }
        if "me" in given:
            self._wanted["user"] = {client.call(WHOAMI).user}

    def __bool__(self) -> bool:
        return bool(self._wanted) or self._name is not None

    def query(self, *, finished_since: float | None = None) -> SummariesQuery:
        """For the jobs that could pass. With a time, it is also for what has ended since."""
        users = self._wanted.get("user", set())
        query = SummariesQuery(user=min(users) if len(users) == 1 else None)
        if finished_since is not None:
            query.finished_since, query.ended = max(int(finished_since), 0), True
        return query

    def apply(self, rows: list[Row]) -> list[Row]:
        for flag, wanted in self._wanted.items():
            rows = [row for row in rows if not wanted.isdisjoint(_VALUES[flag](row))]
        return [row for row in rows if self._name in (None, row.job.name)]


def _parse(flag: str, text: str) -> set[str]:
    if flag == "nodelist":
        return set(expand(text))
    if flag == "user":
        return set(map(name_of, items_of(text)))
    return set(items_of(text if flag == "partition" else text.lower()))
