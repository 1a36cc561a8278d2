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
    """A file for each task or node is written there. Any other is written here, by `srun`."""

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
        if _is_file(self._input):
            if _varies(self._input):
                raise BadInput("--input with a file for each task is not supported; use `<` in it")
            os.dup2(os.open(self._path(self._input, 0), os.O_RDONLY), 0)

    def complete(self, number: int, rank: Rank) -> Rank:
        stdout, stderr = (
            self._path(n, number) if _varies(n) else None for n in self._names.values()
        )
        is_its_own = all("t" in _letters_in(name) for name in self._names.values() if _varies(name))
        return replace(
            rank,
            takes_input=_is_file(self._input) or self._input.lower() in ("all", str(number)),
            stdout=stdout,
            stderr=stderr,
            truncates=is_its_own and not self._appends,
        )

    def write(self, number: int, stream: int, data: bytes) -> None:
        if _is_file(name := self._names[stream]) or name.lower() in ("all", str(number)):
            if self._label_width:
                label = b"%*d: " % (self._label_width, number)
                data = b"".join(label + line + b"\n" for line in data[:-1].split(b"\n"))
            self._files[stream].write(data)
            self._files[stream].flush()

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
