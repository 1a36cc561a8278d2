"""What a caller says of each rank of a step, and what it is told of each one's end."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from muster.errors import BadInput
from muster.model.states import EXIT_NOT_THE_JOB
from muster.steps import rank as wire


@dataclass(frozen=True)
class Rank:
    """One process of a step. Its number is its place in the step's list."""

    index: int  # Of the instance that it runs in.
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str | None = None  # By default, the launcher's in its own attempt, else the job's.
    cards: Sequence[int] | None = None  # Places among its instance's cards. By default, all.
    takes_input: bool = False  # It gets a copy of the launcher's standard input.
    stdout: str | None = None  # A file on its node, to append to instead of passing output on.
    stderr: str | None = None
    truncates: bool = False  # It empties those files first, so no other rank should share them.


@dataclass(frozen=True)
class Ending:
    code: int | None  # Negative for a signal. None if it is unknown, and `message` says why.
    was_stopped: bool = False  # It was still running when another's failure stopped the step.
    message: str = ""

    @property
    def status(self) -> int:
        """As a shell would give it."""
        if self.code is None:
            return EXIT_NOT_THE_JOB
        return self.code if self.code >= 0 else 128 - self.code


def encode_order(rank: Rank, pmi_variables: Mapping[str, str]) -> bytes:
    if not (rank.argv and rank.argv[0]):
        raise BadInput("expected a command, got nothing")
    flags = wire.TAKES_INPUT * rank.takes_input + wire.TRUNCATES * rank.truncates
    flags += wire.HAS_PMI * bool(pmi_variables) + wire.CHOOSES_CARDS * (rank.cards is not None)
    workdir = _word(_as_seen_from(rank.index, rank.workdir or ""))
    stdout, stderr = _word(rank.stdout or ""), _word(rank.stderr or "")
    argv, env = list(map(_word, rank.argv)), _variables({**rank.env, **pmi_variables})
    return wire.Order(flags, workdir, stdout, stderr, list(rank.cards or ()), argv, env).encode()


def encode_variables(env: Mapping[str, str]) -> bytes:
    return wire.encode_variables(_variables(env))


def _as_seen_from(index: int, path: str) -> str:
    """Each attempt unpacks an upload in a place of its own, where its runner starts."""
    own_upload = f"/muster-{os.environ.get('MUSTER_ATTEMPT_ID')}/work/"
    _, is_inside, below = f"{path}/".partition(own_upload)
    return f"./{below}"[:-1] if is_inside and str(index) != os.environ["MUSTER_INDEX"] else path


def _variables(env: Mapping[str, str]) -> dict[bytes, bytes]:
    return {_word(name): _word(value) for name, value in env.items()}


def _word(text: str) -> bytes:
    if "\0" in text:
        raise BadInput("an argument, a variable or a path holds a NUL")
    return os.fsencode(text)
