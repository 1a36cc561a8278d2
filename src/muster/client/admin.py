"""The client of the commands, which can call every route. None of this is public."""

from collections.abc import Callable, Iterator

from muster.client.calls import Calls
from muster.client.client import Client
from muster.home import Endpoint
from muster.model.api import jobs as api
from muster.model.api.base import PageQuery
from muster.model.api.nodes import NODES, NodeView


class AdminClient(Client):
    """Adds `call` and `pages`, which take any route, and the lists that several commands read."""

    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.calls = self._calls = Calls(find_servers)
        self.call, self.pages = self.calls.call, self.calls.pages

    follow = Client._follow

    def job_pages(self, *, superseded: bool = False) -> Iterator[list[api.JobView]]:
        return self.pages(api.JOBS, api.JobsQuery(all=superseded))

    def instance_pages(
        self, job: str | None, *, fold: bool, node: str | None = None
    ) -> Iterator[list[api.InstanceView]]:
        return self.pages(api.INSTANCES, api.InstancesQuery(job=job, node=node, fold=fold))

    def attempts(self, job: str | None) -> Iterator[list[api.InstanceView]]:
        return self.pages(api.ATTEMPTS, api.AttemptsQuery(job=job))

    def nodes(self) -> Iterator[list[NodeView]]:
        return self.pages(NODES, PageQuery())
