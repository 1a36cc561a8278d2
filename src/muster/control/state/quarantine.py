"""Who is to blame for a bug, and what has been set aside because it keeps meeting one.

An exception in a step becomes a `Bug` that names the input or activity that it came from, or the
job if it came from inside `with job.blame`. A source that fails twice is *set aside*: its work is
passed over, so that the rest of the cluster goes on. None of this is stored, so a restart, as for
an upgrade, tries afresh.
"""

from typing import Literal, NamedTuple, NoReturn

FORGIVEN_AFTER_S = 3600.0
# A job stays aside until someone asks for it again, since each further failure costs a reload.
ASIDE_FOR_S = {"job": float("inf"), "node": 300.0, "request": 300.0, "activity": 60.0}


class Source(NamedTuple):
    """A job, a node's connection, a user's request, or one of the server's own activities."""

    kind: Literal["job", "node", "request", "activity"]
    name: str

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


class Bug(Exception):
    """An exception that nothing expected, which is its `__cause__`. Memory may be half changed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.during = source.name  # The name of the input or activity.
        self.in_activity = False

    def __str__(self) -> str:
        return f"{self.__cause__!r} from {self.source}, in {self.during}"


def raise_bug(error: Exception, source: Source, during: str = "") -> NoReturn:
    """Raises the error as this source's, unless one further in has been blamed already."""
    bug = error if isinstance(error, Bug) else Bug(source)
    bug.during, bug.in_activity = during or bug.during, source.kind == "activity"
    raise bug from (bug.__cause__ or error)


class Blame:
    """A context in which any exception is this source's."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and isinstance(error, Exception):
            raise_bug(error, self.source)


class Quarantine:
    """It is handed on from one reload of the cluster to the next."""

    def __init__(self) -> None:
        self.failures_in_a_row = 0  # Of the step that is being tried.
        self.unannounced: list[tuple[Source, str]] = []  # Just set aside, each with its error.
        self._failed_at: dict[Source, float] = {}
        self.aside_until: dict[Source, float] = {}  # All that is set aside.

    def __contains__(self, source: Source) -> bool:
        return source in self.aside_until

    def count_failure(self, source: Source, error: str, now: float) -> None:
        """Sets the source aside if it has failed before."""
        self._failed_at = {
            s: at for s, at in self._failed_at.items() if at + FORGIVEN_AFTER_S > now
        }
        if source in self._failed_at:
            self.set_aside(source, error, now)
        self._failed_at[source] = now

    def set_aside(self, source: Source, error: str, now: float) -> None:
        if source not in self:
            self.unannounced.append((source, error))
        self.aside_until[source] = now + ASIDE_FOR_S[source.kind]

    def lift(self, source: Source) -> bool:
        """False if it was not set aside, or if it has just failed in this very step."""
        if any(source == one for one, _ in self.unannounced):
            return False
        return self.aside_until.pop(source, None) is not None

    def end_step(self, now: float) -> None:
        """The step has gone through."""
        self.failures_in_a_row, self.unannounced = 0, []
        if self.aside_until:
            self.aside_until = {s: at for s, at in self.aside_until.items() if at > now}
