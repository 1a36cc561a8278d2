"""The client with every other route, for the commands. None of this is public."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from muster.client.calls import Calls, job_route, node_route, query_of, quoted
from muster.client.client import Client
from muster.client.http import Request
from muster.errors import Unavailable
from muster.home import Endpoint
from muster.model import api

if TYPE_CHECKING:  # Few commands need these, and each type costs the others time.
    from muster.model.explanations import ChangeView
    from muster.model.operating import (
        Endpoints,
        Events,
        EventView,
        Identity,
        NewToken,
        OperationView,
        Pass,
        QuotaView,
        Roll,
        TokenView,
        UsageView,
        VolumeView,
    )

_WATCH_MS = 20_000


class FullClient(Client):
    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.calls = self._calls = Calls(find_servers)

    follow = Client._follow

    def apply(self, jobs: list[object], path: str | None, *, dry_run: bool) -> list[api.Applied]:
        body = {"jobs": jobs, "path": path, "dry_run": dry_run}
        return self.calls.call("POST", "/v1/apply", list[api.Applied], body)

    def rerun(self, job: str, *, failed: bool = False) -> api.JobView:
        return self.calls.call("POST", job_route(job, "/rerun"), api.JobView, {"failed": failed})

    def release(self, job: str, *, force: bool) -> api.JobView:
        return self.calls.call("POST", job_route(job, "/release"), api.JobView, {"force": force})

    def backup(self) -> Iterator[bytes]:
        return self.calls.servers.open(Request("GET", "/v1/backup")).chunks()

    def delete(self, job: str) -> api.JobView:
        return self.calls.call("DELETE", job_route(job), api.JobView)

    def jobs(self, *, superseded: bool = False) -> Iterator[list[api.JobView]]:
        return self.calls.pages("/v1/jobs", api.JobView, all=superseded)

    def instance_pages(
        self, job: str | None, *, fold: bool, node: str | None = None
    ) -> Iterator[list[api.InstanceView]]:
        return self.calls.pages("/v1/instances", api.InstanceView, job=job, node=node, fold=fold)

    def attempts(self, job: str | None) -> Iterator[list[api.InstanceView]]:
        return self.calls.pages("/v1/attempts", api.InstanceView, job=job)

    def nodes(self) -> Iterator[list[api.NodeView]]:
        return self.calls.pages("/v1/nodes", api.NodeView)

    def history(self, node: str) -> "Iterator[list[ChangeView]]":
        from muster.model.explanations import ChangeView

        return self.calls.pages(node_route(node, "/history"), ChangeView)

    def node(self, node: str) -> api.NodeView:
        return self.calls.call("GET", node_route(node), api.NodeView)

    def maintain(self, node: str, deed: str, **body: object) -> api.NodeView:
        """`deed` is cordon, uncordon or drain."""
        return self.calls.call("POST", node_route(node, f"/{deed}"), api.NodeView, body)

    def forget(self, node: str, *, force: bool) -> api.NodeView:
        return self.calls.call("DELETE", node_route(node), api.NodeView, {"force": force})

    def roll_call(self, nodes: tuple[str, ...], *, stop_orphans: bool) -> "list[Roll]":
        from muster.model.operating import Roll

        body = {"nodes": nodes, "stop_orphans": stop_orphans}
        return self.calls.call("POST", "/v1/roll-call", list[Roll], body)

    def endpoints(self, job: str, after: str, timeout_s: float) -> "Endpoints":
        from muster.model.operating import Endpoints

        query = query_of(after=after, timeout_ms=round(timeout_s * 1000))
        return self.calls.call("GET", job_route(job, "/endpoints") + query, Endpoints)

    def events(self, **query: object) -> "Events":
        from muster.model.operating import Events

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
        from muster.model.operating import VolumeView

        return self.calls.pages("/v1/volumes", VolumeView)

    def operations(self) -> "Iterator[list[OperationView]]":
        from muster.model.operating import OperationView

        return self.calls.pages("/v1/operations", OperationView)

    def operation(self, operation_id: str, timeout_s: float) -> "OperationView":
        from muster.model.operating import OperationView

        query = query_of(timeout_ms=round(timeout_s * 1000))
        return self.calls.call(
            "GET", f"/v1/operations/{quoted(operation_id or ' ')}{query}", OperationView
        )

    def operate(self, method: str, route: list[str], body: dict[str, object]) -> "OperationView":
        from muster.model.operating import OperationView

        target = "/v1/" + "/".join(quoted(part or " ") for part in route)
        return self.calls.call(method, target, OperationView, body)

    def create_token(
        self, role: str, user: str | None, name: str | None, expires: str | None
    ) -> "NewToken":
        from muster.model.operating import NewToken

        body = {"role": role, "user": user, "name": name, "expires": expires}
        return self.calls.call("POST", "/v1/tokens", NewToken, body)

    def tokens(self) -> "list[TokenView]":
        from muster.model.operating import TokenView

        return self.calls.call("GET", "/v1/tokens", list[TokenView])

    def revoke_token(self, reference: str) -> "TokenView":
        from muster.model.operating import TokenView

        return self.calls.call("DELETE", f"/v1/tokens/{quoted(reference or ' ')}", TokenView)

    def quotas(self) -> "list[QuotaView]":
        from muster.model.operating import QuotaView

        return self.calls.call("GET", "/v1/quotas", list[QuotaView])

    def set_quota(self, user: str, **limits: object) -> "QuotaView":
        from muster.model.operating import QuotaView

        return self.calls.call("PUT", f"/v1/quotas/{quoted(user)}", QuotaView, limits)

    def remove_quota(self, user: str) -> "QuotaView":
        from muster.model.operating import QuotaView

        return self.calls.call("DELETE", f"/v1/quotas/{quoted(user)}", QuotaView)

    def usage(self, **query: object) -> "list[UsageView]":
        from muster.model.operating import UsageView

        return self.calls.call("GET", "/v1/usage" + query_of(**query), list[UsageView])

    def ticket(self) -> "Pass":
        from muster.model.operating import Pass

        return self.calls.call("POST", "/v1/tickets", Pass)

    def whoami(self) -> "Identity":
        from muster.model.operating import Identity

        return self.calls.call("GET", "/v1/whoami", Identity)
