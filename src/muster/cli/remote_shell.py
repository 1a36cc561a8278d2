"""What `mpirun` runs in a gang in place of ssh: `python -m muster.cli.remote_shell HOST WORD...`.

It runs the words with a shell, as a step of one rank, in the gang's first member at that address.
So they stay in that member's cgroup, and outlast a restart of the server or an agent. They get
our variables, but for those that Muster gives each member.
"""

import os
import sys
from functools import partial
from pathlib import Path

from muster.cli.common.output import complain, write
from muster.client.calls import Calls
from muster.client.steps.launcher import run_step
from muster.client.steps.ranks import Rank
from muster.errors import BadInput, MusterError
from muster.home import Home

_EXIT_NO_CONNECTION = 255  # As for ssh.


def main(host: str, *words: str) -> int:
    where = os.environ.get("MUSTER_ADDRESS"), os.environ.get("MUSTER_TOKEN")
    try:
        hosts = Path(os.environ["MUSTER_HOSTFILE"]).read_text().split()
        if host not in hosts:
            raise BadInput(f"no member of this gang is at {host}; see $MUSTER_HOSTFILE")
        (ending,) = run_step(
            Calls(partial(Home().find_servers, *where)),
            os.environ["MUSTER_JOB_ID"],
            [Rank(hosts.index(host), ("/bin/sh", "-c", " ".join(words)), takes_input=True)],
            env=os.environ,
            on_output=lambda rank, descriptor, data: write(descriptor, data),
        )
    except (MusterError, OSError) as error:
        complain(str(error))
        return _EXIT_NO_CONNECTION
    if ending.message:
        complain(f"{host}: {ending.message}")
    return ending.status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
