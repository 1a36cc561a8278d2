import zlib
from contextlib import closing
from functools import partial

import pytest

from tests.slurm.cluster import SlurmCluster


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster()) as cluster:
        cluster.start_all()
        yield cluster


@pytest.fixture
def sh(slurm, request):
    """Runs a script of bash, in a directory that is the test's own."""
    cwd = slurm.work / f"{zlib.crc32(request.node.name.encode()):x}"
    return partial(slurm.run, "/bin/bash", "-c", cwd=cwd)
