"""YAML or JSON as lists, mappings and text, with line numbers.

No scalar is interpreted but null, so `no`, `1.10` and `010` stay what the user typed until the
key that holds them says what they mean. The tree is built from libyaml's events, which lets a
limit refuse a file before anything has been expanded.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from muster.documents import slips
from muster.documents.convert import BLANK, is_absent
from muster.errors import BadInput

MAX_DEPTH = 32
MAX_ALIASED_VALUES = 200_000
MAX_ALIASED_CHARACTERS = 16 * 1024 * 1024

_MOST_DUPLICATES = 16  # That one mapping tells of.
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_NULLS = {"": BLANK, "~": None, "null": None, "Null": None, "NULL": None}
# JSON writers spell a character beyond U+FFFF as two escapes, which libyaml refuses.
_SURROGATE_PAIR = re.compile(rb"\\\\|\\u(d[89ab][0-9a-f]{2})\\u(d[c-f][0-9a-f]{2})", re.IGNORECASE)

Path = Sequence[str | int]


class Duplicate(NamedTuple):
    key: str
    line: int
    first_line: int

    @property
    def problem(self) -> str:
        return f"duplicate key {self.key!r}, first given on line {self.first_line}"


class Mapping(dict[str, Any]):
    __slots__ = ("duplicates", "lines")

    def __init__(self) -> None:
        self.lines: dict[str | int, int] = {}
        self.duplicates: Sequence[Duplicate] = ()  # In it, at any depth.


class List(list[Any]):
    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str | int, int] = {}


@dataclass(frozen=True)
class Document:
    source: str
    line: int
    value: Any

    def where(self, path: Path = ()) -> str:
        """`file:line` of the value at `path`, or of as much of the path as is there."""
        line, value = self.line, self.value
        for step in path:
            if not isinstance(value, Mapping | List) or step not in value.lines:
                break
            line, value = value.lines[step], value[step]  # type: ignore[index]
        return f"{self.source}:{line}"

    def items(self) -> Iterator["Document"]:
        """The members of a list, or else the document itself."""
        if isinstance(self.value, List):
            for position, item in enumerate(self.value):
                yield Document(self.source, self.value.lines[position], item)
        else:
            yield self


def parse(
    data: bytes, source: str, first_line: int = 1, *, allow_duplicates: bool = False
) -> list[Document]:
    """Parses every document in `data` that is not empty.

    With `allow_duplicates` the last of a repeated key wins, and `Mapping.duplicates` tells of it.
    """
    builder = _Builder(source, first_line, allow_duplicates)
    data = slips.without_json_comments(data)
    if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        data = _SURROGATE_PAIR.sub(_join_surrogates, data)
    try:
        for event in yaml.parse(data, Loader=yaml.CBaseLoader):
            builder.take(event)
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadInput(
            f"{source}:{line}: this is not UTF-8 text ({error.reason}); save the file as UTF-8"
        ) from None
    except yaml.MarkedYAMLError as error:
        raise BadInput(_syntax_message(error, data, source, builder)) from None
    return builder.documents


def _join_surrogates(match: re.Match[bytes]) -> bytes:
    if not match[1]:
        return match[0]
    return bytes.fromhex((match[1] + match[2]).decode()).decode("utf-16-be").encode()


def _syntax_message(
    error: yaml.MarkedYAMLError, data: bytes, source: str, builder: "_Builder"
) -> str:
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(data.splitlines()))
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and meets its own limit first.
        return f"{source}:{number}: {_TOO_DEEP}"
    if slip := slips.diagnose(error, data, builder.brackets_line, builder.last_scalar):
        return f"{source}:{slip.line}: {slip.problem}"
    message = f"{source}:{number}: not valid YAML or JSON: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    return message


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not come yet."""

    value: Mapping | List
    anchor: str | None
    line: int
    values_before: int
    characters_before: int
    in_brackets: bool
    key: str | None = None
    key_line: int = 0
    merged: Sequence[Mapping] = ()


