"""What `squeue`, `sacct`, `sinfo`, `scontrol` and `scancel` are made of.

`jobs` reads Muster's jobs, and `rows` cuts them up into what Slurm would call jobs: an element of
an array, a run of elements that wait, or a whole gang. The `*_fields` modules say what each column
shows of a row or a node, and `layouts` reads the format strings that choose among them.
"""

RECENT_S = 300  # For how long an ended job is still listed with the queue: Slurm's `MinJobAge`.
