"""Builds a typed value from lists, mappings and scalars, as its type says to read them.

`msgspec.convert` cannot do this job: a scalar's meaning here depends on the key that holds it, and
an error must carry its path, say what was expected, and suggest the key that was meant.
"""

import re
from collections.abc import Callable, Iterable, Sized
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from msgspec import inspect as types

from muster.errors import BadInput

T = TypeVar("T")
Path = tuple[str | int, ...]

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Blank(str):
    pass


BLANK = _Blank()  # What follows a key with nothing after it: empty as text, and otherwise absent.


def is_absent(value: object) -> bool:
    return value is None or value is BLANK


class BadValue(BadInput):
    def __init__(self, path: Path, problem: str) -> None:
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        super().__init__(f"{_clip(steps.removeprefix('.'))}: {problem}" if path else problem)
        self.path = path
        self.problem = problem


def convert(value: object, kind: type[T], path: Path = ()) -> T:
    result: T = _convert(value, _type_info(kind), path)  # type: ignore[arg-type]
    return result


def parse_each(texts: str | tuple[str, ...], parse: Callable[[str], T], path: Path) -> list[T]:
    """Parses one text or several, each at its path. `parse`'s ValueError says what it expected."""
    places = (
        {path: texts} if isinstance(texts, str) else {(*path, n): t for n, t in enumerate(texts)}
    )
    values = []
    for place, text in places.items():
        try:
            values.append(parse(text))
        except ValueError as expected:
            raise BadValue(place, f"expected {expected}, got {_show(text)}") from None
    return values


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word.lower()[:100], list(known), n=1, cutoff=0.7)
    return f"; did you mean {close[0]!r}?" if close else ""


_type_info = cache(types.type_info)
_ANY_TEXT = types.StrType()


def _convert(value: Any, kind: types.Type, path: Path, expected: str | None = None) -> Any:
    if type(value) is str and kind == _ANY_TEXT and value.isprintable():  # By far the most common.
        return value
    match kind:
        case types.Metadata():
            return _convert(value, kind.type, path, (kind.extra_json_schema or {})["description"])
        case types.AnyType():
            return value
        case types.UnionType():
            return _convert_union(value, kind, path)
        case types.StructType() if isinstance(value, dict):
            return _convert_struct(value, kind, path)
        case types.DictType() if isinstance(value, dict):
            _check_length(value, kind.max_length, path)
            return {
                _convert(key, kind.key_type, (*path, key)): _convert(
                    item, kind.value_type, (*path, key)
                )
                for key, item in value.items()
            }
        case types.VarTupleType() if isinstance(value, list | tuple):
            _check_length(value, kind.max_length, path)
            return tuple(_convert(item, kind.item_type, (*path, n)) for n, item in enumerate(value))
    if not isinstance(value, dict | list | tuple):
        text = _text_of(value, path)
        try:
            return _convert_scalar(text, kind)
        except ValueError as error:
            expected = expected or str(error)
    hint = ""
    if isinstance(kind, types.LiteralType) and isinstance(value, str):
        hint = suggestion(value, map(str, kind.values))
    if isinstance(value, str) and value.endswith((",", ";")):
        hint = f"; remove the {value[-1]!r} at its end"
    raise BadValue(path, f"expected {expected or _describe(kind)}, got {_show(value)}{hint}")


def _check_length(entries: Sized, most: int | None, path: Path) -> None:
    if most is not None and len(entries) > most:
        raise BadValue(path, f"expected at most {most:,} entries")


def _convert_union(value: Any, kind: types.UnionType, path: Path) -> Any:
    """Converts to the member that has the value's form: nothing, scalar, list or mapping."""
    if is_absent(value) and kind.includes_none:
        return None
    members = [member for member in kind.types if not isinstance(member, types.NoneType)]
    for member in members:
        if len(members) == 1 or _form_of_type(member) == _form_of_value(value):
            return _convert(value, member, path)
    raise BadValue(path, f"expected {' or '.join(map(_describe, members))}, got {_show(value)}")


