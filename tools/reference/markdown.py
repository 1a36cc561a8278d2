"""Templates, tables and text, in Markdown that both GitHub and MkDocs read."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

_NOTICE = (
    "<!-- Generated from the code and tools/reference/{template}. Edit those, and then run\n"
    "`make generated`. -->\n\n"
)


def render(template: str, **parts: Callable[..., str]) -> str:
    """Fills in a template, in which a line `{{ part a b }}` stands for `part("a", "b")`."""
    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    return _NOTICE.format(template=template) + re.sub(
        r"^{{ (\w+)(.*) }}$", lambda line: parts[line[1]](*line[2].split()), text, flags=re.M
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (headings, *rows))
    return "\n".join([first, "|---" * len(headings) + "|", *rest])


def blocks(*texts: str) -> str:
    """Joins headings, paragraphs and tables, leaving out the empty ones."""
    return "\n\n".join(filter(None, texts))


def code(text: object) -> str:
    return f"`{text}`"


def link_to(heading: str, label: str) -> str:
    """Links to a heading on the same page."""
    return f"[{label}](#{heading.lower().replace(' ', '-')})"


def either(choices: Sequence[str]) -> str:
    """Joins words as in "a, b or c"."""
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
