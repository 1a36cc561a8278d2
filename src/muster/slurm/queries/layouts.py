"""The format strings of `squeue` and `sinfo`: `%.8j` by letter, and `name:.8` by name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from muster.errors import BadInput
from muster.slurm.flags import Given
from muster.slurm.queries.options import items_of
from muster.slurm.queries.words import printable

T = TypeVar("T")
_NAMED_WIDTH = 20
_FITTED = -1  # The width `#`: that of the longest value, and at least
_LEAST_FITTED = 9


class Field(Generic[T]):
    def __init__(
        self,
        names: str,
        heading: str,
        value: Callable[[T], object],
        order: Callable[[T], Any] | None = None,
        *,
        cut: Callable[[str, int], str] = lambda text, width: text[:width],
    ) -> None:
        """`names` are its letter, if it has one, and its names. It sorts by `order` or `value`."""
        self.names, self.heading, self.value, self.cut = names.split(), heading, value, cut
        self.order: Callable[[T], Any] = order or value


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int  # Zero for as wide as each value is.
    is_right_aligned: bool
    suffix: str


class Layout(Generic[T]):
    def __init__(self, prefix: str, columns: list[Column[T]]) -> None:
        self.prefix, self.columns = prefix, columns

    def lines(self, items: Sequence[T], *, has_heading: bool) -> Iterator[str]:
        cells = [_cells(column, items, has_heading) for column in self.columns]
        if not cells:
            return iter([self.prefix] * (len(items) + has_heading))
        return (self.prefix + "".join(line) for line in zip(*cells, strict=True))


class Fields(Generic[T]):
    """All that one command can show."""

    def __init__(self, subject: str, fields: Iterable[Field[T]]) -> None:
        self._subject, self._all = subject, list(fields)
        self._by_name = {name: field for field in self._all for name in field.names}

    def layout(self, given: Given, default: str) -> Layout[T]:
        """By `--format` or `--Format`, whichever came last."""
        flag = next((flag for flag in reversed(given) if flag in ("format", "Format")), None)
        if flag == "Format":
            return Layout("", [self._named(item) for item in given[flag].split(",") if item])
        text = given[flag] if flag else default
        if text == "%all":
            last = self._all[-1]
            return Layout("", [Column(one, 0, False, "|" * (one is not last)) for one in self._all])
        return self._lettered(text)

    def sort(self, items: list[T], order: str) -> None:
        """`order` has letters, each perhaps after `-` for falling or `+`."""
        for word in reversed(items_of(order)):
            field = self._find(word.lstrip("+-#"), "sort")
            items.sort(key=field.order, reverse=word.startswith("-"))

    def _lettered(self, text: str) -> Layout[T]:
        texts, found = [""], []
        for part in re.finditer(r"%%|%(\.?)(#|[0-9]{0,4})(.?)|[^%]+", text, re.DOTALL):
            if part[3] is None:
                texts[-1] += "%" if part[0] == "%%" else part[0]
            else:
                width = _FITTED if part[2] == "#" else int(part[2] or 0)
                found.append((self._find(part[3], "format"), width, bool(part[1])))
                texts.append("")
        pairs = zip(found, texts[1:], strict=True)
        return Layout(texts[0], [Column(*column, suffix) for column, suffix in pairs])

    def _named(self, item: str) -> Column[T]:
        name, colon, rest = item.partition(":")
        dot, digits, suffix = re.split(r"^(\.?)([0-9]{0,4})", rest, maxsplit=1)[1:]
        field = self._find(name.strip().lower(), "format")
        return Column(field, int(digits or 0) if colon else _NAMED_WIDTH, bool(dot), suffix)

    def _find(self, name: str, use: str) -> Field[T]:
        if name not in self._by_name:
            known = sorted(one for one in self._by_name if (len(one) > 1) == (len(name) > 1))
            words = f"Invalid {self._subject} {use} specification: {name}"
            raise BadInput(f"{words}; Muster has {' '.join(known)}")
        return self._by_name[name]


def _cells(column: Column[T], items: Sequence[T], has_heading: bool) -> list[str]:
    field, width, is_right_aligned, suffix = column
    texts = [printable(str(field.value(item))) for item in items]
    if width == _FITTED:
        width = max([_LEAST_FITTED, *map(len, texts)])
    if width:
        texts = [text if len(text) <= width else field.cut(text, width) for text in texts]
    if has_heading:
        texts.insert(0, field.heading[: width or None])
    pad = str.rjust if is_right_aligned else str.ljust
    return [pad(text, width) + suffix for text in texts]