def _convert_struct(value: dict[str, Any], kind: types.StructType, path: Path) -> Any:
    fields = {field.encode_name: field for field in kind.fields}
    arguments = {}
    for key, item in value.items():
        if key not in fields:
            raise BadValue((*path, key), "unknown key" + _hint_for_key(key, kind))
        if not is_absent(item):
            arguments[fields[key].name] = _convert(item, fields[key].type, (*path, key))
    for key, field in fields.items():
        if field.required and field.name not in arguments:
            raise BadValue((*path, key), "this key is required")
    return kind.cls(**arguments)


def _hint_for_key(key: str, kind: types.StructType) -> str:
    known = [field.encode_name for field in kind.fields]
    for field in kind.fields:
        members = field.type.types if isinstance(field.type, types.UnionType) else [field.type]
        for member in members:
            if isinstance(member, types.StructType) and key in member.cls.__struct_fields__:
                return f"; did you mean {key!r} under {field.encode_name!r}?"
    if key.lower() in _SYNONYMS and _SYNONYMS[key.lower()] in known:
        key = _SYNONYMS[key.lower()]
    return suggestion(key, known) or f"; the keys here are {', '.join(known)}"


# What other tools call the same thing.
_SYNONYMS = {
    "replicas": "count",
    "cmd": "command",
    "args": "command",
    "environment": "env",
    "type": "kind",
    "timeout": "time",
    "cron": "schedule",
    "tz": "timezone",
    "cwd": "workdir",
    "mem": "memory",
    "gpus": "gpu",
    "healthcheck": "health",
    "selector": "nodes",
    "nodeselector": "nodes",
    "tolerations": "tolerate",
    "affinity": "near",
    "antiaffinity": "apart_from",
    "constraints": "placement",
}


def _text_of(value: object, path: Path) -> str:
    if value is None:
        raise BadValue(path, "expected a value, got null; to mean the word or '~', quote it")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise BadValue(path, "expected text, got a NUL or bytes that are not UTF-8")
    return text


def _convert_scalar(text: str, kind: types.Type) -> object:
    match kind:
        case types.StrType():
            # Python's `$` would let a final newline through.
            matches = kind.pattern is None or re.fullmatch(kind.pattern, text)
            if matches and len(text) <= (kind.max_length or len(text)):
                return text
        case types.IntType() if re.fullmatch(r"[-+]?[0-9]{1,20}(_[0-9]{3})*(\.0+)?", text.strip()):
            number = int(text.partition(".")[0])
            if (kind.ge is None or number >= kind.ge) and (kind.le is None or number <= kind.le):
                return number
        case types.BoolType() if text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
        case types.LiteralType() if text in kind.values:
            return text
        case types.CustomType():
            return kind.cls.parse(text)  # type: ignore[attr-defined]
    raise ValueError(_describe(kind))


def _form_of_type(kind: types.Type) -> str:
    if isinstance(kind, types.Metadata):
        return _form_of_type(kind.type)
    if isinstance(kind, types.StructType | types.DictType):
        return "a mapping"
    return "a list" if isinstance(kind, types.VarTupleType) else "a single value"


def _form_of_value(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    return "a list" if isinstance(value, list | tuple) else "a single value"


def _describe(kind: types.Type) -> str:
    match kind:
        case types.StrType():
            return f"text of up to {kind.max_length} characters" if kind.max_length else "text"
        case types.IntType() if kind.ge is not None and kind.le is not None:
            return f"a whole number from {kind.ge:,} to {kind.le:,}"
        case types.IntType():
            return "a whole number"
        case types.BoolType():
            return "true or false"
        case types.LiteralType():
            return " or ".join(map(str, kind.values))
    return _form_of_type(kind)


def _show(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return _form_of_value(value)
    return "nothing" if is_absent(value) else repr(_clip(str(value)))


def _clip(text: str) -> str:
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:80])
    return shown if len(text) <= 80 else shown + "..."
