"""The page of commands and flags, from their click declarations."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from muster.cli.root import SECTIONS, root
from tools.reference.markdown import blocks, code, either, link_to, render, table

# Most commands have these, so the page describes them once.
_CONNECTION_FLAGS = ("--address", "--token", "--token-file")
_REPEATABLE = "May be repeated."
_PLAIN_TEXT = re.compile(
    r"(?P<code>`[^`]*`)"
    r"|(?<![\w-])(?P<literal>--[a-z][a-z-]*|[A-Z]+_[A-Z_<>]+|\w+://[\w@/]+|~/[\w./]*\w)"
    r"|(?<!\w)'(?P<quoted>[^']+)'"
    r"|(?P<special>[*<])"
)


def page() -> str:
    return render("commands.md", index=_index, connection_flags=_connection_flags, all=_all)


def every_command() -> Iterator[tuple[str, click.Command]]:
    """Yields each command and subcommand with its name, such as "quota set"."""
    for name in root.list_commands(click.Context(root)):
        yield from _with_subcommands(name, _subcommand(root, name))


def flags_of(command: click.Command) -> list[click.Option]:
    return [flag for flag in command.params if isinstance(flag, click.Option) and not flag.hidden]


def _subcommand(group: click.Group, name: str) -> click.Command:
    command = group.get_command(click.Context(group), name)
    assert command
    return command


def _with_subcommands(name: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    yield name, command
    if isinstance(command, click.Group):
        for inner, subcommand in command.commands.items():
            yield from _with_subcommands(f"{name} {inner}", subcommand)


def _index() -> str:
    rows = [
        (title, ", ".join(link_to(f"muster {name}", code(name)) for name in names))
        for title, names in SECTIONS.items()
    ]
    return table(["Section", "Commands"], rows)


def _connection_flags() -> str:
    return _flag_table([flag for flag in flags_of(_subcommand(root, "jobs")) if _connects(flag)])


def _all() -> str:
    parts = []
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            parts += (_section(*each) for each in _with_subcommands(name, _subcommand(root, name)))
    return blocks(*parts)


def _section(name: str, command: click.Command) -> str:
    usage = " ".join(["muster", name, *command.collect_usage_pieces(click.Context(command))])
    paragraphs = map(_as_markdown, inspect.cleandoc(command.help or "").split("\n\n"))
    flags, note = flags_of(command), ""
    if sum(map(_connects, flags)) == len(_CONNECTION_FLAGS):
        flags = [flag for flag in flags if not _connects(flag)]
        connection_flags = link_to("Connection flags", "connection flags")
        note = f"It {'also takes' if flags else 'takes'} the {connection_flags}."
    return blocks(
        f"### muster {name}",
        f"```text\n{usage}\n```",
        *(textwrap.fill(text, 110, break_on_hyphens=False) for text in paragraphs),
        _flag_table(flags) if flags else "",
        note,
    )


def _connects(flag: click.Option) -> bool:
    return flag.opts[0] in _CONNECTION_FLAGS


def _flag_table(flags: list[click.Option]) -> str:
    return table(["Flag", "Meaning"], [(_spelling(flag), _meaning(flag)) for flag in flags])


def _spelling(flag: click.Option) -> str:
    """As in "`-o`, `--output table` or `json`". A `|` would end the table's cell."""
    *short, long = flag.opts
    if isinstance(flag.type, click.Choice):
        values = list(flag.type.choices)
    else:
        values = [""] if flag.is_flag else flag.make_metavar(click.Context(root)).split("|")
    values[0] = f"{long} {values[0]}".strip()
    return ", ".join([*map(code, short), either([code(value) for value in values])])


def _meaning(flag: click.Option) -> str:
    text = re.sub(r"\[default: (.*?)\]", r"Default: \1.", flag.help or "")
    sentences = [_as_markdown(re.sub(r"\[env: (.*?)\]", r"Also read from \1.", text))]
    if flag.show_default:
        sentences.append(f"Default: {code(flag.default)}.")
    if isinstance(flag.type, click.IntRange) and flag.type.max is not None:
        sentences.append(f"From {flag.type.min:,} to {flag.type.max:,}.")
    if flag.required:
        sentences.append("Required.")
    if flag.multiple and _REPEATABLE not in text:
        sentences.append(_REPEATABLE)
    return " ".join(sentences)


def _as_markdown(help_text: str) -> str:
    """Sets flags, variables and quoted values as code, and escapes what would be markup."""

    def marked(found: re.Match[str]) -> str:
        escaped = {"*": "\\*", "<": "&lt;"}.get(found["special"])
        return found["code"] or escaped or code(found["literal"] or found["quoted"])

    return _PLAIN_TEXT.sub(marked, " ".join(help_text.split()))
