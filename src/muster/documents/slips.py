"""Names the usual mistakes in YAML and JSON that people type.

libyaml reports where it gave up, which is often lines after the mistake, and in terms of its own
grammar. Once it has refused a file, `diagnose` looks at the text for the real cause. That never
decides whether a file is valid, so a wrong guess costs only a worse message.

Some mistakes are valid YAML that means something else, such as `count: 2 // two`. If such a key or
value is then refused, `in_refused` names the cause. `without_json_comments` lets a JSON file have
comments.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_LINE_BREAK = r"\r\n|[\r\n\x85\u2028\u2029]"  # As libyaml counts lines.
_CLOSERS = {"[": "]", "{": "}"}

COMMENT = "a comment starts with #, not with // or /*"
_CURLY = "replace the curly quotes with straight ones"
_QUOTE_IT = "put the whole value in quotes"
_INNER_QUOTE = "a quote is missing, or one inside the text needs escaping (\\\" or '')"
_BACKSLASH = "in double quotes a backslash starts an escape; write \\\\, or use single quotes"
_INDENTATION = "this line's indentation does not match the lines above it"

_JSON_TOKEN = re.compile(
    rb"""(?P<comment> //[^\r\n]* | /\*.*?\*/ )
    | "(?:[^"\\\n]|\\.)*" | [][{},:\s]+ | -?[0-9][-+.0-9eE]* | true | false | null
    | \xef\xbb\xbf""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\n]|'')*'(?!')"""
_FLOW_TOKEN = re.compile(
    rf"""(?P<space> [ \t\n]+ | \#.* ) | (?P<comment> // | /\* ) | (?P<quoted> {_QUOTED} )
    | (?P<mark> [][{{}},:"'] ) | (?P<word> (?:[^][{{}},:\n] | :(?![][{{}},\s]))+ )""",
    re.VERBOSE,
)
# What comes before the value on a line: indentation, the dashes of lists, and a key.
_LEAD = re.compile(rf"""[ ]*(?:-[ ]+)*(?P<key>(?:{_QUOTED}|[^][{{}}"'\#:]+):(?:[ \t]+|$))?""")
_ANYWHERE_IN_LINE = {
    r"^ *\t": "indent with spaces, not tabs",
    r"\xa0": "replace the no-break space with a plain one",
    r"^```": "remove the ``` lines",
    r"^\s*/[/*]": COMMENT,
    r"schedule: +[*@]": "put a schedule that starts with * or @ in quotes",
}


class Slip(NamedTuple):
    line: int  # From 1.
    problem: str


def without_json_comments(data: bytes) -> bytes:
    """Blanks `//` and `/* */` comments, keeping line numbers, if all the rest is JSON's tokens."""
    if b"//" not in data and b"/*" not in data:
        return data
    blanked, position = bytearray(data), 0
    while token := _JSON_TOKEN.match(data, position):
        position = token.end()
        if token["comment"]:
            blanked[token.start() : position] = re.sub(rb"[^\r\n]", b" ", token[0])
    return bytes(blanked) if position == len(data) else data


def in_refused(text: str) -> str:
    """The likely reason that a key or a value makes no sense. Empty if none shows."""
    if text.startswith(tuple(_CURLY_QUOTES)):
        return _CURLY
    return COMMENT if re.search(r"(?:^|\s)/[/*]", text) else ""


def diagnose(
    error: yaml.MarkedYAMLError,
    data: bytes,
    brackets_line: int | None,
    last_scalar: yaml.ScalarEvent | None,
) -> Slip | None:
    """Finds the mistake behind libyaml's error.

    `brackets_line` has the outermost `[` or `{` that was open then, and `last_scalar` is the last
    that was read.
    """
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    lines = re.split(_LINE_BREAK, data.decode(encoding, "replace").rstrip())
    at = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    since = min(error.context_mark.line + 1, at) if error.context_mark else at
    problem, context = str(error.problem), str(error.context)
    if "escape" in problem or "hexdecimal" in problem:  # libyaml's spelling.
        return Slip(at, _BACKSLASH)
    if not brackets_line and last_scalar and last_scalar.style in ("'", '"'):
        start, end = last_scalar.start_mark, last_scalar.end_mark
        if start and end and start.line < end.line == at - 1:  # It ran on to a later line's quote.
            return _unclosed_quote(lines, start.line + 1)
    if "quoted scalar" in context and not brackets_line:
        return _in_brackets(lines, since) or _unclosed_quote(lines, since)
    if slip := _in_brackets(lines, min(brackets_line or at, at)):
        return slip
    if brackets_line:
        return None
    if "simple key" in context:
        suspects = [since]
    elif "mapping values" in problem and last_scalar and last_scalar.start_mark:
        suspects = [min(last_scalar.start_mark.line + 1, at), at]
    else:
        suspects = [at]
    for number in suspects:
        if found := _in_line(lines[number - 1]):
            return Slip(number, found)
    if "simple key" in context or (len(suspects) == 2 and not _key_of(lines[suspects[0] - 1])):
        return Slip(suspects[0], "expected 'key: value' or '- item', with a space after : or -")
    if "document start" in problem:
        return _in_brackets(lines, _first_line_of_document(lines, at))
    is_misplaced = "mapping values" in problem or context.startswith("while parsing a block")
    return Slip(at, _INDENTATION) if is_misplaced else None


def _key_of(line: str) -> str | None:
    lead = _LEAD.match(line)
    return lead and lead["key"]


def _value_of(line: str) -> str:
    lead = _LEAD.match(line)
    return line[lead.end() if lead else 0 :]


def _first_line_of_document(lines: list[str], before: int) -> int:
    first = before
    for number in range(before, 0, -1):
        if lines[number - 1].startswith("---"):
            break
        if lines[number - 1].strip()[:1] not in ("", "#"):
            first = number
    return first


def _unclosed_quote(lines: list[str], number: int) -> Slip:
    is_curly = any(quote in lines[number - 1] for quote in _CURLY_QUOTES)
    return Slip(number, _CURLY if is_curly else "a quote on this line is not closed")


def _in_line(line: str) -> str:
    """The mistake in one line that is outside all brackets, if it has one."""
    for pattern, problem in _ANYWHERE_IN_LINE.items():
        if re.search(pattern, line):
            return problem
    value = _value_of(line)
    if quoted := re.match(_QUOTED, value):
        rest = value[quoted.end() :]
        return _INNER_QUOTE if rest[:1].isalnum() else _after_value(rest)
    if re.match(r"[@%`]|[*&](?![\w-]+(\s|$))", value):
        return f"a value that starts with {value[0]!r} must be in quotes"
    if _key_of(line) and re.search(r":(\s|$)", value.partition(" #")[0]) and value[0] not in "[{#":
        return "a value that holds ': ' must be in quotes"
    return ""


def _after_value(rest: str) -> str:
    """The mistake in what follows a closing quote or bracket, where nothing should."""
    rest = rest.strip()
    if not rest or rest[0] == "#":
        return ""
    if rest.startswith(("//", "/*")):
        return COMMENT
    if rest == ",":
        return "remove the comma at the end of this line"
    if rest[0] in "]}":
        return f"this {rest[0]} closes nothing"
    if rest.lstrip(", ").startswith("{"):
        return "several entries go in one list: [{...}, {...}]"
    return f"text follows the closing quote or bracket; {_QUOTE_IT}"


class _Token(NamedTuple):
    kind: str
    text: str
    line: int
    end: int


def _tokens(text: str, line: int) -> Iterator[_Token]:
    for match in _FLOW_TOKEN.finditer(text):
        if match.lastgroup == "space":
            line += match[0].count("\n")
        else:
            yield _Token(str(match.lastgroup), match[0], line, match.end())


def _in_brackets(lines: list[str], first: int) -> Slip | None:
    """The first mistake in the `[...]` or `{...}` that is the value on line `first`, if one is."""
    value = _value_of(lines[first - 1])
    if not value.startswith(("[", "{")):
        return None
    text = "\n".join([value, *lines[first:]])
    brackets = _Brackets(lines, text)
    for token in _tokens(text, first):
        if brackets.is_closed:
            if token.line > brackets.previous.line and value != lines[first - 1].lstrip():
                return None  # The YAML around it goes on.
            rest = text[token.end - len(token.text) :].partition("\n")[0]
            problem = "" if rest.startswith(("---", "...")) else _after_value(rest)
            return Slip(token.line, problem) if problem else None
        if slip := brackets.take(token):
            return slip
    return None if brackets.is_closed else brackets.unclosed()


class _Brackets:
    """Checks the order of tokens inside brackets. It allows a trailing comma, as YAML does."""

    def __init__(self, lines: list[str], text: str) -> None:
        self.previous = _Token("", "", 0, 0)
        self._lines = lines
        self._lacks_closer = any(text.count(a) > text.count(b) for a, b in _CLOSERS.items())
        self._open: list[_Token] = []
        self._outdented: _Token | None = None  # The first bracket that the indentation has left.
        self._after_key = False

    @property
    def is_closed(self) -> bool:
        return bool(self.previous.kind) and not self._open

    def unclosed(self) -> Slip:
        bracket = self._outdented or self._open[-1]
        return Slip(
            bracket.line, f"the {bracket.text} here has no closing {_CLOSERS[bracket.text]}"
        )

    def take(self, token: _Token) -> Slip | None:
        slip = self._in_token(token) or self._in_order(token)
        self.previous = token
        return slip

    def _in_token(self, token: _Token) -> Slip | None:
        if token.kind == "comment" or (token.kind == "word" and " // " in token.text):
            return Slip(token.line, COMMENT)
        if token.text in ("'", '"'):
            return _unclosed_quote(self._lines, token.line)
        if token.kind == "word" and token.text[0] in _CURLY_QUOTES:
            return Slip(token.line, _CURLY)
        if token.kind == "word" and "\xa0" in token.text:
            return Slip(token.line, _ANYWHERE_IN_LINE[r"\xa0"])
        if token.kind == "word" and token.text[0] in "*@%`":
            return Slip(token.line, f"a value that starts with {token.text[0]!r} must be in quotes")
        return None

    def _in_order(self, token: _Token) -> Slip | None:
        previous = self.previous
        if token.text in ("]", "}"):
            if token.text != _CLOSERS[self._open[-1].text]:
                return self.unclosed()
            self._open.pop()
            self._after_key = False
        elif token.text == ",":
            if previous.text in (",", "[", "{"):
                return Slip(token.line, "there is a comma too many")
        elif token.text == ":":
            self._after_key = False
        else:
            self._note_indentation(token)
            if previous.kind in ("quoted", "word") or previous.text in ("]", "}"):
                return self._between_values(token)
            self._after_key = previous.text in ("{", ",") and self._open[-1].text == "{"
            if token.text in _CLOSERS:
                self._open.append(token)
        return None

    def _note_indentation(self, token: _Token) -> None:
        starts_line = self._open and token.line > self.previous.line
        if starts_line and self._lacks_closer and not self._outdented:
            bracket = self._open[-1]
            if self._indentation(token) <= self._indentation(bracket):
                self._outdented = bracket

    def _indentation(self, token: _Token) -> int:
        indentation = re.match(r"\s*", self._lines[token.line - 1])
        return indentation.end() if indentation else 0

    def _between_values(self, token: _Token) -> Slip:
        """Says what is missing where one value follows another."""
        previous = self.previous
        if self._outdented:
            return self.unclosed()
        if token.text[0].isalnum() and previous.end + len(token.text) == token.end:
            return Slip(token.line, _INNER_QUOTE)
        missing = "a colon" if self._after_key else "a comma"
        shown = "".join(filter(str.isprintable, previous.text[-40:])).strip()
        return Slip(previous.line, f"{missing} is missing after {shown}")
