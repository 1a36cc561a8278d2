"""Puts a Muster job together from the options, and submits it."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from muster.client.admin import AdminClient
from muster.client.submitting import name_for, search_path, umask
from muster.errors import BadInput, Refused
from muster.model.api import jobs as api
from muster.model.indexes import parse_indexes
from muster.model.states import Reason
from muster.slurm import times
from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submission import Submission
from muster.slurm.submitting import dependencies, environment
from muster.slurm.submitting.layout import NO_SUCH_NODES, Planner, mebibytes
from muster.slurm.submitting.nodes import Nodes
from muster.slurm.submitting.options import count, one_of, read
from muster.slurm.submitting.prologue import Files, wrapper_for

STEP_SIGNAL = (
    "MUSTER_SLURM_SIGNAL"  # For `srun`: a signal's name, `@`, and seconds before the limit.
)
_EVERY_JOB = "job notin (-)"  # No job can have that name.
# In place of Muster's own for a gang. `mpirun` then reads the job's tasks from Slurm's variables.
_MPIRUN_THROUGH_SRUN = {"OMPI_MCA_plm": "slurm", "HYDRA_LAUNCHER": "slurm"}
_WARNINGS = ("USR1", "USR2", "HUP", "INT", "QUIT", "TERM", "ALRM")


class Job:
    def __init__(self, client: AdminClient, options: Given, default_name: str) -> None:
        self._client, self._options = client, options
        self.name = options.get("job-name") or default_name
        self._nodes = Nodes(client, options)
        self.layout = Planner(options, self._nodes).plan()
        self.workdir = os.path.abspath(options.get("chdir") or ".")
        self._array = read(options, "array", _array)
        if self._array and self.layout.nodes > 1:
            raise BadInput(
                "--array is not supported for jobs of several nodes; submit each in a loop"
            )

    def files(self) -> Files:
        """Those of a batch script."""
        options, in_workdir = self._options, partial(os.path.join, self.workdir.replace("%", "%%"))
        output = options.get("output") or ("slurm-%A_%a.out" if self._array else "slurm-%j.out")
        paths = (options.get("input") or "/dev/null", output, options.get("error") or output)
        appends = read(options, "open-mode", one_of("append", "truncate")) == "append"
        input, output, error = (
            in_workdir("/dev/null" if p.lower() == "none" else p) for p in paths
        )
        return Files(input, output, error, appends)

    def document(self, command: str, files: Files | None = None) -> dict[str, Any]:
        """Its job file, but for what it runs. `files` are given for a batch job."""
        options, layout, nodes = self._options, self.layout, self.layout.nodes
        share = max(layout.size.cpus // layout.tasks_per_node[0], 1)
        threads = layout.cpus_per_task if "cpus-per-task" in options else share
        env = environment.with_threads(environment.from_submitter(options), threads)
        env |= environment.of_job(options, layout, self.name, self._nodes.partitions[0])
        env |= {"ENVIRONMENT": "BATCH"} if files else {}
        limit_s = read(options, "time", times.parse_limit)
        begin = read(options, "begin", partial(times.parse_moment, now=datetime.now()))
        apart = _EVERY_JOB if layout.is_alone else "self" if nodes > 1 else ()
        document: dict[str, Any] = {
            "name": name_for([self.name.replace("/", "-")]),
            "workdir": self.workdir,
            "resources": self._resources(),
            "placement": {"nodes": self._nodes.selectors, "apart_from": apart},
            "time": limit_s and f"{limit_s}s",
            "not_before": begin and begin.astimezone().isoformat(),
            "after": dependencies.after(self._client, options.get("dependency", ""), self.name),
            "priority": -(read(options, "nice", _nice) or 0),
            "requeue": "requeue" in options,
            "credential": True,
            "annotations": self._submission(command, files).as_annotations(),
        }
        if nodes > 1:
            document |= {"count": nodes, "gang": True, "head_only": True}
            env |= _MPIRUN_THROUGH_SRUN
        if self._array:
            document |= {"indexes": self._array[0], "parallel": self._array[1], "numbered": True}
            env |= _array_variables(self._array[0])
        if warning := read(options, "signal", _warning):
            is_for_script, name, before_s = warning
            if limit_s and before_s >= limit_s:
                warn(f"--signal would come before the start, so it comes after {limit_s // 2}s")
                before_s = limit_s // 2
            if is_for_script:
                document["warn"] = {"signal": name, "before": f"{before_s}s"}
            else:
                env[STEP_SIGNAL] = f"{name}@{before_s}"
        wrapper = wrapper_for(
            env, files or Files(), self.name, nodes=nodes, is_array=bool(self._array)
        )
        return document | {"env": env, "wrapper": wrapper}

    def submit(self, document: dict[str, Any]) -> api.JobView:
        is_held = "hold" in self._options
        body = api.SubmitBody(document, search_path(), True, umask=umask(), on_hold=is_held)
        with self.refusals_in_slurms_words():
            return self._client.call(api.SUBMIT, body)

    @contextmanager
    def refusals_in_slurms_words(self) -> Iterator[None]:
        if "exclude" in self._options or self._nodes.partitions[1:]:  # A typo would go unseen.
            self._nodes.check_names()
        try:
            yield
        except Refused as error:
            if error.reason != Reason.NEVER_FITS:
                raise
            self._nodes.check_names()
            raise Refused(error.reason, f"{NO_SUCH_NODES}: {error.message}") from None

    def _resources(self) -> dict[str, object]:
        layout, size = self.layout, self.layout.size
        return {
            "cpu": size.cpus,
            "memory": f"{size.memory_mib}Mi" if size.memory_mib else None,
            "gpu": size.gpus or None,
            "gpu_model": layout.gpu_model if size.gpus and layout.gpu_model else None,
            "custom": layout.custom,
        }

    def _submission(self, command: str, files: Files | None) -> Submission:
        options, layout = self._options, self.layout
        kept = (
            "account",
            "qos",
            "wckey",
            "comment",
            "constraint",
            "dependency",
            "nodelist",
            "exclude",
        )
        gpus = ":".join(filter(None, ["gpu", layout.gpu_model, str(layout.size.gpus)]))
        labels: dict[str, Any] = {key: options.get(key, "") for key in kept}
        return Submission(
            name=self.name,
            partition=",".join(self._nodes.partitions),
            is_batch=files is not None,
            is_array=self._array is not None,
            is_exclusive="exclusive" in options,
            tasks=sum(layout.tasks_per_node),
            cpus_per_task=layout.cpus_per_task,
            memory_per_cpu_mib=read(options, "mem-per-cpu", mebibytes) or 0,
            gres=options.get("gres") or (gpus if layout.size.gpus else ""),
            nice=read(options, "nice", _nice) or 0,
            command=command,
            input=files.input if files else "",
            output=files.output if files else "",
            error=files.error if files else "",
            **labels,
        )


def _array(text: str) -> tuple[str, int | None]:
    """The indexes, and how many may run at a time."""
    indexes, has_limit, limit = text.partition("%")
    try:
        parse_indexes(indexes := indexes.strip("[]"))
    except ValueError as error:
        raise ValueError(f"expected {error}") from None
    return indexes, count(limit) if has_limit and limit != "0" else None


def _array_variables(text: str) -> dict[str, str]:
    indexes = parse_indexes(text)
    step = indexes.ranges[0].step if len(indexes.ranges) == 1 else 1
    values = {
        "COUNT": len(indexes),
        "MIN": indexes[0],
        "MAX": indexes[len(indexes) - 1],
        "STEP": step,
    }
    return {f"SLURM_ARRAY_TASK_{key}": str(value) for key, value in values.items()}


def _nice(text: str) -> int:
    if not re.fullmatch(r"([-+]?[0-9]{1,9})?", text):
        raise ValueError("expected a whole number")
    return int(text or 100)


def _warning(text: str) -> tuple[bool, str, int]:
    """Whether it is for the batch script, the signal's name, and seconds before the limit."""
    found = re.fullmatch(r"(?:([RB]{1,2}):)?(?:SIG)?(\w+)(?:@([0-9]{1,5}))?", text.upper())
    by_number = {str(int(signal.Signals[f"SIG{name}"])): name for name in _WARNINGS}
    if not found or (name := by_number.get(found[2], found[2])) not in _WARNINGS:
        raise ValueError(f"expected [B:]SIGNAL[@SECONDS], with one of {', '.join(_WARNINGS)}")
    return "B" in (found[1] or ""), name, int(found[3] or 60)
