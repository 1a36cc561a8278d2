"""The page of job keys, from `JobSpec` and its sections."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import NODEFAULT, Struct
from msgspec import inspect as types

from muster.model.quantities import Cards, Cpu, Duration, Moment, Quantity, Size
from muster.model.spec import JobSpec
from tools.reference.fields import bare, fields_of, meanings_of
from tools.reference.markdown import code, either, link_to, render, table

_VALUES = "Durations sizes and times"  # The heading that says how these are written.
_QUANTITIES = {
    Cpu: "number",
    Cards: "number",
    Size: link_to(_VALUES, "size"),
    Duration: link_to(_VALUES, "duration"),
    Moment: link_to(_VALUES, "time"),
}


class Key(NamedTuple):
    path: str  # Such as "resources.cpu".
    type: str
    default: str
    meaning: str


def page() -> str:
    return render("job_keys.md", keys=_table)


def every_key(section: type[Struct] = JobSpec, prefix: str = "") -> Iterator[Key]:
    """Yields the keys of a job file. The keys of a section follow the section's own."""
    meanings = meanings_of(section)
    for field in fields_of(section):
        meaning, _, stated_default = meanings.get(field.name, "").partition(" Default: ")
        default = stated_default.removesuffix(".") or _default(field)
        yield Key(prefix + field.name, either(_forms(field.type)), default, meaning)
        match _alternatives(field.type):
            case [types.StructType(cls=inner)]:
                yield from every_key(inner, f"{prefix}{field.name}.")


def _table(*names: str) -> str:
    """Lists these top-level keys, each with the keys inside it."""
    keys = list(every_key())
    chosen = [key for name in names for key in keys if key.path.partition(".")[0] == name]
    rows = [(code(key.path), key.type, key.default, key.meaning) for key in chosen]
    return table(["Key", "Type", "Default", "Meaning"], rows)


def _default(field: types.Field) -> str:
    value = field.default
    if field.required:
        return "required"
    if value in (NODEFAULT, None, ()) or isinstance(value, Struct):
        return ""
    if isinstance(value, bool):
        return code(str(value).lower())
    return code(value) if isinstance(value, str | Quantity) else str(value)


def _alternatives(kind: types.Type) -> list[types.Type]:
    members = kind.types if isinstance(kind, types.UnionType) else (kind,)
    return [bare(member) for member in members if not isinstance(member, types.NoneType)]


def _forms(kind: types.Type) -> list[str]:
    """Names each form that a value may have."""
    forms: list[str] = []
    for alternative in _alternatives(kind):
        match alternative:
            case types.LiteralType(values=values):
                forms += map(code, values)
            case types.IntType(ge=int(least), le=int(most)):
                forms.append(f"integer, {least:,} to {most:,}")
            case types.VarTupleType(max_length=most):
                forms.append(f"list of up to {most:,}" if most else "list")
            case types.DictType(max_length=most):
                forms.append(f"mapping of up to {most:,}" if most else "mapping")
            case types.StructType():
                forms.append("mapping")
            case types.CustomType(cls=quantity):
                forms.append(_QUANTITIES[quantity])
            case types.BoolType():
                forms.append("boolean")
            case types.StrType():
                forms.append("string")
            case _:
                raise NotImplementedError(alternative)
    return forms
