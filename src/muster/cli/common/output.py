"""Data goes to stdout, as a table or JSON. Everything else goes to stderr."""

import os
import select
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import click
import msgspec

T = TypeVar("T")

_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "ready"), "green"),
    **dict.fromkeys(("pending", "starting", "stopping"), "yellow"),
    **dict.fromkeys(("failed", "lost", "unreachable"), "red"),
}


def write(descriptor: int, data: bytes) -> None:
    """Writes all of `data` unbuffered, so that stdout and stderr keep their order."""
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # Whoever shares the descriptor made it non-blocking.
            select.select((), [descriptor], ())
        except OSError as error:
            error.filename = "standard output" if descriptor == 1 else "standard error"
            raise


def show(text: str) -> None:
    write(1, f"{text}\n".encode(errors="backslashreplace"))


def complain(message: str) -> None:
    lines = "\n".join(map(printable, message.split("\n")))
    write(2, f"muster: {lines}\n".encode(errors="backslashreplace"))


def printable(text: str) -> str:
    """Escapes control characters, so that a job's words cannot move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def coloured(text: str, colour: str | None) -> str:
    if colour and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return click.style(text, fg=colour)
    return text


def show_json(value: object) -> None:
    write(1, msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


def report(output: str, value: object, words: str) -> None:
    """Prints one result: `value` as JSON, or `words` for people."""
    show_json(value) if output == "json" else show(words)


def show_json_pages(pages: Iterable[Sequence[object]]) -> None:
    """Prints one JSON list, a page at a time as they arrive."""
    opening = b"["
    for page in pages:
        if page:
            write(1, opening + msgspec.json.format(msgspec.json.encode(page), indent=2)[1:-2])
            opening = b","
    write(1, b"[]\n" if opening == b"[" else b"\n]\n")


def show_table(
    headings: Sequence[str], pages: Iterable[Sequence[T]], cells: Callable[[T], Sequence[object]]
) -> bool:
    """Prints pages as they arrive, widening columns as needed. Returns whether it had any rows."""
    widths = [len(heading) for heading in headings]
    rows, any_shown = [list(headings)], False
    for page in filter(None, pages):
        rows += [["-" if c is None else printable(str(c)) for c in cells(item)] for item in page]
        widths = [max(w, *(len(row[n]) for row in rows)) for n, w in enumerate(widths)]
        show("\n".join(_line(row, widths, headings) for row in rows))
        rows, any_shown = [], True
    return any_shown


def _line(row: Sequence[str], widths: Sequence[int], headings: Sequence[str]) -> str:
    return "  ".join(
        coloured(cell, _COLOURS.get(cell) if heading == "STATE" else None)
        + " " * (width - len(cell))
        for cell, width, heading in zip(row, widths, headings, strict=True)
    ).rstrip()
