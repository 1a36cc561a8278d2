"""Reads an object as people write them: with nulls, with YAML's untyped text, with stray keys."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from muster.documents.convert import BOOLEANS, BadValue, Path, is_absent, suggestion

T = TypeVar("T")
OnUnknown = Callable[[Path, str], None]  # The path of a key, and a hint.


def convert_leniently(document: object, kind: type[T], on_unknown: OnUnknown) -> T:
    tidy = _tidy(document, _type_info(kind), (), on_unknown)  # type: ignore[arg-type]
    try:
        return msgspec.convert(tidy, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        steps = re.findall(r"\.(\w+)|\[([0-9]+)\]", where)
        path = tuple(key or int(index) for key, index in steps)
        raise BadValue(path, problem[0].lower() + problem[1:].replace("`", "'")) from None


_type_info = cache(types.type_info)


def _tidy(value: Any, kind: types.Type, path: Path, on_unknown: OnUnknown) -> Any:
    if isinstance(kind, types.UnionType) and kind.includes_none:
        kind = kind.types[0]
    if isinstance(kind, types.StructType) and isinstance(value, dict):
        fields = _fields_of(kind.cls)
        tidy = {}
        for key, item in value.items():
            if key not in fields:
                if kind.forbid_unknown_fields:
                    on_unknown((*path, key), suggestion(key, fields))
            elif not is_absent(item) and not isinstance(fields[key], types.RawType):
                tidy[key] = _tidy(item, fields[key], (*path, key), on_unknown)
        return tidy
    if isinstance(kind, types.VarTupleType) and isinstance(value, list):
        return [_tidy(item, kind.item_type, (*path, n), on_unknown) for n, item in enumerate(value)]
    if isinstance(kind, types.DictType) and isinstance(value, dict):
        return {key: _tidy(item, kind.value_type, path, on_unknown) for key, item in value.items()}
    if isinstance(kind, types.BoolType) and isinstance(value, str):
        return BOOLEANS.get(value.lower(), value)
    if isinstance(kind, types.StrType) and not isinstance(value, dict | list):
        return (
            "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        )
    return str(value) if isinstance(value, str) else value


@cache
def _fields_of(cls: type) -> dict[str, types.Type]:
    info = _type_info(cls)
    assert isinstance(info, types.StructType)
    return {field.encode_name: field.type for field in info.fields}