class _Builder:
    def __init__(self, source: str, first_line: int, allow_duplicates: bool) -> None:
        self._first_line = first_line
        self._allow_duplicates = allow_duplicates
        self.documents: list[Document] = []
        self._source = source
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0
        self._aliased_values = self._aliased_characters = 0
        self.last_scalar: yaml.ScalarEvent | None = None

    @property
    def brackets_line(self) -> int | None:
        """The line in the data of the outermost `[` or `{` that is still open."""
        lines = (each.line - self._first_line + 1 for each in self._open if each.in_brackets)
        return next(lines, None)

    def take(self, event: Any) -> None:
        line = event.start_mark.line + self._first_line
        if isinstance(event, yaml.ScalarEvent):
            self._take_scalar(event, line)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) == MAX_DEPTH:
                raise self._error(line, _TOO_DEEP)
            value = Mapping() if isinstance(event, yaml.MappingStartEvent) else List()
            before = self._values, self._characters
            self._open.append(_Open(value, event.anchor, line, *before, bool(event.flow_style)))
            self._values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, yaml.AliasEvent):
            self._take_alias(event.anchor, line)
        elif isinstance(event, yaml.DocumentEndEvent):
            self._anchors.clear()

    def _take_scalar(self, event: yaml.ScalarEvent, line: int) -> None:
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise self._error(line, "a value that starts with '!' must be in quotes")
        parent = self._open[-1] if self._open else None
        is_key = parent and isinstance(parent.value, Mapping) and parent.key is None
        self.last_scalar = event
        is_null = event.value in _NULLS and not (is_key or event.style or event.tag)
        value = _NULLS[event.value] if is_null else event.value
        self._values += 1
        self._characters += len(event.value)
        if event.anchor:
            self._anchors[event.anchor] = (value, 1, len(event.value))
        self._add(value, line)

    def _take_alias(self, anchor: str | None, line: int) -> None:
        if anchor not in self._anchors:
            raise self._error(line, f"*{anchor} refers to no complete &{anchor} in its document")
        value, values, characters = self._anchors[anchor]
        self._values += values
        self._characters += characters
        self._aliased_values += values
        self._aliased_characters += characters
        if (
            self._aliased_values > MAX_ALIASED_VALUES
            or self._aliased_characters > MAX_ALIASED_CHARACTERS
        ):
            raise self._error(
                line,
                f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values or "
                f"{MAX_ALIASED_CHARACTERS // 2**20} MiB",
            )
        self._add(value, line)

    def _close(self, closed: _Open) -> None:
        if isinstance(closed.value, Mapping):
            for source in closed.merged:
                for key, value in source.items():
                    closed.value.setdefault(key, value)
                    closed.value.lines.setdefault(key, source.lines[key])
        if closed.anchor:
            values = self._values - closed.values_before
            characters = self._characters - closed.characters_before
            self._anchors[closed.anchor] = (closed.value, values, characters)
        self._add(closed.value, closed.line)

    def _add(self, value: Any, line: int) -> None:
        if not self._open:
            if not is_absent(value):
                self.documents.append(Document(self._source, line, value))
            return
        parent = self._open[-1]
        if isinstance(parent.value, List):
            parent.value.lines[len(parent.value)] = line
            parent.value.append(value)
        elif parent.key is None:
            if not isinstance(value, str):
                raise self._error(line, "a key must be text; quote a value that starts with '{'")
            if value in parent.value:
                self._take_duplicate(Duplicate(value, line, parent.value.lines[value]))
            parent.key, parent.key_line = value, line
        elif parent.key == "<<":
            sources = value if isinstance(value, List) else [value]
            if not all(isinstance(source, Mapping) for source in sources):
                raise self._error(line, "'<<' merges a mapping or a list of mappings")
            parent.merged, parent.key = [*parent.merged, *sources], None
        else:
            parent.value[parent.key] = value
            parent.value.lines[parent.key] = parent.key_line
            parent.key = None

    def _take_duplicate(self, duplicate: Duplicate) -> None:
        if not self._allow_duplicates:
            raise self._error(duplicate.line, duplicate.problem)
        for each in self._open:
            if isinstance(each.value, Mapping) and len(each.value.duplicates) < _MOST_DUPLICATES:
                each.value.duplicates = (*each.value.duplicates, duplicate)

    def _error(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self._source}:{line}: {message}")
