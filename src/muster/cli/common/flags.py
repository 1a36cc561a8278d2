"""Reads the values of flags."""

from typing import Any

from muster.documents.convert import convert
from muster.errors import BadInput


def parsed(flag: str, value: object, kind: Any) -> Any:
    """Reads a flag's value by the same rules as a job file's."""
    return convert(value, kind, (flag,))


def pairs(flag: str, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise BadInput(f"{flag}: expected KEY=VALUE, got {text!r}")
    return dict(text.split("=", 1) for text in texts)
