"""Run by test_clients.py, in a Python that has submitit."""

import os
import sys
import time

import submitit


def where():
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks, job.hostnames[job.node]


class Counter(submitit.helpers.Checkpointable):
    """It ends only in a second run, to which submitit hands its state at the time limit."""

    runs = 0

    def __call__(self):
        self.runs += 1
        while self.runs == 1:
            time.sleep(0.1)
        return self.runs, os.environ["SLURM_RESTART_COUNT"]


executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, slurm_partition="main", slurm_array_parallelism=2)
if sys.argv[1] == "array":
    jobs = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
    print(executor.cluster, [job.result() for job in jobs], [job.job_id[-2:] for job in jobs])
elif sys.argv[1] == "nodes":
    executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=1, mem_gb=1)
    print(executor.submit(where).results())
else:
    executor.update_parameters(timeout_min=1, slurm_signal_delay_s=int(sys.argv[2]))
    print(executor.submit(Counter()).result())
