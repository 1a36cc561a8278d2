"""Pods bound a second by `muster kube` and by kube-scheduler, on one API server.

.venv/bin/python -m benchmarks.kube [--nodes N] [--pods N]

The control plane, the objects and kube-scheduler's measurement are those of ../shared/tools/kube.
"""

import argparse
import asyncio
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from benchmarks.orchestrators import wait_until

sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "tools" / "kube"))
import baseline
from control_plane import ControlPlane, control_plane


def create_pods(plane: ControlPlane, count: int, scenario: str, scheduler: str) -> None:
    """In place of the last run's. Their events stay, as they would in a cluster."""
    plane.api.call("DELETE", baseline.PODS, {"gracePeriodSeconds": 0})
    pods = [baseline.make_pod(index, scenario) for index in range(count)]
    for pod in pods:
        pod["spec"]["schedulerName"] = scheduler
    asyncio.run(baseline.post_all(plane.api, [(baseline.PODS, pod) for pod in pods]))
    time.sleep(3)


def measure_muster(plane: ControlPlane, pods: int) -> dict[str, float]:
    """Timed as kube-scheduler is: from the last sample before its first attempt."""
    with tempfile.TemporaryDirectory() as home:
        command = [
            Path(sys.executable).with_name("muster"),
            "kube",
            "--kubeconfig",
            plane.kubeconfig,
        ]
        command += ["--no-leader-election", "--log-file", f"{home}/log"]
        with subprocess.Popen(command, env=os.environ | {"MUSTER_HOME": home}) as muster:
            try:
                wait_until((address := Path(home, "kube", "address")).exists)

                def sample() -> tuple[float, dict[str, float]]:
                    at = time.monotonic()
                    with urlopen(f"http://{address.read_text().strip()}/metrics") as response:
                        found = re.findall(
                            r"^muster_kube_(\w+) (\S+)$", response.read().decode(), re.M
                        )
                    return at, {name: float(value) for name, value in found}

                began, now = sample()
                while now["bound_total"] < pods:
                    time.sleep(0.25 if 0 < now["bound_total"] < 0.9 * pods else 0.05)
                    at, now = sample()
                    began = began if now["placing_seconds_total"] else at
                took_s = time.monotonic() - began
                return {
                    "pods_per_s": pods / took_s,
                    "peak_rss_mib": baseline.peak_rss_mib(muster.pid),
                    "placing_ms": 1000 * now["placing_seconds_total"] / pods,
                }
            finally:
                muster.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=1, help="of Muster; the median is shown")
    parser.add_argument("--only-muster", action="store_true")
    parser.add_argument("scenarios", nargs="*", default=["basic", "spread", "anti-affinity"])
    given = parser.parse_args()
    with control_plane() as plane:
        nodes = [("/api/v1/nodes", baseline.make_node(index)) for index in range(given.nodes)]
        asyncio.run(baseline.post_all(plane.api, nodes))
        create_pods(plane, given.pods, "basic", "nobody")
        ceiling = baseline.measure_binding(plane, given.pods, given.nodes, 64)["pods_per_s"]
        print(f"The API server takes {ceiling:,.0f} bindings a second.", flush=True)
        for scenario in given.scenarios:
            rounds = []
            for _ in range(given.rounds):
                create_pods(plane, given.pods, scenario, "muster")
                rounds.append(measure_muster(plane, given.pods))
                assert not plane.api.call("GET", f"{baseline.PODS}?fieldSelector=spec.nodeName%3D")[
                    "items"
                ]
            ours = {key: median(one[key] for one in rounds) for key in rounds[0]}
            print(
                f"{scenario}: Muster {ours}, {ours['pods_per_s'] / ceiling:.0%} of that", flush=True
            )
            if not given.only_muster:
                create_pods(plane, given.pods, scenario, "default-scheduler")
                theirs = baseline.measure_scheduler(plane, given.pods, 0, 300)
                shown = {key: theirs[key] for key in ("pods_per_s", "peak_rss_mib")}
                times = ours["pods_per_s"] / theirs["pods_per_s"]
                print(f"{scenario}: kube-scheduler {shown}; Muster is {times:.1f} x", flush=True)


if __name__ == "__main__":
    main()
