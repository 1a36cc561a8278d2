"""Slurm's commands, as a client of Muster. `muster slurm install` writes the files that run them.

Nothing else in Muster knows of Slurm. A Slurm job is a Muster task, and its id is the task's
number. An array is one task with `numbered` instances, and a job of several nodes is a `head_only`
gang. What only Slurm's commands care about is kept in annotations (`submission`).
"""

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "scancel", "sacct", "sinfo", "scontrol")
CLUSTER_NAME = "muster"
