"""The variables that stand for options, as Slurm's manual pages list them.

A word in these tables is the end of a variable's name, with its option if that is named otherwise.
Of two for one option, the later counts.
"""

import os

from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submitting.options import flags_of

_OF_ALL = """
    ACCOUNT ACCTG_FREQ CLUSTERS CONSTRAINT CORE_SPEC CPUS_PER_GPU DEBUG=verbose DELAY_BOOT EXCLUSIVE
    GPU_BIND GPU_FREQ GPUS GPUS_PER_NODE GPUS_PER_TASK GRES GRES_FLAGS HINT MEM_BIND MEM_PER_CPU
    MEM_PER_GPU MEM_PER_NODE=mem NETWORK NO_KILL OVERCOMMIT PARTITION POWER PROFILE QOS
    REQ_SWITCH=switches RESERVATION SIGNAL SPREAD_JOB THREAD_SPEC THREADS_PER_CORE TIMELIMIT=time
    USE_MIN_NODES WAIT4SWITCH=switches WCKEY
"""
_OF_SBATCH = """
    ARRAY_INX=array BATCH CONTAINER DISTRIBUTION ERROR EXPORT GET_USER_ENV IGNORE_PBS INPUT JOB_NAME
    NO_REQUEUE OPEN_MODE OUTPUT REQUEUE WAIT WAIT_ALL_NODES
"""
_OF_SALLOC = "BELL BURST_BUFFER=bb CONTAINER IMMEDIATE KILL_CMD=kill-command WAIT_ALL_NODES"
# In a job, `srun` reads only these. The others there describe the job, or are meant for new ones.
_OF_A_STEP = """
    BCAST CPU_BIND CPU_FREQ_REQ=cpu-freq EPILOG EXACT GPU_BIND GPU_FREQ HINT
    KILL_BAD_EXIT=kill-on-bad-exit LABELIO=label MEM_BIND MPI_TYPE=mpi OPEN_MODE OVERLAP PROLOG
    REMOTE_CWD=chdir RESV_PORTS STDERRMODE=error STDINMODE=input STDOUTMODE=output TASK_EPILOG
    TASK_PROLOG TIMELIMIT=time UNBUFFEREDIO=unbuffered WAIT WORKING_DIR=chdir
"""
_OF_A_LONE_SRUN = """
    BURST_BUFFER=bb DEPENDENCY DISTRIBUTION EXPORT_ENV=export IMMEDIATE JOB_NAME NNODES=nodes
    JOB_NUM_NODES=nodes NPROCS=ntasks NTASKS NTASKS_PER_CORE NTASKS_PER_GPU NTASKS_PER_NODE
    NTASKS_PER_SOCKET
"""
_OF_SRUN = "CONTAINER CPUS_PER_TASK EXPORT_ENV=export"
_TABLES = {  # By the start of the names.
    "sbatch": {"SLURM": "CLUSTERS HINT", "SBATCH": f"{_OF_ALL} {_OF_SBATCH}"},
    "salloc": {"SLURM": "CLUSTERS HINT", "SALLOC": f"{_OF_ALL} {_OF_SALLOC}"},
    "srun": {"SLURM": f"{_OF_ALL} {_OF_A_STEP} {_OF_A_LONE_SRUN}", "SRUN": _OF_SRUN},
}
_IN_A_JOB = {"SLURM": f"{_OF_A_STEP} STEP_GRES=gres", "SRUN": _OF_SRUN}


def options_for(command: str, *, is_step: bool = False) -> Given:
    flags, given = flags_of(command), Given()
    for prefix, table in (_IN_A_JOB if is_step else _TABLES[command]).items():
        for suffix, _, option in (word.partition("=") for word in dict.fromkeys(table.split())):
            name = option or suffix.lower().replace("_", "-")
            if (value := os.environ.get(variable := f"{prefix}_{suffix}")) is None:
                continue
            if name not in flags:
                warn(f"{variable} has no effect: there is no --{name}")
            elif not flags.takes_value(name):
                given |= {} if value.lower() in ("0", "no") else {name: ""}
            elif value or name == "exclusive":
                given[name] = value
    return given
