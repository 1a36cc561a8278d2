"""The OpenAPI document and the job file's JSON Schema, made from the types that the server uses.

python -m tools.schemas DIRECTORY
"""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import msgspec
from aiohttp import web

import muster
from muster.model.api.access import Identity, NewToken, Pass, TokenView
from muster.model.api.base import KEY_HEADER, ErrorBody, Page
from muster.model.api.cluster import Health, Overview, Queued
from muster.model.api.events import Events
from muster.model.api.jobs import Applied, Endpoints, InstanceView, JobView
from muster.model.api.logs import LogEvent
from muster.model.api.nodes import ChangeView, NodeView, NumaView, Roll
from muster.model.api.quotas import QuotaView, UsageView
from muster.model.api.resources import OperationView, VolumeView
from muster.model.api.uploads import UploadView
from muster.model.api.why import Why
from muster.model.codec import to_document
from muster.model.quantities import Cards, Cpu, Duration, Size
from muster.model.spec import JobSpec
from muster.server.api import (
    access,
    backup,
    cluster,
    dashboard,
    jobs,
    nodes,
    quotas,
    resources,
    uploads,
)
from muster.server.api.logs import LogQuery
from muster.server.http import Handler, PageQuery, roles_for
from muster.server.main import ROUTES

_SCALAR = ["string", "number", "boolean"]  # In a file, what looks like a number is text too.
_QUANTITIES: dict[type, dict[str, object]] = {
    Cpu: {
        "type": ["number", "string"],
        "description": "Hardware threads",
        "examples": [0.5, "500m"],
    },
    Cards: {"type": ["number", "string"], "description": "Cards", "examples": [2, 0.25]},
    Size: {"type": "string", "description": "A size with a unit", "examples": ["512Mi"]},
    Duration: {"type": "string", "description": "A duration", "examples": ["90s", "1h30m"]},
}


class Route(NamedTuple):
    summary: str
    answer: Any  # A type, or the media type of what is not one JSON value.
    takes: Any = None  # The query of a GET, and otherwise the body.
    status: int = 200


def _operation(summary: str, body: Any) -> Route:
    return Route(summary, OperationView, body, 202)


_Jobs, _Instances = Page[JobView], Page[InstanceView]
DESCRIBED: dict[Handler, Route] = {
    jobs.health: Route("Whether it answers, and leads", Health),
    jobs.submit: Route("Submit a job", JobView, jobs.SubmitBody, 201),
    jobs.apply_jobs: Route("Create or update jobs", list[Applied], jobs.ApplyBody),
    jobs.scale: Route("Scale a service", JobView, jobs.ScaleBody),
    jobs.stop: Route("Begin to stop a job", JobView),
    jobs.rerun: Route("Submit a finished job again", JobView, jobs.RerunBody),
    jobs.release: Route("Release a held job", JobView, jobs.ReleaseBody),
    jobs.delete: Route("Stop a job and remove it", JobView),
    jobs.jobs: Route("List jobs", _Jobs, jobs.JobsQuery),
    jobs.job: Route("One job", JobView),
    jobs.wait: Route("Wait for a job", JobView, jobs.WaitQuery),
    jobs.logs: Route("A job's output", "application/x-ndjson", LogQuery),
    jobs.explain: Route("Explain a job", list[Why], jobs.WhyQuery),
    jobs.endpoints: Route("Where a service is", Endpoints, jobs.EndpointsQuery),
    jobs.instances: Route("List instances", _Instances, jobs.InstancesQuery),
    jobs.attempts: Route("List attempts", _Instances, jobs.AttemptsQuery),
    nodes.nodes: Route("List nodes", Page[NodeView], PageQuery),
    nodes.node: Route("One node", NodeView),
    nodes.history: Route("A node's history", Page[ChangeView], PageQuery),
    nodes.cordon: Route("Close a node", NodeView, nodes.CordonBody),
    nodes.uncordon: Route("Open a node", NodeView),
    nodes.drain: Route("Begin to empty a node", NodeView, nodes.DrainBody),
    nodes.forget: Route("Forget a node", NodeView, nodes.ForgetBody),
    nodes.call_roll: Route("Call the roll", list[Roll], nodes.RollCallBody),
    nodes.list_events: Route("List events", Events, nodes.EventsQuery),
    resources.volumes: Route("List volumes", Page[VolumeView], PageQuery),
    resources.create: _operation("Make a volume", resources.CreateBody),
    resources.grow: _operation("Grow a volume", resources.GrowBody),
    resources.delete: _operation("Delete a volume", resources.DeleteBody),
    resources.reserve: _operation("Keep resources for a user", resources.ReserveBody),
    resources.unreserve: _operation("Give them back", resources.UnreserveBody),
    resources.operate: _operation("Ask a plug-in", resources.OperateBody),
    resources.list_operations: Route("List operations", Page[OperationView], PageQuery),
    resources.operation: Route("One operation", OperationView, resources.OperationQuery),
    resources.abandon: Route("Abandon an operation", OperationView),
    access.create: Route("Make a token", NewToken, access.TokenBody, 201),
    access.tokens: Route("List tokens", list[TokenView]),
    access.revoke: Route("Revoke a token", TokenView),
    access.whoami: Route("This token's user and role", Identity),
    quotas.list_quotas: Route("List quotas and shares", list[QuotaView]),
    quotas.put_quota: Route("Set a quota", QuotaView, quotas.QuotaBody),
    quotas.delete_quota: Route("Remove a quota", QuotaView),
    quotas.report_usage: Route("Report usage", list[UsageView], quotas.UsageQuery),
    uploads.offer: Route("Begin an upload", UploadView, uploads.OfferBody),
    uploads.add_piece: Route("Add to an upload", UploadView, bytes),
    backup.take_backup: Route("Take a backup", "application/gzip"),
    dashboard.ticket: Route("Make a ticket to the dashboard", Pass, None, 201),
    dashboard.session: Route("Trade a ticket for a session", Pass, None, 201),
    dashboard.sign_out: Route("End this session", Identity),
    cluster.whole_cluster: Route("The cluster at a glance", Overview),
    cluster.queue: Route("The queue", list[Queued], cluster.QueueQuery),
    cluster.topology: Route("A node's NUMA nodes and cores", list[NumaView]),
    cluster.metrics: Route("Prometheus metrics", "text/plain"),
}


