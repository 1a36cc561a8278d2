"""Writes the OpenAPI document and the job file's JSON Schema, from the declared routes and types.

python -m tools.schemas DIRECTORY
"""

import json
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any
from unittest import mock

import msgspec

import muster
from muster.model import api
from muster.model.api.base import JSON, KEY_HEADER, ErrorBody, Route
from muster.model.api.cluster import HEALTH
from muster.model.api.logs import LogEvent
from muster.model.codec import to_document
from muster.model.quantities import Cards, Cpu, Duration, Moment, Size
from muster.model.spec import JobSpec
from tools.reference.fields import meanings_of, structs_in

_SCALAR = ["string", "number", "boolean"]  # In a file, what looks like a number is text too.
_QUANTITIES: dict[type, dict[str, object]] = {
    Cpu: {
        "type": ["number", "string"],
        "description": "Hardware threads",
        "examples": [0.5, "500m"],
    },
    Cards: {"type": ["number", "string"], "description": "GPUs", "examples": [2, 0.25]},
    Size: {"type": "string", "description": "A size with a unit", "examples": ["512Mi"]},
    Duration: {"type": "string", "description": "A duration", "examples": ["90s", "1h30m"]},
    Moment: {"type": "string", "description": "A time", "examples": ["2030-01-31T18:00Z"]},
}


def declared_routes() -> list[Route[Any, Any]]:
    """Finds every route that a module of `muster.model.api` declares."""
    subjects = pkgutil.iter_modules(api.__path__, f"{api.__name__}.")
    values = [value for subject in subjects for value in vars(import_module(subject.name)).values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Route)))


def job_file_schema() -> dict[str, Any]:
    (job,), definitions = _schemas([JobSpec], "#/$defs/{name}")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Muster job file",
        "anyOf": [job, {"type": "array", "items": job}],
        "$defs": definitions,
    }


def openapi() -> dict[str, Any]:
    routes = [route for route in declared_routes() if not route.internal]
    kinds: list[Any] = [ErrorBody, JobSpec, LogEvent]
    kinds += [
        k for route in routes for k in (route.takes, route.gives) if k not in (NoneType, bytes)
    ]
    schemas, components = _schemas(kinds, "#/components/schemas/{name}")
    schema_of = dict(zip(kinds, schemas, strict=True))
    components["SubmitBody"]["properties"]["job"] = schema_of[JobSpec]
    components["ApplyBody"]["properties"]["jobs"]["items"] = schema_of[JobSpec]
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _describe(route, schema_of, components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Muster", "version": muster.__version__},
        "paths": paths,
        "components": {
            "schemas": {
                name: schema for name, schema in components.items() if not name.endswith("Query")
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(
    route: Route[Any, Any], schema_of: dict[Any, Any], components: dict[str, Any]
) -> dict[str, Any]:
    takes, roles = route.takes, route.roles
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    content = {route.media_type: {} if route.gives is bytes else {"schema": schema_of[route.gives]}}
    refusal = {"content": {JSON: {"schema": schema_of[ErrorBody]}}}
    described: dict[str, Any] = {
        "operationId": "_".join([route.method.lower(), *re.findall(r"[a-z]{3,}", route.path)]),
        "summary": route.summary,
        "security": [{"token": []}] if roles else [],
        "description": f"For the roles {', '.join(roles)}." if roles else "It needs no token.",
        "parameters": parameters,
        "responses": {
            str(route.status): {"description": "Done", "content": content},
            "307": refusal | {"description": "This is a standby"},
            "4XX": refusal | {"description": "Refused"},
            "503": {"description": "Try again"}
            | ({"content": content} if route is HEALTH else refusal),
        },
    }
    if takes is bytes:
        described["requestBody"] = {"content": {"application/octet-stream": {}}}
    elif takes is not NoneType and route.method == "GET":
        for name, schema in components[takes.__name__]["properties"].items():
            given = next(
                form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"
            )
            parameters.append({"name": name, "in": "query", "schema": given})
    elif takes is not NoneType:
        body = {JSON: {"schema": schema_of[takes]}}
        described["requestBody"] = {
            "content": body,
            "required": bool(components[takes.__name__]["required"]),
        }
    if route.method != "GET":
        parameters.append({"name": KEY_HEADER, "in": "header", "schema": {"type": "string"}})
    return described


def _schemas(kinds: list[Any], reference: str) -> tuple[list[Any], dict[str, Any]]:
    # msgspec takes no hook for writing a default, and some of ours are quantities.
    with mock.patch("msgspec._json_schema.to_builtins", lambda value, **_: to_document(value)):
        made = msgspec.json.schema_components(
            kinds, ref_template=reference, schema_hook=lambda kind: dict(_QUANTITIES[kind])
        )
    _describe_job_keys(made[1])
    # JSON Schema's patterns are JavaScript's, in which `$` is what `\\Z` is in Python's.
    text = json.dumps(made).replace("\\\\Z", "$")
    # Two types are called Health, so each is named by its module. This is the released name.
    text = text.replace("muster.model.api.cluster.Health", "muster.model.operating.Health")
    text = re.sub(r'(?<=["/])Preferences"', 'Wishes"', text)  # Likewise.
    schemas, components = json.loads(text)
    for name, component in components.items():
        component.pop("description", None)  # A docstring, which is for those who change the code.
        component["title"] = name
    job = components["JobSpec"]
    job |= {"if": {"required": ["script"]}, "else": {"required": ["command"]}}
    job["patternProperties"] = {"^x-": {}}
    for key in ("env", "labels"):
        job["properties"][key]["additionalProperties"]["type"] = [*_SCALAR, "null"]
    job["properties"]["command"] = {
        "anyOf": [{"type": _SCALAR}, {"type": "array", "items": {"type": _SCALAR}}],
        "description": job["properties"]["command"]["description"],
    }
    return schemas, components


def _describe_job_keys(components: dict[str, Any]) -> None:
    """Gives each key of a job file the meaning that the manual has, for editors to show."""
    for section in structs_in(JobSpec):
        name = section.__name__  # msgspec adds the module to a name that two types share.
        keys = (components.get(name) or components[f"{section.__module__}.{name}"])["properties"]
        for key, meaning in meanings_of(section).items():
            keys[key]["description"] = meaning


def documents() -> dict[str, str]:
    made = {"openapi.json": openapi(), "job.schema.json": job_file_schema()}
    return {name: json.dumps(document, indent=1) + "\n" for name, document in made.items()}


if __name__ == "__main__":
    for file_name, text in documents().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
