"""Lists all that users and stored files can rely on, as lines of the form `subject: fact`.

A release's lines must stay true for good. The exception is `subject: requires X`, which may go,
but may not be new for a subject that was there before.
"""

import inspect
import json

import click
import msgspec

import muster
from tests.compatibility import internals
from tests.compatibility.values import plain

REQUIRES = ": requires "


def facts():
    """Those of the Muster that this Python imports."""
    parts = [_commands(internals.find("root_command"), "muster"), _routes(), _python(), _codes()]
    jobs = internals.find("job_file_schema")()
    parts.append(_keys("job file", jobs, jobs, is_input=True))
    return sorted({line for part in (*parts, stored_facts()) for line in part})


def stored_facts():
    """Those about what the server and the agent store."""
    for name, kind in (internals.all_of("table") | internals.all_of("stored")).items():
        yield from _fields(f"stored {name}", msgspec.inspect.type_info(kind))


def broken(released, present):
    """The promises of `released` that `present` does not keep."""
    released, present = set(released), set(present)
    subjects = {line.partition(": ")[0] for line in released}
    gone = [f"gone: {line}" for line in released - present if REQUIRES not in line]
    demands = [line for line in present - released if REQUIRES in line]
    return sorted(gone + [f"new: {line}" for line in demands if line.split(": ")[0] in subjects])


def _commands(command, path):
    context = click.Context(command)
    yield f"{path}: exists"
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        names = [*parameter.opts, *parameter.secondary_opts]
        if is_argument:
            names = [f"argument {arguments.index(parameter) + 1}"]
        for name in names:
            takes_none = not is_argument and (parameter.is_flag or parameter.count)
            yield f"{path} {name}: takes {0 if takes_none else abs(parameter.nargs)}"
            if parameter.multiple or parameter.nargs < 0:
                yield f"{path} {name}: repeats"
            if parameter.envvar:
                yield f"{path} {name}: reads {parameter.envvar}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"{path} {name}: may be {choice}"
        if parameter.required:
            yield f"{path}{REQUIRES}{names[0]}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _routes():
    document = internals.find("openapi")()
    for path, methods in document["paths"].items():
        # What a part of the path is called is no promise.
        path_shape = "/".join("{}" if part.startswith("{") else part for part in path.split("/"))
        for method, operation in methods.items():
            route = f"{method.upper()} {path_shape}"
            yield f"{route}: exists"
            for one in operation.get("parameters", ()):
                if one["in"] != "path":
                    name = f"{one['in']} {one['name']}"
                    yield from _keys(f"{route} {name}", one["schema"], document, is_input=True)
                    if one.get("required"):
                        yield f"{route}{REQUIRES}{name}"
            body = operation.get("requestBody", {})
            if body.get("required"):
                yield f"{route}{REQUIRES}a body"
            for content in body.get("content", {}).values():
                yield from _keys(f"{route} body", content.get("schema", {}), document, True)
            for status, answer in operation["responses"].items():
                if status.startswith("2") or path == "/v1/whoami":  # Errors are alike everywhere.
                    for content in answer.get("content", {}).values():
                        schema = content.get("schema", {})
                        yield from _keys(f"{route} {status}", schema, document, is_input=False)


def _keys(subject, schema, document, is_input):
    """Follows a JSON schema's references, so that the names of types do not matter."""
    if not isinstance(schema, dict):
        return
    if reference := schema.get("$ref"):
        schema = document
        for part in reference.split("/")[1:]:
            schema = schema[part]
    yield f"{subject}: exists"
    kinds = schema.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if is_input or kind != "null":  # An answer may stop being null.
            yield f"{subject}: may be of type {kind}"
    for choice in schema.get("enum", ()):
        yield f"{subject}: may be {choice}"
    for key in schema.get("required", ()) if is_input else ():
        yield f"{subject}{REQUIRES}{key}"
    below = [(f".{key}", one) for key, one in schema.get("properties", {}).items()]
    below += [("[]", schema.get("items")), (".*", schema.get("additionalProperties"))]
    below += [("", one) for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ())]
    for step, one in below:
        yield from _keys(subject + step, one, document, is_input)


def _python():
    for name in muster.__all__:
        value, subject = getattr(muster, name), f"python muster.{name}"
        yield f"{subject}: exists"
        if not inspect.isclass(value):
            continue
        for base in value.__mro__[1:]:
            if base.__name__ in (*muster.__all__, "Exception"):
                yield f"{subject}: is a {base.__name__}"
        if issubclass(value, msgspec.Struct):
            yield from (f"{subject}.{field}: exists" for field in value.__struct_fields__)
    for name, method in inspect.getmembers(muster.Client, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            yield from _parameters(f"python muster.Client.{name}", method)


def _parameters(subject, method):
    yield f"{subject}: exists"
    for place, one in enumerate(list(inspect.signature(method).parameters.values())[1:], start=1):
        if one.kind is not one.POSITIONAL_ONLY:
            yield f"{subject}: takes {one.name} by name"
        if one.kind is not one.KEYWORD_ONLY:
            yield f"{subject}: takes {one.name} in place {place}"
        if one.default is not one.empty:
            yield f"{subject}: has {one.name}={one.default!r} by default"
        elif one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            yield f"{subject}{REQUIRES}{one.name}"


def _codes():
    for name in ("job states", "states", "reasons"):
        yield from (f"{name}: include {code.value}" for code in internals.find(name))


def _fields(subject, kind):
    """Stored fields with their defaults, which say what a record means when it leaves one out."""
    if isinstance(kind, msgspec.inspect.StructType):
        for place, field in enumerate(kind.fields):
            name = place if kind.array_like else field.encode_name
            yield f"{subject}.{name}: exists"
            if field.required:
                yield f"{subject}{REQUIRES}{name}"
            else:
                factory = field.default_factory
                default = field.default if factory is msgspec.NODEFAULT else factory()
                if not isinstance(default, msgspec.Struct):  # Its own fields have their lines.
                    yield f"{subject}.{name}: is {json.dumps(plain(default))} if left out"
            yield from _fields(f"{subject}.{name}", field.type)
    elif isinstance(kind, msgspec.inspect.LiteralType):
        yield from (f"{subject}: may be {value!r}" for value in kind.values)
    elif isinstance(kind, msgspec.inspect.EnumType) and kind.cls is not internals.find("reasons"):
        yield from (f"{subject}: may be {member.value!r}" for member in kind.cls)
    for one in inner_types(kind):
        yield from _fields(subject, one)


def inner_types(kind):
    """The members of a union, or what a collection holds, as `msgspec.inspect` describes them."""
    single = [getattr(kind, name, None) for name in ("type", "item_type", "value_type")]
    return [*getattr(kind, "types", ()), *getattr(kind, "item_types", ()), *filter(None, single)]
