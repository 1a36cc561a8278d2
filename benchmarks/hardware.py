"""GPU packing on the openb trace, and the speed of the exact fit.

.venv/bin/python -m benchmarks.hardware [--seeds N] [CASE...]
"""

import argparse
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import mean, median

import msgspec
import numpy as np

from benchmarks import openb
from benchmarks.engine import simulate
from muster.documents.job import read_job
from muster.model.hardware import Core, Gpu, Hardware, NumaNode
from muster.model.placement import request_of
from muster.scheduler.hardware.fit import fit
from muster.scheduler.hardware.machine import Machine

POD_LISTS = ["default", "gpuspec33", "multigpu50", "gpushare100", "cpu250"]


def through_simulate(path: Path, nodes: list[dict], jobs: list[dict]) -> tuple[list[bool], float]:
    """Which jobs were placed, and how many were decided a second."""
    path.write_bytes(msgspec.json.encode([*nodes, *jobs]))
    run = simulate(path, all_must_fit=False)
    placements = msgspec.json.decode(path.with_suffix(".out").read_bytes())["placements"]
    return [one["node"] is not None for one in placements], run.per_second


def described(node: openb.Node) -> dict:
    has = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}Mi", "gpu": node.gpus}
    return {"kind": "node", "name": node.name, "resources": has | {"gpu_model": node.model}}


def as_job(number: int, pod: openb.Pod) -> dict:
    asks = {"cpu": f"{max(pod.cpu_milli, 1)}m", "gpu": pod.demand / 1000, "gpu_model": pod.models}
    memory = {"memory": f"{pod.memory_mib}Mi"} if pod.memory_mib else {}
    return {"name": f"pod-{number}", "command": "x", "resources": asks | memory}


def best_fit(nodes: list[openb.Node], pods: list[openb.Pod]) -> list[bool]:
    """The published baseline, which shares no code with Muster. It proves the method."""
    cpu = np.array([node.cpu_milli for node in nodes])
    memory = np.array([node.memory_mib for node in nodes])
    cards = np.array([[1000] * node.gpus + [0] * (8 - node.gpus) for node in nodes])
    of_model = {
        m: np.array([not m or n.model in m for n in nodes]) for m in {p.models for p in pods}
    }
    placed = []
    for pod in pods:
        fits = (cpu >= pod.cpu_milli) & (memory >= pod.memory_mib) & of_model[pod.models]
        fits &= (cards >= pod.gpu_milli).sum(axis=1) >= pod.gpus
        left = (cpu - pod.cpu_milli) / 128_000 + (cards.sum(axis=1) - pod.demand) / 8000
        node = np.where(fits, left, np.inf).argmin()
        placed.append(bool(fits[node]))
        if fits[node]:
            tightest = np.where(cards[node] >= pod.gpu_milli, cards[node], 2000).argsort()
            cards[node, tightest[: pod.gpus]] -= pod.gpu_milli
            cpu[node] -= pod.cpu_milli
            memory[node] -= pod.memory_mib
    return placed


def packing(path: Path, pod_list: str, seeds: int) -> str:
    nodes = openb.read_nodes()
    capacity = 1000 * sum(node.gpus for node in nodes)
    ours, baseline, speeds = [], [], []
    for seed in openb.SEEDS[:seeds]:
        pods = openb.arrivals(pod_list, seed, capacity)
        jobs = [as_job(number, pod) for number, pod in enumerate(pods)]
        placed, speed = through_simulate(path, list(map(described, nodes)), jobs)
        ours.append(openb.allocated_percent(pods, placed, capacity))
        baseline.append(openb.allocated_percent(pods, best_fit(nodes, pods), capacity))
        speeds.append(speed)
    result = f"{mean(ours):.2f}% ({min(ours):.2f} to {max(ours):.2f})"
    return f"{result}; best fit {mean(baseline):.2f}%; {median(speeds):,.0f} a second"


def single_numa(path: Path) -> str:
    has = {"cpu": 128, "memory": "512G", "numa_nodes": 2, "threads_per_core": 2}
    nodes = [{"kind": "node", "name": "n", "count": 5000, "resources": has}]
    shapes = [
        {"cores": c, "memory": f"{c * g}G", "numa": "single"}
        for c in (1, 2, 4, 8, 16)
        for g in (1, 2, 4, 8)
    ]
    jobs = [{"name": f"j{n}", "command": "x", "resources": shapes[n % 20]} for n in range(20_000)]
    runs = [through_simulate(path, nodes, jobs) for _ in range(3)]
    assert all(runs[0][0])
    return f"{median(speed for _, speed in runs):,.0f} a second"


def fit_on_34_nodes() -> str:
    """Every node has cores and memory, which is harder than a GB200, where two do."""
    zones, rng = range(34), Random(0)
    distances = [tuple((b, 10 + 4 * abs(a - b)) for b in zones) for a in zones]
    hardware = Hardware(
        tuple(NumaNode(zone, 16 * 2**30, distances[zone]) for zone in zones),
        tuple(Core((n, n + 272), n // 8, n // 4) for n in range(272)),
        tuple(Gpu(n, f"u{n}", "x", 0, 4 * n, (n ^ 1,)) for n in range(8)),
    )
    took_ms = []
    for _ in range(100):
        machine = Machine(hardware, {"cpu": 544_000, "memory": 34 * 16 * 2**30})
        for _ in range(8):
            cores = rng.choice([1, 3, 8, 20, 64, 200])
            asks = {
                "cores": cores,
                "memory": f"{cores * rng.randint(1, 2)}G",
                "gpu": rng.choice([0, 1, 4]),
            }
            shape = request_of(read_job({"name": "j", "command": "x", "resources": asks})).shape
            samples = []
            for _ in range(5):
                began = time.perf_counter()
                grant = fit(machine, shape, 544_000, {})
                samples.append(1000 * (time.perf_counter() - began))
            took_ms.append(median(samples))
            if not isinstance(grant, str):
                machine.hold(grant, 1)
    return f"median {median(took_ms):.2f} ms, slowest request {max(took_ms):.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--seeds", type=int, default=len(openb.SEEDS))
    arguments = parser.parse_args()
    cases = {
        name: lambda path, name=name: packing(path, name, arguments.seeds) for name in POD_LISTS
    }
    cases |= {"single-numa": single_numa, "34-nodes": lambda path: fit_on_34_nodes()}
    for name in arguments.cases or cases:
        with tempfile.TemporaryDirectory() as directory:
            print(f"{name}: {cases[name](Path(directory, 'input.json'))}", flush=True)


if __name__ == "__main__":
    main()
