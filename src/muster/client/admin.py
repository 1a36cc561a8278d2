"""The client with every other route, for the commands. None of this is public."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from muster.client.calls import Calls, job_route, node_route, query_of, quoted
from muster.client.client import Client
from muster.client.http import Request
from muster.errors import Unavailable
from muster.home import Endpoint
from muster.model.api.jobs import Applied, InstanceView, JobView
from muster.model.api.nodes import NodeView

if TYPE_CHECKING:  # Few commands need these, and each type costs the others time.
    from muster.model.api.access import Identity, NewToken, Pass, TokenView
    from muster.model.api.events import Events, EventView
    from muster.model.api.jobs import Endpoints
    from muster.model.api.nodes import ChangeView, Roll
    from muster.model.api.quotas import QuotaView, UsageView
    from muster.model.api.resources import OperationView, VolumeView

_WATCH_MS = 20_000


class AdminClient(Client):
    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.calls = self._calls = Calls(find_servers)

    follow = Client._follow

    def apply(self, jobs: list[object], path: str | None, *, dry_run: bool) -> list[Applied]:
        body = {"jobs": jobs, "path": path, "dry_run": dry_run}
        return self.calls.call("POST", "/v1/apply", list[Applied], body)

    def rerun(self, job: str, *, failed: bool = False) -> JobView:
        return self.calls.call("POST", job_route(job, "/rerun"), JobView, {"failed": failed})

    def release(self, job: str, *, force: bool) -> JobView:
        return self.calls.call("POST", job_route(job, "/release"), JobView, {"force": force})

    def backup(self) -> Iterator[bytes]:
        return self.calls.servers.open(Request("GET", "/v1/backup")).chunks()

    def delete(self, job: str) -> JobView:
        return self.calls.call("DELETE", job_route(job), JobView)

    def jobs(self, *, superseded: bool = False) -> Iterator[list[JobView]]:
        return self.calls.pages("/v1/jobs", JobView, all=superseded)

    def instance_pages(
        self, job: str | None, *, fold: bool, node: str | None = None
    ) -> Iterator[list[InstanceView]]:
        return self.calls.pages("/v1/instances", InstanceView, job=job, node=node, fold=fold)

    def attempts(self, job: str | None) -> Iterator[list[InstanceView]]:
        return self.calls.pages("/v1/attempts", InstanceView, job=job)

    def nodes(self) -> Iterator[list[NodeView]]:
        return self.calls.pages("/v1/nodes", NodeView)

    def history(self, node: str) -> "Iterator[list[ChangeView]]":
        from muster.model.api.nodes import ChangeView

        return self.calls.pages(node_route(node, "/history"), ChangeView)

    def node(self, node: str) -> NodeView:
        return self.calls.call("GET", node_route(node), NodeView)

    def maintain(self, node: str, deed: str, **body: object) -> NodeView:
        """`deed` is cordon, uncordon or drain."""
        return self.calls.call("POST", node_route(node, f"/{deed}"), NodeView, body)

    def forget(self, node: str, *, force: bool) -> NodeView:
        return self.calls.call("DELETE", node_route(node), NodeView, {"force": force})

    def roll_call(self, nodes: tuple[str, ...], *, stop_orphans: bool) -> "list[Roll]":
        from muster.model.api.nodes import Roll

        body = {"nodes": nodes, "stop_orphans": stop_orphans}
        return self.calls.call("POST", "/v1/roll-call", list[Roll], body)

    def endpoints(self, job: str, after: str, timeout_s: float) -> "Endpoints":
        from muster.model.api.jobs import Endpoints

        query = query_of(after=after, timeout_ms=round(timeout_s * 1000))
        return self.calls.call("GET", job_route(job, "/endpoints") + query, Endpoints)

    def events(self, **query: object) -> "Events":
        from muster.model.api.events import Events

        return self.calls.call("GET", "/v1/events" + query_of(**query), Events)

    def follow_events(self, after: int, **query: object) -> "Iterator[list[EventView]]":
        while True:
            try:
                page = self.events(after=after, timeout_ms=_WATCH_MS, **query)
            except Unavailable as error:
                self.calls.sit_out(error)
            else:
                after = page.last
                yield page.items

    def volumes(self) -> "Iterator[list[VolumeView]]":
        from muster.model.api.resources import VolumeView

        return self.calls.pages("/v1/volumes", VolumeView)

    def operations(self) -> "Iterator[list[OperationView]]":
        from muster.model.api.resources import OperationView

        return self.calls.pages("/v1/operations", OperationView)

    def operation(self, operation_id: str, timeout_s: float) -> "OperationView":
        from muster.model.api.resources import OperationView

        query = query_of(timeout_ms=round(timeout_s * 1000))
        return self.calls.call(
            "GET", f"/v1/operations/{quoted(operation_id or ' ')}{query}", OperationView
        )

    def operate(self, method: str, route: list[str], body: dict[str, object]) -> "OperationView":
        from muster.model.api.resources import OperationView

        target = "/v1/" + "/".join(quoted(part or " ") for part in route)
        return self.calls.call(method, target, OperationView, body)

    def create_token(
        self, role: str, user: str | None, name: str | None, expires: str | None
    ) -> "NewToken":
        from muster.model.api.access import NewToken

        body = {"role": role, "user": user, "name": name, "expires": expires}
        return self.calls.call("POST", "/v1/tokens", NewToken, body)

    def tokens(self) -> "list[TokenView]":
        from muster.model.api.access import TokenView

        return self.calls.call("GET", "/v1/tokens", list[TokenView])

    def revoke_token(self, reference: str) -> "TokenView":
        from muster.model.api.access import TokenView

        return self.calls.call("DELETE", f"/v1/tokens/{quoted(reference or ' ')}", TokenView)

    def quotas(self) -> "list[QuotaView]":
        from muster.model.api.quotas import QuotaView

        return self.calls.call("GET", "/v1/quotas", list[QuotaView])

    def set_quota(self, user: str, **limits: object) -> "QuotaView":
        from muster.model.api.quotas import QuotaView

        return self.calls.call("PUT", f"/v1/quotas/{quoted(user)}", QuotaView, limits)

    def remove_quota(self, user: str) -> "QuotaView":
        from muster.model.api.quotas import QuotaView

        return self.calls.call("DELETE", f"/v1/quotas/{quoted(user)}", QuotaView)

    def usage(self, **query: object) -> "list[UsageView]":
        from muster.model.api.quotas import UsageView

        return self.calls.call("GET", "/v1/usage" + query_of(**query), list[UsageView])

    def ticket(self) -> "Pass":
        from muster.model.api.access import Pass

        return self.calls.call("POST", "/v1/tickets", Pass)

    def whoami(self) -> "Identity":
        from muster.model.api.access import Identity

        return self.calls.call("GET", "/v1/whoami", Identity)
