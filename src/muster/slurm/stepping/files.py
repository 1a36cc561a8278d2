"""Where a step's input comes from and its output goes."""

import os
from collections.abc import Mapping
from dataclasses import replace

from muster.client.steps.ranks import Rank
from muster.errors import BadInput
from muster.slurm import patterns
from muster.slurm.flags import Given
from muster.slurm.submitting.options import one_of, read


class StepFiles:
    """An unlabelled file for each task or node is written there. `srun` writes any other here."""

    def __init__(
        self, options: Given, env: Mapping[str, str], own: list[dict[str, str]], workdir: str
    ) -> None:
        self._env, self._own, self._workdir = env, own, workdir
        self._label_width = len(str(len(own) - 1)) if "label" in options else 0
        self._appends = read(options, "open-mode", one_of("append", "truncate")) == "append"
        output = options.get("output", "all")
        self._names = {1: output, 2: options.get("error", output)}
        self._input = options.get("input", "all")
        self._files = {
            stream: os.fdopen(self._open(stream), "wb", closefd=False) for stream in (1, 2)
        }
        for name in filter(_varies, self._names.values() if self._label_width else ()):
            for path in {self._path(name, number) for number in range(len(own))}:
                open(path, "ab" if self._appends else "wb").close()
        if _is_file(self._input):
            if _varies(self._input):
                raise BadInput("--input with a file for each task is not supported; use `<` in it")
            os.dup2(os.open(self._path(self._input, 0), os.O_RDONLY), 0)

    def complete(self, number: int, rank: Rank) -> Rank:
        stdout, stderr = (
            self._path(name, number) if _varies(name) and not self._label_width else None
            for name in self._names.values()
        )
        return replace(
            rank,
            takes_input=_is_file(self._input) or self._input.lower() in ("all", str(number)),
            stdout=stdout,
            stderr=stderr,
            truncates=not (self._appends or self._are_shared()),
        )

    def emptiers(self, ranks: list[Rank]) -> list[Rank]:
        """To run first, since a task that emptied a shared file could wipe out another's output."""
        if self._appends or self._label_width or not self._are_shared():
            return []
        distinct = {(rank.index, rank.stdout, rank.stderr): rank for rank in ranks}.values()
        nothing = ["/bin/sh", "-c", ":"]
        return [replace(r, argv=nothing, takes_input=False, truncates=True) for r in distinct]

    def write(self, number: int, stream: int, data: bytes) -> None:
        if _is_file(name := self._names[stream]) or name.lower() in ("all", str(number)):
            if self._label_width:
                label = b"%*d: " % (self._label_width, number)
                data = b"".join(label + line + b"\n" for line in data[:-1].split(b"\n"))
            if self._label_width and _varies(name):  # There may be too many to keep open.
                with open(self._path(name, number), "ab") as file:
                    file.write(data)
            else:
                self._files[stream].write(data)
                self._files[stream].flush()

    def _are_shared(self) -> bool:
        return any(_varies(name) and "t" not in _letters_in(name) for name in self._names.values())

    def _open(self, stream: int) -> int:
        if not _is_file(name := self._names[stream]) or _varies(name):
            return stream
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (not self._appends)
        return os.open(self._path(name, 0), flags, 0o666)

    def _path(self, pattern: str, number: int) -> str:
        env = {**self._env, **self._own[number]}
        job, step = env["SLURM_JOB_ID"], env["SLURM_STEP_ID"]
        values = {"j": job, "J": f"{job}.{step}", "s": step, "t": number, "n": env["SLURM_NODEID"]}
        values |= {"A": env.get("SLURM_ARRAY_JOB_ID", job), "N": env["SLURMD_NODENAME"]}
        values |= {"a": env.get("SLURM_ARRAY_TASK_ID", patterns.NO_ARRAY_INDEX)}
        values |= {"u": env.get("SLURM_JOB_USER", ""), "x": env.get("SLURM_JOB_NAME", "")}
        return os.path.join(self._workdir, patterns.fill(pattern, values))


def _is_file(name: str) -> bool:
    """It may also be `all`, `none`, or the number of the one task that is meant."""
    return name.lower() not in ("all", "none") and not name.isdecimal()


def _letters_in(pattern: str) -> set[str]:
    return {part.letter for part in patterns.parts_of(pattern) if isinstance(part, patterns.Field)}


def _varies(pattern: str) -> bool:
    return not _letters_in(pattern).isdisjoint("tnN")
