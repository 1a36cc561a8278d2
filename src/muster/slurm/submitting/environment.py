"""A job's variables, as far as they are known when it is submitted. `prologue` adds the rest."""

import os
import re
import socket
from collections.abc import Iterable, Mapping
from itertools import groupby

from muster.model.given_variables import exportable
from muster.slurm import CLUSTER_NAME
from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submitting.layout import Layout, mebibytes
from muster.slurm.submitting.options import distribution, read

# Those that describe one job or step. Slurm hands some down to a job that a job submits, which
# then has its parent's SLURM_NTASKS.
_OF_ANOTHER_JOB = re.compile(
    r"SLURMD_NODENAME|SLURM_(JOB|ARRAY|STEP|TASK|NTASKS|CPUS|GPUS|MEM|SUBMIT|NODE|NNODES|NPROCS"
    r"|PROCID|LOCALID|GTIDS|RESTART_COUNT|EXPORT_ENV|DISTRIBUTION|OVERCOMMIT).*|MUSTER_SLURM_.*"
)
# The OMP_NUM_THREADS that Muster chose. It is absent if the job's submitter chose one.
THREADS = "MUSTER_SLURM_THREADS"
_ECHOED = (
    "cpus-per-task",
    "cpus-per-gpu",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "ntasks-per-gpu",
    "ntasks-per-node",
)


def exported(export: str, present: Mapping[str, str]) -> dict[str, str]:
    """What `--export` passes on. A value that has a comma in it must be quoted."""
    entries = [found[0] for found in re.finditer(r"""(?:[^,"']|"[^"]*"|'[^']*'|["'])+""", export)]
    env = dict(present) if "ALL" in map(str.upper, entries) else {}
    for name, is_set, value in (entry.partition("=") for entry in entries):
        if is_set:
            env[name] = value
        elif name in present:
            env[name] = present[name]
    return env


def with_threads(env: dict[str, str], threads: int) -> dict[str, str]:
    """Tasks are not pinned, so OpenMP would start a thread for each CPU of the node."""
    ours = dict.fromkeys(("OMP_NUM_THREADS", THREADS), str(threads))
    return env if "OMP_NUM_THREADS" in env else env | ours


def without_our_threads(env: Mapping[str, str]) -> dict[str, str]:
    """`salloc` gives its own command none, so outside a node any is the user's."""
    is_ours = "SLURMD_NODENAME" in env and env.get("OMP_NUM_THREADS") == env.get(THREADS)
    return {k: v for k, v in env.items() if not (is_ours and k == "OMP_NUM_THREADS")}


def without_another_job(env: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in without_our_threads(env).items() if not _OF_ANOTHER_JOB.fullmatch(k)}


def from_submitter(options: Given) -> dict[str, str]:
    env = exported(options.get("export") or "ALL", without_another_job(exportable(os.environ)))
    for name, value in list(env.items()):
        if re.search(r"[\ud800-\udfff]", name + value) or not re.fullmatch(r"\S+", name):
            warn(f"the variable {name} is not passed on, since it is not text in UTF-8")
            del env[name]
    return env


def of_job(options: Given, layout: Layout, name: str, partition: str) -> dict[str, str]:
    size, tasks = layout.size, layout.tasks_per_node
    slots = (
        tasks
        if layout.has_task_count or "exclusive" not in options
        else [size.cpus // layout.cpus_per_task] * layout.nodes
    )
    values: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER_NAME,
        "JOB_NAME": name,
        "JOB_PARTITION": partition,
        "JOB_UID": os.getuid(),
        "JOB_GID": os.getgid(),
        "SUBMIT_DIR": os.getcwd(),
        "SUBMIT_HOST": socket.gethostname(),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), layout.nodes),
        "TASKS_PER_NODE": repeated(slots),
        "JOB_CPUS_PER_NODE": repeated([size.cpus] * layout.nodes),
        "CPUS_ON_NODE": size.cpus,
        "GPUS_ON_NODE": size.gpus or None,
        **dict.fromkeys(("NTASKS", "NPROCS"), sum(tasks) if layout.has_task_count else None),
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS"), 0),
        **{key.upper().replace("-", "_"): options.get(key) for key in _ECHOED},
        "JOB_ACCOUNT": options.get("account"),
        "JOB_QOS": options.get("qos"),
        "JOB_DEPENDENCY": options.get("dependency"),
        "DISTRIBUTION": read(options, "distribution", distribution),
        "OVERCOMMIT": 1 if "overcommit" in options else None,
        "EXPORT_ENV": None
        if options.get("export", "ALL").upper().startswith("ALL")
        else options["export"],
    }
    for key, suffix in (("mem", "NODE"), ("mem-per-cpu", "CPU"), ("mem-per-gpu", "GPU")):
        values[f"MEM_PER_{suffix}"] = mebibytes(options[key]) if key in options else None
    return {f"SLURM_{key}": str(value) for key, value in values.items() if value is not None}


def repeated(numbers: Iterable[int]) -> str:
    """Writes 2, 2, 1 as `2(x2),1`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def unrepeated(text: str) -> list[int]:
    runs = re.findall(r"([0-9]{1,7})(?:\(x([0-9]{1,4})\))?", text)
    return [int(number) for number, times in runs for _ in range(int(times or 1))]
