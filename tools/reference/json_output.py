"""The page of what commands print with `-o json`, from the API's types."""

import re
from typing import NamedTuple

from msgspec import Struct
from msgspec import inspect as types

from muster.model.api import access, events, jobs, nodes, quotas, resources, secrets, why
from muster.model.hardware import Gpu
from muster.model.node import Enforcement
from tools.reference.fields import bare, fields_of, meanings_of, structs_in
from tools.reference.markdown import blocks, code, either, link_to, render, table


class Output(NamedTuple):
    struct: type[Struct]
    in_list: str = ""  # The commands that print a list of these, with commas.
    alone: str = ""  # Those that print one.


OUTPUTS = (
    Output(
        jobs.JobView,
        "jobs, wait, stop, delete, hold, release",
        "run, scale, update, requeue, restart, rerun, trigger",
    ),
    Output(jobs.JobDetails, alone="show"),
    Output(jobs.InstanceView, "ps"),
    Output(jobs.QueueEntry, "queue"),
    Output(jobs.Applied, "apply"),
    Output(jobs.EndpointView, "endpoints"),
    Output(why.Why, "why"),
    Output(nodes.NodeView, "nodes", "cordon, uncordon, drain, forget"),
    Output(nodes.ChangeView, "history"),
    Output(nodes.Roll, "roll-call"),
    Output(events.EventView, "events"),
    Output(resources.VolumeView, "volumes"),
    Output(
        resources.OperationView,
        "operations",
        "volume create, volume grow, volume delete, reserve, unreserve, operate, abandon",
    ),
    Output(quotas.QuotaView, "quota list", "quota set, quota remove"),
    Output(quotas.UsageView, "usage"),
    Output(secrets.SecretView, "secret list", "secret set, secret delete"),
    Output(access.TokenView, "token list", "token revoke"),
    Output(access.NewToken, alone="token create"),
)
# The API types these as plain objects. A field's docstring names them.
_NAMED_IN_DOCSTRINGS: tuple[type[Struct], ...] = (Gpu, Enforcement)
_SCALARS = {
    types.StrType: "string",
    types.IntType: "integer",
    types.FloatType: "number",
    types.BoolType: "boolean",
    types.DateTimeType: "time",
    types.NoneType: "null",
    types.AnyType: "any value",
}


def page() -> str:
    return render("json_output.md", commands=_commands, types=_types)


def _commands() -> str:
    rows = [
        (", ".join(map(code, names.split(", "))), f"{how_many} {_link(output.struct)}")
        for output in OUTPUTS
        for names, how_many in ((output.in_list, "A list of"), (output.alone, "One"))
        if names
    ]
    return table(["Command", "Prints"], rows)


def _types() -> str:
    """Describes each printed type, followed by the types that only occur inside others."""
    printed = [output.struct for output in OUTPUTS]
    ordered = []
    for struct in printed:
        ordered += [struct, *(inner for inner in structs_in(struct) if inner not in printed)]
    return blocks(*map(_section, dict.fromkeys([*ordered, *_NAMED_IN_DOCSTRINGS])))


def _section(struct: type[Struct]) -> str:
    (base,) = struct.__bases__
    inherited = [field.name for field in fields_of(base)]
    meanings = meanings_of(struct)
    rows = [
        (code(field.encode_name), _in_words(field.type), _linked(meanings.get(field.name, "")))
        for field in fields_of(struct)
        if field.name not in inherited
    ]
    return blocks(
        f"### {struct.__name__}",
        struct.__doc__ or "",
        f"It has every field of {_link(base)}, and these:" if inherited else "",
        table(["Field", "Type", "Meaning"], rows),
    )


def _in_words(kind: types.Type) -> str:
    match bare(kind):
        case types.StructType(cls=struct):
            return _link(struct)
        case types.UnionType(types=members):
            words = [_in_words(member) for member in members]
            return either([word for word in words if word != "integer" or "number" not in words])
        case types.LiteralType(values=values):
            return either([code(value) for value in values])
        case types.CollectionType(item_type=item):
            return f"list of {_in_words(item)}"
        case types.DictType(value_type=types.AnyType()):
            return "object"
        case types.DictType(value_type=value):
            return f"map to {_in_words(value)}"
        case scalar:
            return _SCALARS[type(scalar)]


def _link(struct: type) -> str:
    return link_to(struct.__name__, struct.__name__)


def _linked(meaning: str) -> str:
    links = {code(struct.__name__): _link(struct) for struct in _NAMED_IN_DOCSTRINGS}
    return re.sub(r"`\w+`", lambda name: links.get(name[0], name[0]), meaning)
