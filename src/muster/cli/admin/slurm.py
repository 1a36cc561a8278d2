"""`slurm install`."""

import os
import shutil
import sys

import click

from muster.cli.common.output import complain, show
from muster.errors import BadInput
from muster.slurm import COMMANDS

_IMPORT = "from muster.slurm.main import main"


@click.group()
def slurm() -> None:
    """Use Slurm's commands, such as sbatch and squeue, on this cluster."""


@slurm.command()
@click.argument("directory", metavar="DIR")
def install(directory: str) -> None:
    """Write sbatch, srun, salloc, squeue, scancel, sacct, sinfo and scontrol into DIR.

    Put DIR on your PATH. For jobs to use them, nodes must have DIR and Muster at the same paths.
    """
    # Not through a shell, which would drop the functions that `module` exports.
    if len(sys.executable.split()) != 1:
        raise BadInput(f"a #! line cannot name {sys.executable}, since that has a space in it")
    paths = {command: os.path.join(directory, command) for command in COMMANDS}
    if theirs := [path for path in paths.values() if os.path.lexists(path) and not _is_ours(path)]:
        raise BadInput(f"{theirs[0]} is not Muster's, so nothing was written; choose another DIR")
    os.makedirs(directory, exist_ok=True)
    for command, path in paths.items():
        with open(path, "w") as file:
            file.write(f'#!{sys.executable}\n{_IMPORT}\n\nmain("{command}")\n')
        os.chmod(path, 0o755)
    show(f"wrote {', '.join(COMMANDS)} into {directory}")
    if (found := shutil.which("sbatch")) is None:
        complain(f"to use them, add {os.path.abspath(directory)} to your PATH")
    elif not _is_ours(found):
        complain(f"{found} is Slurm's own, and comes first on your PATH")


def _is_ours(path: str) -> bool:
    with open(path, "rb") as file:
        return _IMPORT.encode() in file.read(8192)
