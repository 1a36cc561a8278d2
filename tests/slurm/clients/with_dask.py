"""Run by test_clients.py, in a Python that has dask-jobqueue."""

import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def until_jobs(count):
    while (
        subprocess.check_output(["squeue", "--noheader", "--name=dask-worker"]).count(b"\n")
        != count
    ):
        time.sleep(0.2)


if __name__ == "__main__":
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    flags = ["--host", "127.0.0.1", "--no-dashboard"]
    options = {"scheduler_options": on_loopback, "worker_extra_args": flags, "queue": "main"}
    with SLURMCluster(cores=1, memory="1GB", **options) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(sum(client.gather(client.map(abs, range(-10, 0)))))
        for count in (1, 0):
            cluster.scale(jobs=count)
            until_jobs(count)
            print(count)
