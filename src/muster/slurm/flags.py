"""Reads a command line as Slurm's commands do, which is as C's `getopt_long` does.

Python's own parsers cannot: a flag here may have a value that is optional, and that is then only
taken after `=`.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from muster.errors import BadInput

Given = dict[str, str]  # Values by long name, in the order last given. A plain flag's is empty.


class _Flag(NamedTuple):
    name: str
    takes: str  # "=" for a value, "?" for an optional one, or else empty.


class Flags:
    def __init__(self, table: str) -> None:
        """Each word is a flag's names, the main one first, and then `=` or `?` if it has a value.

        For example: `job-name,J= hold,H exclusive?`.
        """
        self._long: dict[str, _Flag] = {}
        self._short: dict[str, _Flag] = {}
        for word in table.split():
            names = word.rstrip("=?").split(",")
            for name in names:
                flag = _Flag(names[0], word[-1] if word[-1] in "=?" else "")
                (self._short if len(name) == 1 else self._long)[name] = flag

    def __contains__(self, name: str) -> bool:
        return name in self._long

    @property
    def names(self) -> list[str]:
        return sorted({flag.name for flag in self._long.values()})

    def takes_value(self, name: str) -> bool:
        return bool(self._long[name].takes)

    def parse(self, words: Iterable[str], *, stops_early: bool = False) -> tuple[Given, list[str]]:
        """The flags, and the other words. With `stops_early`, the first of those ends the flags."""
        given: Given = {}
        others, rest = [], iter(words)
        for word in rest:
            if word == "--":
                break
            if word.startswith("-") and word != "-":
                for name, value in self._read(word, rest):
                    given.pop(name, None)
                    given[name] = value
            else:
                others.append(word)
                if stops_early:
                    break
        return given, [*others, *rest]

    def _read(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flag = self._find(name)
            if equals and not flag.takes:
                raise BadInput(f"option '--{flag.name}' doesn't allow an argument")
            yield flag.name, value if equals or flag.takes != "=" else _next(rest, word)
            return
        for position, letter in enumerate(word[1:], 2):
            if letter not in self._short:
                raise BadInput(f"invalid option -- '{letter}'")
            flag, value = self._short[letter], word[position:]
            if flag.takes:
                yield flag.name, value if value or flag.takes == "?" else _next(rest, f"-{letter}")
                return
            yield flag.name, ""

    def _find(self, name: str) -> _Flag:
        if name in self._long:
            return self._long[name]
        found = {flag for whole, flag in self._long.items() if name and whole.startswith(name)}
        if len(found) > 1:
            choices = " ".join(sorted(f"--{flag.name}" for flag in found))
            raise BadInput(f"option '--{name}' is ambiguous; possibilities: {choices}")
        if not found:
            raise BadInput(f"unrecognized option '--{name}'")
        return found.pop()


def _next(rest: Iterator[str], flag: str) -> str:
    if (value := next(rest, None)) is None:
        raise BadInput(f"option '{flag}' requires an argument")
    return value
