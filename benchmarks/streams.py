"""A keystroke's echo, bytes through `exec`, and what a flood of them does to heartbeats.

.venv/bin/python -m benchmarks.streams
"""

import contextlib
import subprocess
import time
from itertools import pairwise
from statistics import median, quantiles

from tests.support.cluster import Cluster
from tests.support.terminal import Terminal

MIB = 1024
KEYS = 500
FLOODS, FLOOD_S = 16, 30


def echo_ms(cluster: Cluster, *command: str) -> str:
    """The terminal on the node echoes each key; ours is raw."""
    with Terminal(cluster, *command, "--", "sh", "-c", "echo ready; cat >/dev/null") as terminal:
        terminal.expect("ready")
        while terminal.is_restored:
            time.sleep(0.01)
        times = []
        for _ in range(KEYS):
            time.sleep(0.01)
            began = time.perf_counter()
            terminal.type("x")
            terminal.expect("x")
            times.append((time.perf_counter() - began) * 1000)
        terminal.type("\n\x04")
        terminal.exit_code()
    return f"{median(times):.2f}; {quantiles(times, n=100)[98]:.2f}"


def mib_a_second(cluster: Cluster, pipeline: str) -> str:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        counted = subprocess.check_output(pipeline, shell=True, env=cluster.env)
        times.append(time.perf_counter() - began)
        assert int(counted) == MIB * 2**20
    return f"{MIB / median(times):.0f}"


def latest_beat_ms(cluster: Cluster, floods: int) -> str:
    """By how much the longest time between two renewals of the node's lease passes 3 seconds."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    flooding = [cluster.start("exec", "host", "cat", "/dev/zero", **options) for _ in range(floods)]
    lease, seen = cluster.home / "agents" / "node" / "lease", dict[bytes, float]()
    until = time.monotonic() + FLOOD_S
    while (now := time.monotonic()) < until:
        seen.setdefault(lease.read_bytes(), now)
        time.sleep(0.005)
    assert all(one.poll() is None for one in flooding)
    for one in flooding:
        one.kill()
    return f"{(max(b - a for a, b in pairwise(list(seen.values())[1:])) - 3) * 1000:.0f}"


def measure(*, tls: bool) -> dict[str, str]:
    with contextlib.closing(Cluster()) as cluster:
        cluster.start_server()
        joining = ("--join", cluster.address, "--token", cluster.token("node")) if tls else ()
        cluster.start_agent("node", *joining)
        cluster.env |= (
            {"MUSTER_ADDRESS": cluster.address, "MUSTER_TOKEN": cluster.token("admin")}
            if tls
            else {}
        )
        cluster.apply(
            {"name": "host", "kind": "service", "exclusive": True, "command": "sleep 999"}
        )
        zeros = f"head -c {MIB}M /dev/zero"
        return {
            "Echo in `shell`, ms: median; 99th percentile": echo_ms(cluster, "shell"),
            "Echo in `exec --tty`": echo_ms(cluster, "exec", "host", "--tty"),
            "Out of `exec`, MiB/s": mib_a_second(cluster, f"muster exec host -- {zeros} | wc -c"),
            "Into `exec`, MiB/s": mib_a_second(cluster, f"{zeros} | muster exec host -i -- wc -c"),
            "The latest heartbeat when idle, ms": latest_beat_ms(cluster, 0),
            f"With {FLOODS} streams at full speed": latest_beat_ms(cluster, FLOODS),
        }


def main() -> None:
    plain, secure = measure(tls=False), measure(tls=True)
    print("| | Plain | TLS on both hops |")
    for name, figure in plain.items():
        print(f"| {name} | {figure} | {secure[name]} |")


if __name__ == "__main__":
    main()
