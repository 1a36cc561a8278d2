"""The variables with which `mpirun` in a gang finds the other members, and enters them with no ssh.

They are for Open MPI, and for Hydra, which is MPICH's `mpirun`. In place of ssh, both run
`cli/remote_shell.py`.
"""

import sys
from collections.abc import Container

from muster.model.wire.attempts import Grant

_REMOTE_SHELL = "-P -m muster.cli.remote_shell"


def mpirun_variables(
    grant: Grant, host_file: str, interface: str | None, given: Container[str]
) -> dict[str, str]:
    """A job that has `given` a launcher of its own gets none of those that set up ours."""
    cpus = len(grant.cpu_ids) or (grant.cpu_milli + grant.revocable_milli) // 1000
    variables = {
        # Otherwise every job on a node binds to its first cores.
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        # Otherwise it gives all ranks this member's cards. The launcher passes on the rest.
        "HYDRA_ENV": "none",
        # Otherwise it tells the others to call back to this host's name, which they may not know.
        **({"HYDRA_IFACE": interface} if interface else {}),
    }
    if "OMPI_MCA_plm" not in given:
        variables |= {
            "OMPI_MCA_plm": "rsh",
            "OMPI_MCA_plm_rsh_agent": f"{sys.executable} {_REMOTE_SHELL}",
            "OMPI_MCA_orte_default_hostfile": host_file,
            "OMPI_MCA_orte_set_default_slots": str(max(cpus, len(grant.gpus), 1)),
        }
    if "HYDRA_LAUNCHER" not in given:
        variables |= {
            "HYDRA_LAUNCHER": "rsh",
            "HYDRA_LAUNCHER_EXEC": sys.executable,
            "HYDRA_LAUNCHER_EXTRA_ARGS": _REMOTE_SHELL,
            "HYDRA_HOST_FILE": host_file,
        }
    return variables
