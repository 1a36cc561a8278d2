from contextlib import closing

import pytest

from tests.slurm.cluster import SlurmCluster


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster()) as cluster:
        cluster.start_all()
        yield cluster
