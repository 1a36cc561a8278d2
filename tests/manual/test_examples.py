"""The manual's examples are run, and those that cannot be are at least parsed."""

import re
import shlex

import click
import pytest

from muster.cli.root import root
from tests.manual import examples
from tests.support.needs import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda p: str(p.relative_to(REPOSITORY)))


@each_of([page for page in PAGES if examples.commands_in(page)])
def test_a_pages_commands_print_what_it_shows(page):
    examples.run(commands := examples.commands_in(page))
    faults = examples.faults_in(commands)
    assert not faults, "\n".join(faults)


@each_of(PAGES)
def test_commands_that_are_not_run_have_only_flags_that_exist(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", " ")
    typed = re.findall(r"^(?:sudo )?muster (.*)", lines, re.MULTILINE)
    assert [problem for line in typed if (problem := unknown_word_in(line))] == []


def unknown_word_in(line):
    words, command = shlex.split(line, comments=True), root
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(click.Context(command), words.pop(0))
    known = {"--help"} | {flag for one in command.params for flag in one.opts + one.secondary_opts}
    for word in words:
        if word in ("--", "|", "&&", ";"):
            break
        if word.startswith("--") and word.partition("=")[0] not in known:
            return f"{word} in `muster {line}`"
    return None


def test_a_flag_that_does_not_exist_is_noticed():
    assert unknown_word_in("quota set ann --gpus 8") == "--gpus in `muster quota set ann --gpus 8`"
    assert unknown_word_in("run --gpu 1 -- train --epochs 3") is None


@pytest.mark.parametrize(
    ("shown", "printed", "is_same"),
    [
        ("web 0 running 4242 3s", "other\nweb  0  running  71234  1m2s", True),
        ("web 0 running ...", "web 0 running gpu-1", True),
        ("Submitted 2030-01-31 18:00:00", "Submitted 2026-02-03 04:05:06", True),
        ("web 0 running", "web 0 running gpu-1", False),
        ("web 0 running", "web 1 running", False),
        ("exited with 3", "exited with 4", False),
    ],
)
def test_only_values_that_vary_may_differ(shown, printed, is_same):
    assert examples.is_printed(shown, printed) == is_same
