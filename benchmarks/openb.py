"""The openb GPU trace (Weng et al., ATC'23), and the arrivals that its published results use."""

import csv
from pathlib import Path
from random import Random
from typing import NamedTuple

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "openb"
LOAD = 1.3
SEEDS = range(42, 52)


class Node(NamedTuple):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class Pod(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int  # Of each card.
    models: tuple[str, ...]

    @property
    def demand(self) -> int:
        return self.gpus * self.gpu_milli


def read_nodes() -> list[Node]:
    with (DATA / "openb_node_list_gpu_node.csv").open() as file:
        return [
            Node(
                row["sn"],
                int(row["cpu_milli"]),
                int(row["memory_mib"]),
                int(row["gpu"]),
                row["model"],
            )
            for row in csv.DictReader(file)
        ]


def arrivals(pod_list: str, seed: int, capacity_milli: int) -> list[Pod]:
    """The list shuffled, and then drawn from or cut down until it asks for 130% of the cards."""
    with (DATA / f"openb_pod_list_{pod_list}.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["name"])
    numbers = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    pods = [
        Pod(
            *(int(row[key]) for key in numbers),
            tuple(sorted(set(filter(None, row.get("gpu_spec", "").split("|"))))),
        )
        for row in rows
    ]
    rng, target = Random(seed), LOAD * capacity_milli
    arrived = rng.sample(pods, len(pods))
    demand = sum(pod.demand for pod in arrived)
    if demand > target:
        while demand > target:
            demand -= arrived.pop(rng.randrange(len(arrived))).demand
        return arrived
    while demand + (pod := rng.choice(pods)).gpu_milli <= target:
        arrived.append(pod)
        demand += pod.demand
    return arrived


def allocated_percent(pods: list[Pod], placed: list[bool], capacity_milli: int) -> float:
    """The mean over the steps at which what has arrived rounds to 130% of the cards."""
    arrived, allocated, samples = 0, 0, []
    for pod, fitted in zip(pods, placed, strict=True):
        arrived += pod.demand
        allocated += pod.demand * fitted
        if round(100 * arrived / capacity_milli) == round(100 * LOAD):
            samples.append(100 * allocated / capacity_milli)
    return sum(samples) / len(samples)
