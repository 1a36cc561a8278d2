"""The command line of a query: its flags, the variables that stand for them, and its help."""

import os
import sys
from collections.abc import Iterator, Mapping

from muster.errors import BadInput
from muster.slurm import CLUSTER_NAME
from muster.slurm.flags import Flags, Given

ONE_CLUSTER = "there is one cluster; MUSTER_ADDRESS chooses another"
NO_RESERVATIONS = "`muster reserve` keeps resources for a user, and jobs do not name that"


class Options(Flags):
    def __init__(
        self, table: str, refused: Mapping[str, str], *, lists: str = "", variables: str = ""
    ) -> None:
        """`table` is as for `Flags`, and `refused` has more such words with what to use instead.

        The values of a flag in `lists` add up when it is repeated. `variables` has words such as
        `SQUEUE_SORT=sort`.
        """
        super().__init__(" ".join([table, "clusters,cluster,M= local help usage", *refused]))
        self._table, self._lists = table, lists.split()
        self._variables = dict(word.split("=") for word in variables.split())
        self._advice = {
            word.rstrip("=?").split(",")[0]: advice
            for words, advice in refused.items()
            for word in words.split()
        }
        self._so_far: Given = {}

    def read(self, arguments: list[str]) -> tuple[Given, list[str]]:
        """The flags, which come after those from variables, and the other words."""
        self._so_far = {}
        typed, words = self.parse(arguments)
        given = {
            flag: os.environ[name]
            for name, flag in self._variables.items()
            if os.environ.get(name) and flag not in typed
        } | typed
        if refused := [flag for flag in given if flag in self._advice]:
            raise BadInput(f"--{refused[0]} is not supported: {self._advice[refused[0]]}")
        if given.get("clusters", "all") not in ("all", CLUSTER_NAME):
            raise BadInput(f"--clusters={given['clusters']} is not supported: {ONE_CLUSTER}")
        if "usage" in given:
            given["help"] = ""
        return given, words

    def show_help(self, usage: str) -> int:
        print(f"Usage: {sys.argv[0]} {usage}\n\nThese are as in Slurm:")
        for word in sorted(self._table.split(), key=str.lower):
            names = word.rstrip("=?").split(",")
            value = {"=": "=VALUE", "?": "[=VALUE]"}.get(word[-1], "")
            short = next((f"-{name}," for name in names if len(name) == 1), "")
            print(f"  {short:3} --{names[0]}{value}")
        return 0

    def _read(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for name, value in super()._read(word, rest):
            earlier = self._so_far.get(name) if name in self._lists else None
            self._so_far[name] = f"{earlier},{value}" if earlier else value
            yield name, self._so_far[name]


def items_of(text: str) -> list[str]:
    """The entries of a list with commas."""
    return [item.strip() for item in text.split(",") if item.strip()]


def refuse_words(words: list[str]) -> None:
    if words:
        raise BadInput(f"Unrecognized option: {words[0]}")
