"""Many jobs' endpoints at once, in the forms that other programs read."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Route, UserName
from muster.model.spec import PortName


class DiscoveryQuery(Struct):
    port: PortName | None = None
    user: UserName | None = None
    label: Annotated[str, Meta(max_length=400)] | None = None  # A selector of the job's labels.
    name: Annotated[str, Meta(max_length=100)] | None = None  # It may have `*` and `?`.


class TargetGroup(Struct):
    targets: list[str]
    labels: dict[str, str]


PROMETHEUS = Route(
    "GET /v1/discovery/prometheus",
    DiscoveryQuery,
    list[TargetGroup],
    "Endpoints, for Prometheus' HTTP discovery",
    READERS,
)
TRAEFIK = Route(
    "GET /v1/discovery/traefik",
    DiscoveryQuery,
    dict[str, Any],
    "Services, for Traefik's HTTP provider",
    READERS,
)