def job_file_schema() -> dict[str, Any]:
    (job,), definitions = _schemas([JobSpec], "#/$defs/{name}")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Muster job file",
        "anyOf": [job, {"type": "array", "items": job}],
        "$defs": definitions,
    }


def openapi() -> dict[str, Any]:
    """Every route but the agents' own and the dashboard's files."""
    kinds = [ErrorBody, JobSpec, LogEvent]
    kinds += [kind for route in DESCRIBED.values() for kind in route[1:3] if _is_json(kind)]
    schemas, components = _schemas(kinds, "#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    components["SubmitBody"]["properties"]["job"] = schema_of[JobSpec]
    components["ApplyBody"]["properties"]["jobs"]["items"] = schema_of[JobSpec]
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        assert isinstance(route, web.RouteDef)
        if not (route.path.startswith("/v1/agent/") or route.handler is dashboard.file):
            paths.setdefault(route.path, {})[route.method.lower()] = _describe(
                route, schema_of, components
            )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Muster", "version": muster.__version__},
        "paths": paths,
        "components": {
            "schemas": {
                name: one for name, one in components.items() if not name.endswith("Query")
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(
    route: web.RouteDef, schema_of: dict[Any, Any], components: dict[str, Any]
) -> dict[str, Any]:
    handler: Any = route.handler
    summary, answer, takes, status = DESCRIBED[handler]
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    content = (
        {"application/json": {"schema": schema_of[answer]}} if _is_json(answer) else {answer: {}}
    )
    refusal = {"content": {"application/json": {"schema": schema_of[ErrorBody]}}}
    roles = roles_for(handler)
    described = {
        "operationId": "_".join([route.method.lower(), *re.findall(r"[a-z]{3,}", route.path)]),
        "summary": summary,
        "security": [{"token": []}] if roles else [],
        "description": f"For the roles {', '.join(roles)}." if roles else "It needs no token.",
        "parameters": parameters,
        "responses": {
            str(status): {"description": "Done", "content": content},
            "307": refusal | {"description": "This is a standby"},
            "4XX": refusal | {"description": "Refused"},
            "503": {"description": "Try again"}
            | ({"content": content} if handler is jobs.health else refusal),
        },
    }
    if takes is bytes:
        described["requestBody"] = {"content": {"application/octet-stream": {}}}
    elif takes and route.method == "GET":
        for name, schema in components[takes.__name__]["properties"].items():
            given = next(one for one in schema.get("anyOf", [schema]) if one.get("type") != "null")
            parameters.append({"name": name, "in": "query", "schema": given})
    elif takes:
        body = {"application/json": {"schema": schema_of[takes]}}
        described["requestBody"] = {
            "content": body,
            "required": bool(components[takes.__name__]["required"]),
        }
    if route.method != "GET":
        parameters.append({"name": KEY_HEADER, "in": "header", "schema": {"type": "string"}})
    return described


def _is_json(kind: Any) -> bool:
    return kind not in (None, bytes) and not isinstance(kind, str)


def _schemas(kinds: list[Any], reference: str) -> tuple[list[Any], dict[str, Any]]:
    # msgspec takes no hook for writing a default, and some of ours are quantities.
    with mock.patch("msgspec._json_schema.to_builtins", lambda value, **_: to_document(value)):
        made = msgspec.json.schema_components(
            kinds, ref_template=reference, schema_hook=lambda kind: dict(_QUANTITIES[kind])
        )
    # JSON Schema's patterns are JavaScript's, in which `$` is what `\\Z` is in Python's.
    text = json.dumps(made).replace("\\\\Z", "$")
    # Two types are called Health, so each is named by its module. This is the released name.
    text = text.replace("muster.model.api.cluster.Health", "muster.model.operating.Health")
    schemas, components = json.loads(text)
    for name, component in components.items():
        component.pop("description", None)  # A docstring, which is for those who change the code.
        component["title"] = name
    job = components["JobSpec"]
    job["patternProperties"] = {"^x-": {}}
    for key in ("env", "labels"):
        job["properties"][key]["additionalProperties"]["type"] = [*_SCALAR, "null"]
    job["properties"]["command"] = {
        "anyOf": [{"type": _SCALAR}, {"type": "array", "items": {"type": _SCALAR}}]
    }
    return schemas, components


def documents() -> dict[str, str]:
    made = {"openapi.json": openapi(), "job.schema.json": job_file_schema()}
    return {name: json.dumps(document, indent=1) + "\n" for name, document in made.items()}


if __name__ == "__main__":
    for file_name, text in documents().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
