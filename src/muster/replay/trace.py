"""A trace: the jobs that another scheduler's log records, whatever its format."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from muster.errors import BadInput

MOST_JOBS = 2_000_000
LONGEST_S = 100 * 365 * 86_400  # Of any time in a trace.


class Skip(StrEnum):
    """Why a row is not replayed. Users see these."""

    STEP = "job_step"
    UNFINISHED = "not_finished"
    NEVER_RAN = "never_ran"
    NO_SIZE = "no_size"
    NO_LIMIT = "no_time_limit"
    MALFORMED = "malformed"
    TOO_MANY = "too_many_nodes"
    NEVER_FITS = "never_fits"


class Size(NamedTuple):
    """What one instance asks for, or what one node has."""

    cpus: int = 1
    memory_bytes: int = 0
    gpus: int = 0


class TraceJob(NamedTuple):
    id: str
    user: str
    submit_s: float
    run_s: float
    limit_s: int | None
    instances: int  # They start together.
    size: Size = Size()
    logged_wait_s: float | None = None
    is_spread: bool = False  # Each instance is on a node of its own.

    @property
    def cpus(self) -> int:
        return self.instances * self.size.cpus


@dataclass
class Trace:
    jobs: list[TraceJob] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    first_malformed: str = ""  # Its line, and what is wrong with it.
    nodes: int | None = None  # How many the machine had, if the log says.

    def add(self, row: TraceJob | Skip) -> None:
        if isinstance(row, Skip):
            self.skipped[row.value] += 1
        elif len(self.jobs) == MOST_JOBS:
            raise BadInput(f"a trace can have at most {MOST_JOBS:,} jobs; split it")
        else:
            self.jobs.append(row._replace(run_s=min(row.run_s, row.limit_s or row.run_s)))

    def add_malformed(self, line: int, problem: object) -> None:
        self.first_malformed = self.first_malformed or f"line {line:,}: {str(problem)[:100]}"
        self.add(Skip.MALFORMED)
