"""The recordings are what Slurm does."""

import os
import subprocess
import sys
import tempfile

import pytest

from tests.support import needs

SHARDS = 4


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shard", range(1, SHARDS + 1))
def test_a_fresh_recording_equals_the_stored_one(shard):
    needs.root("start Slurm in namespaces")
    for program in ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip"):
        needs.program(program)
    with_slurm = needs.shared("tools/slurm/with-slurm")
    record = [sys.executable, "-m", "tests.slurm.record", "--check", f"--shard={shard}/{SHARDS}"]
    # Databases that start together must not share temporary files. A socket's path must be short.
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(
            [with_slurm, *record],
            cwd=needs.REPOSITORY,
            env={**os.environ, "TMPDIR": scratch},
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stdout + done.stderr
