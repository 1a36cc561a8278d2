"""Reads the fields of a Struct, each with the docstring that follows it in the source."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct
from msgspec import inspect as types


def fields_of(struct: type[Struct]) -> tuple[types.Field, ...]:
    described = types.type_info(struct)
    assert isinstance(described, types.StructType)
    return described.fields


def bare(kind: types.Type) -> types.Type:
    """Returns the type without the description that `msgspec.Meta` may have wrapped it in."""
    return kind.type if isinstance(kind, types.Metadata) else kind


def structs_in(struct: type[Struct]) -> Iterator[type[Struct]]:
    """Yields the Struct and, depth first, those that its fields hold. Some may come twice."""
    yield struct
    for field in fields_of(struct):
        yield from _structs_of_type(field.type)


def _structs_of_type(kind: types.Type) -> Iterator[type[Struct]]:
    match bare(kind):
        case types.StructType(cls=struct):
            yield from structs_in(struct)
        case types.UnionType(types=members):
            for member in members:
                yield from _structs_of_type(member)
        case types.CollectionType(item_type=inner) | types.DictType(value_type=inner):
            yield from _structs_of_type(inner)


def meanings_of(struct: type[Struct]) -> dict[str, str]:
    """Returns the docstring of each field that has one, inherited fields included, as one line."""
    meanings = {}
    for base in reversed(struct.__mro__[: struct.__mro__.index(Struct)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        assert isinstance(definition, ast.ClassDef)
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                    meanings[name] = " ".join(docstring.split())
    return meanings
