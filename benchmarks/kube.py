"""Pods bound a second by `muster kube` and by kube-scheduler, on one API server.

.venv/bin/python -m benchmarks.kube [--nodes N] [--pods N] [SCENARIO ...]

`claims` gives each pod a resource claim for one GPU. `gangs` compares Muster with itself, on the
same pods with PodGroups and without, since kube-scheduler has no gangs.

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
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from benchmarks import kube_workloads as workloads
from benchmarks.orchestrators import wait_until

sys.path.append(str(Path(__file__).resolve().parents[2] / "shared" / "tools" / "kube"))
import baseline
from control_plane import ApiError, ControlPlane, control_plane

PLAIN_SCENARIOS = ["basic", "spread", "anti-affinity"]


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


@contextmanager
def cluster_of(nodes: int) -> Iterator[ControlPlane]:
    with control_plane() as plane:
        posts = [("/api/v1/nodes", baseline.make_node(index)) for index in range(nodes)]
        asyncio.run(baseline.post_all(plane.api, posts))
        yield plane


def assert_all_bound(plane: ControlPlane) -> None:
    assert not plane.api.call("GET", f"{baseline.PODS}?fieldSelector=spec.nodeName%3D")["items"]


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: median(one[key] for one in rounds) for key in rounds[0]}


def print_ratio(scenario: str, ours: dict[str, float], theirs: dict[str, float]) -> None:
    shown = {key: theirs[key] for key in ("pods_per_s", "peak_rss_mib")}
    times = ours["pods_per_s"] / theirs["pods_per_s"]
    print(f"{scenario}: kube-scheduler {shown}; Muster is {times:.1f} x", flush=True)


def compare_plain(scenarios: list[str], given: argparse.Namespace) -> None:
    with cluster_of(given.nodes) as plane:
        create_pods(plane, given.pods, "basic", "nobody")
        ceiling = baseline.measure_binding(plane, given.pods, given.nodes, 64)["pods_per_s"]
        print(f"The API server takes {ceiling:,.0f} bindings a second.", flush=True)
        for scenario in scenarios:
            rounds = []
            for _ in range(given.rounds):
                create_pods(plane, given.pods, scenario, "muster")
                rounds.append(measure_muster(plane, given.pods))
                assert_all_bound(plane)
            ours = medians(rounds)
            print(
                f"{scenario}: Muster {ours}, {ours['pods_per_s'] / ceiling:.0%} of that", flush=True
            )
            if not given.only_muster:
                create_pods(plane, given.pods, scenario, "default-scheduler")
                theirs = baseline.measure_scheduler(plane, given.pods, 0, 300)
                print_ratio(scenario, ours, theirs)


@contextmanager
def cluster_with_claims(nodes: int, pods: int, scheduler: str) -> Iterator[ControlPlane]:
    """A new one for each run: an allocated claim has a finalizer that nothing here would remove."""
    with cluster_of(nodes) as plane:
        posts = [workloads.device_class()]
        posts += [workloads.resource_slice(index, f"node-{index}") for index in range(nodes)]
        for index in range(pods):
            pod = baseline.make_pod(index, "basic")
            pod["spec"]["schedulerName"] = scheduler
            posts += workloads.with_claim(pod)
        asyncio.run(baseline.post_all(plane.api, posts))
        time.sleep(3)
        yield plane


def assert_own_devices(plane: ControlPlane) -> None:
    """Every bound pod has a card of its node to itself, or else the speed means nothing."""
    claims = plane.api.call("GET", workloads.CLAIMS)["items"]
    statuses = {claim["metadata"]["name"]: claim["status"] for claim in claims}
    taken = set()
    for pod in plane.api.call("GET", baseline.PODS)["items"]:
        if node := pod["spec"].get("nodeName"):
            status = statuses[pod["metadata"]["name"]]
            (result,) = status["allocation"]["devices"]["results"]
            assert result["pool"] == node, status
            assert (node, result["device"]) not in taken, status
            assert [user["uid"] for user in status["reservedFor"]] == [pod["metadata"]["uid"]]
            taken.add((node, result["device"]))


def compare_claims(given: argparse.Namespace) -> None:
    nodes = given.claim_nodes
    pods = min(given.pods, nodes * workloads.GPUS_PER_NODE)
    rounds = []
    for _ in range(given.rounds):
        with cluster_with_claims(nodes, pods, "muster") as plane:
            rounds.append(measure_muster(plane, pods))
            assert_all_bound(plane)
            assert_own_devices(plane)
    ours = medians(rounds)
    print(f"claims: Muster {ours}, for {pods:,} pods on {nodes:,} nodes", flush=True)
    if not given.only_muster:
        with cluster_with_claims(nodes, pods, "default-scheduler") as plane:
            print_ratio("claims", ours, baseline.measure_scheduler(plane, pods, 0, 300))


def install_pod_groups(plane: ControlPlane) -> None:
    def is_served() -> bool:
        try:
            return bool(plane.api.call("GET", workloads.GROUPS))
        except ApiError:
            return False

    plane.api.call("POST", *workloads.pod_group_definition())
    wait_until(is_served)


def create_gangs(plane: ControlPlane, gangs: int, size: int, *, grouped: bool) -> None:
    """In place of the last run's. The members of a gang have one shape, as a job's workers do."""
    plane.api.call("DELETE", baseline.PODS, {"gracePeriodSeconds": 0})
    plane.api.call("DELETE", workloads.GROUPS)
    posts = []
    for gang in range(gangs):
        name = f"gang-{gang}"
        if grouped:
            posts.append(workloads.pod_group(name, size))
        for member in range(size):
            pod = baseline.make_pod(gang, "basic")
            pod["metadata"]["name"] = f"{name}-{member}"
            pod["spec"]["schedulerName"] = "muster"
            if grouped:
                pod["metadata"]["labels"][workloads.GROUP_LABEL] = name
            posts.append((baseline.PODS, pod))
    asyncio.run(baseline.post_all(plane.api, posts))
    time.sleep(3)


def compare_gangs(given: argparse.Namespace) -> None:
    """The two take turns, so that a drift in the machine's speed falls on both."""
    rounds: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    with cluster_of(given.nodes) as plane:
        install_pod_groups(plane)
        for grouped in [False, True] * given.rounds:
            create_gangs(plane, given.gangs, given.gang_size, grouped=grouped)
            rounds[grouped].append(measure_muster(plane, given.gangs * given.gang_size))
            assert_all_bound(plane)
    alone, together = medians(rounds[False]), medians(rounds[True])
    share = together["pods_per_s"] / alone["pods_per_s"]
    print(f"gangs: Muster without groups {alone}", flush=True)
    print(f"gangs: Muster with groups {together}, {share:.0%} of that", flush=True)


def main() -> None:
    known = [*PLAIN_SCENARIOS, "claims", "gangs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--claim-nodes", type=int, default=1000, help="the nodes of `claims`")
    parser.add_argument("--gangs", type=int, default=100)
    parser.add_argument("--gang-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=1, help="of Muster; the median is shown")
    parser.add_argument("--only-muster", action="store_true")
    parser.add_argument("scenarios", nargs="*", default=known, help=", ".join(known))
    given = parser.parse_args()
    if unknown := set(given.scenarios) - set(known):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if plain := [name for name in given.scenarios if name in PLAIN_SCENARIOS]:
        compare_plain(plain, given)
    if "claims" in given.scenarios:
        compare_claims(given)
    if "gangs" in given.scenarios:
        compare_gangs(given)


if __name__ == "__main__":
    main()
