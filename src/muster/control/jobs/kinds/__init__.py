"""The kinds of job. Each is one file, with a subclass of `LiveJob` that holds all of its policy."""

from muster.control.jobs.kinds.every_node import EveryNode
from muster.control.jobs.kinds.gang import Gang
from muster.control.jobs.kinds.schedule import Schedule
from muster.control.jobs.kinds.service import Service
from muster.control.jobs.kinds.task import Task
from muster.control.state.live_job import LiveJob
from muster.model.spec import JobSpec

# The first that suits a spec is its kind.
KINDS: tuple[type[LiveJob], ...] = (Schedule, Gang, Task, EveryNode, Service)


def kind_of(spec: JobSpec) -> type[LiveJob]:
    return next(kind for kind in KINDS if kind.suits(spec))
