"""The files in `cases/`, which hold each case's script with what Slurm made of it."""

import fcntl
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

FOLDER = Path(__file__).parent / "cases"
_NO_NEWLINE = "\\ no newline"


@dataclass(frozen=True)
class Result:
    exit_code: int
    stdout: str = ""
    stderr: str = ""
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    subject: str
    name: str
    script: str
    slow: bool = False
    recorded: Result | None = None

    @property
    def id(self):
        return f"{self.subject}/{self.name}"


def load(folder=FOLDER):
    return [
        case
        for path in sorted(folder.glob("*.txt"))
        for case in parse(path.stem, path.read_text(encoding="utf-8"))
    ]


def store(case, result, folder=FOLDER):
    """Rewrites one recording, under a lock since several recorders may share a file."""
    with open(folder / f"{case.subject}.txt", "r+", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        cases = [
            replace(one, recorded=result) if one.name == case.name else one
            for one in parse(case.subject, file.read())
        ]
        file.seek(0)
        file.write("\n".join(map(render, cases)))
        file.truncate()


def parse(subject, text):
    cases = []
    for block in re.split(r"^=== ", text, flags=re.M)[1:]:
        title, _, body = block.partition("\n")
        script, *sections = re.split(r"^--- ", body, flags=re.M)
        name = title.removesuffix(" (slow)")
        recorded = _parse_result(sections) if sections else None
        cases.append(Case(subject, name, script.rstrip("\n") + "\n", name != title, recorded))
    return cases


def render(case):
    recorded = render_result(case.recorded) if case.recorded else ""
    return f"=== {case.name}{' (slow)' if case.slow else ''}\n{case.script}{recorded}"


def render_result(result):
    text = f"--- exit {result.exit_code}\n"
    for title, content in (("stdout", result.stdout), ("stderr", result.stderr)):
        if content:
            text += f"--- {title}\n{_quote(content)}"
    for name, content in sorted(result.files.items()):
        text += f"--- file {name}\n{_quote(content)}"
    return text


def _parse_result(sections):
    parts = dict(section.split("\n", 1) for section in sections)
    return Result(
        exit_code=int(sections[0].split()[1]),
        stdout=_unquote(parts.get("stdout", "")),
        stderr=_unquote(parts.get("stderr", "")),
        files={
            title.removeprefix("file "): _unquote(quoted)
            for title, quoted in parts.items()
            if title.startswith("file ")
        },
    )


def _quote(content):
    """A `$` guards the blanks at a line's end, which editors strip."""
    *lines, rest = content.split("\n")
    quoted = [
        f"| {line}$" if line.endswith((" ", "\t", "$")) else f"| {line}".rstrip(" ")
        for line in lines + [rest] * bool(rest)
    ]
    return "".join(line + "\n" for line in quoted + [_NO_NEWLINE] * bool(rest))


def _unquote(quoted):
    lines = quoted.split("\n")
    content = "".join(line[2:].removesuffix("$") + "\n" for line in lines if line.startswith("|"))
    return content[:-1] if _NO_NEWLINE in lines else content
