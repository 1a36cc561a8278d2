from contextlib import closing

import pytest

from tests.slurm.normaliser import FIRST_JOB_ID
from tests.support.cluster import Cluster


class SlurmCluster(Cluster):
    """Like the one that the cases were recorded on. Its jobs' user has no login on its nodes."""

    def __init__(self):
        super().__init__(ordinary=True)
        self.bin = self.work / "bin"

    def start_all(self):
        self.start_server()
        (self.work / "cards").write_text("{model: A100, count: 2}")
        for name in ("n1", "n2"):
            self.start_agent(name, "--cpu", 4, "--memory", "4Gi", "--devices", self.work / "cards")
        self.muster("slurm", "install", self.bin)
        numbers = {"name": "first", "command": "true", "count": FIRST_JOB_ID - 1, "numbered": True}
        self.api("POST", "/v1/jobs", {"job": numbers, "on_hold": True})
        self.muster("delete", "first")
        self.access = {"MUSTER_ADDRESS": self.address, "MUSTER_TOKEN": self.token("admin")}


@pytest.fixture(scope="module")
def slurm():
    with closing(SlurmCluster()) as cluster:
        cluster.start_all()
        yield cluster
