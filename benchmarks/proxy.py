"""What `muster proxy` adds to a request, and how many it can pass, beside HAProxy.

.venv/bin/python -m benchmarks.proxy

It needs `haproxy` and `wrk` on PATH. The service is another HAProxy, which answers by itself.
"""

import argparse
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from statistics import median

from tests.support.cluster import Cluster
from tests.support.control_plane import free_port
from tests.support.needs import REPOSITORY
from tests.support.traffic import start_proxy, until_served

ANSWERING = """
defaults
    mode http
    timeout client 1m
frontend answer
    bind "127.0.0.1:$PORT_HTTP"
    http-request return status 200 content-type text/plain string hello
"""
MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


def measure(port: int, connections: int, seconds: int) -> tuple[float, float, float]:
    """The median and the 99th percentile in milliseconds, and requests a second."""
    flags = ("-t1", f"-c{connections}", f"-d{seconds}s", "--latency")
    said = subprocess.check_output(["wrk", *flags, f"http://127.0.0.1:{port}/"], text=True)
    assert "Non-2xx" not in said, said
    assert "Socket errors" not in said, said
    found = (re.search(rf" {share}% +([0-9.]+)(\w+)", said) for share in (50, 99))
    middle, high = (float(each[1]) * MILLISECONDS[each[2]] for each in found)
    return middle, high, float(said.partition("Requests/sec:")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    given = parser.parse_args()
    with closing(Cluster()) as cluster, ExitStack() as stack:
        haproxy = shutil.which("haproxy")
        cluster.env["PATH"] += f":{haproxy.removesuffix('/haproxy')}"
        (cluster.work / "answering").write_text(ANSWERING)
        cluster.muster("up")
        job = {"name": "web", "kind": "service", "command": [haproxy, "-db", "-f", "answering"]}
        cluster.apply(job | {"count": 2, "ports": ["http"], "health": {"http": "/"}})
        cluster.muster("wait", "web")
        ports = {
            "No proxy": cluster.json("endpoints", "web")[0]["ports"]["http"],
            "muster proxy": start_proxy(cluster, "web")[0],
            "muster proxy --tcp": start_proxy(cluster, "web", "--tcp")[0],
            "HAProxy": free_port(),
        }
        recipe = [sys.executable, REPOSITORY / "examples" / "haproxy.py", "web", "http"]
        command = [*recipe, f"127.0.0.1:{ports['HAProxy']}"]
        stack.callback(stack.enter_context(subprocess.Popen(command, env=cluster.env)).terminate)
        until_served(ports["HAProxy"])
        for connections in (1, 32):
            rounds = [
                {name: measure(port, connections, given.seconds) for name, port in ports.items()}
                for _ in range(given.rounds)
            ]
            for name in ports:
                middle, high, rate = map(median, zip(*(one[name] for one in rounds), strict=True))
                figures = f"median {middle:.3f} ms, 99th {high:.2f} ms, {rate:,.0f} a second"
                print(f"{connections:2} at a time, {name:20}{figures}", flush=True)


if __name__ == "__main__":
    main()
