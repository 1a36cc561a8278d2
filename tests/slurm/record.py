"""Records what Slurm makes of the cases. Run it as root, under ../shared/tools/slurm/with-slurm."""

import argparse
import difflib
import fnmatch
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.slurm import casefile
from tests.slurm.normaliser import FIRST_JOB_ID
from tests.slurm.runner import run_case


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.slurm.record", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a subject, a case or a glob")
    parser.add_argument("--check", action="store_true", help="compare, and rewrite nothing")
    parser.add_argument("--quick", action="store_true", help="leave out the slow cases")
    parser.add_argument("--shard", default="1/1", metavar="K/N", help="every Nth case from the Kth")
    arguments = parser.parse_args()
    if "SLURM_CONF_DIR" not in os.environ:
        parser.error("this changes Slurm's configuration, so it runs only under with-slurm")
    cases = casefile.load()
    for name in arguments.names:
        if not any(_is_named(case, name) for case in cases):
            parser.error(f"no case is named {name}")
    cases = [
        case
        for case in cases
        if any(_is_named(case, name) for name in arguments.names or ["*"])
        and not (case.slow and arguments.quick)
    ]
    first, step = map(int, arguments.shard.split("/"))
    cases = cases[first - 1 :: step]

    configuration = os.environ["SLURM_CONF"]
    _prepare(configuration)
    commands = Path(shutil.which("sbatch")).parent
    differing = 0
    for case in cases:
        start = time.monotonic()
        result = run_case(case, commands, {"SLURM_CONF": configuration})
        verdict = "same" if result == case.recorded else "differs" if case.recorded else "new"
        print(f"{verdict:8}{time.monotonic() - start:5.1f} s  {case.id}", flush=True)
        differing += verdict != "same"
        if verdict == "differs":
            print(difference(case.recorded, result), flush=True)
        if verdict != "same" and not arguments.check:
            casefile.store(case, result)
    print(f"{len(cases) - differing} of {len(cases)} cases are as they were recorded")
    return 1 if differing and arguments.check else 0


def difference(recorded, fresh):
    old, new = (casefile.render_result(one).splitlines(keepends=True) for one in (recorded, fresh))
    return "".join(difflib.unified_diff(old, new, "recorded", "fresh"))


def _is_named(case, pattern):
    return any(fnmatch.fnmatchcase(name, pattern) for name in (case.subject, case.name, case.id))


def _prepare(configuration):
    """Gives ids that the normaliser knows, and has Slurm keep comments and the account `lab`."""
    for entity in (["account", "lab"], ["user", "root", "account=lab"]):
        subprocess.run(["sacctmgr", "-i", "add", *entity], stdout=subprocess.DEVNULL, check=False)
    with open(configuration, "a") as file:
        print(f"FirstJobId={FIRST_JOB_ID}\nAccountingStoreFlags=job_comment", file=file)
    subprocess.run(["scontrol", "reconfigure"], check=True)
    # A first job shows that the setting took, and that the nodes have read it too.
    first = subprocess.check_output(["srun", "-Q", "-N2", "printenv", "SLURM_JOB_ID"], timeout=120)
    assert int(first.split()[0]) >= FIRST_JOB_ID, first


if __name__ == "__main__":
    sys.exit(main())
