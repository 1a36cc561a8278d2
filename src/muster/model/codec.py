"""JSON for values that hold quantities, which are written as a user would type them."""

from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from muster.model.quantities import Quantity

T = TypeVar("T")


def _write_quantity(value: object) -> str:
    if isinstance(value, Quantity):
        return str(value)
    raise NotImplementedError(type(value))


def _read_quantity(kind: Any, value: object) -> Quantity:
    return _parse(kind, str(value))


@lru_cache(maxsize=1024)
def _parse(kind: type[Quantity], text: str) -> Quantity:
    """Parsing is slow, and most jobs have the same few values: their defaults."""
    return kind.parse(text)


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind, dec_hook=_read_quantity)


encode = msgspec.json.Encoder(enc_hook=_write_quantity).encode


def decode(data: bytes, kind: type[T]) -> T:
    value: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return value


def to_document(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_write_quantity)


def from_document(document: object, kind: type[T]) -> T:
    return msgspec.convert(document, kind, dec_hook=_read_quantity)
