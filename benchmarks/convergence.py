"""How soon the record comes true, and what that costs a node that is idle. Nomad is in the run.

sudo .venv/bin/python -m benchmarks.convergence [--no-nomad]
"""

import os
import random
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import sandbox
from benchmarks.one_machine import Bell
from benchmarks.orchestrators import (
    Muster,
    Nomad,
    Orchestrator,
    chosen,
    running,
    wait_until,
)

ROUNDS = 9
AWAY_S = 45
IDLE_S = 120
# An agent that, on SIGUSR1, drops everything from its ledger and tells nobody.
FORGETFUL_AGENT = """
import signal, muster.__main__
from muster.ledger.ledger import Ledger
begin = Ledger.__init__
def begin_forgetfully(self, *arguments):
    begin(self, *arguments)
    signal.signal(signal.SIGUSR1, lambda *_: (self._seen.clear(), self._live.clear()))
Ledger.__init__ = begin_forgetfully
muster.__main__.main()
"""


def vanished_s(system: Orchestrator, bell: Bell) -> float:
    """The process is killed, and so is its parent, which would have told of it."""
    samples = []
    for number in range(ROUNDS):
        system.submit(name := f"vanish-{number}", bell.command("exec sleep 600"))
        process = psutil.Process(bell.wait())
        wait_until(lambda name=name: system.is_running(name))
        began = time.perf_counter()
        process.parent().kill()
        process.kill()
        wait_until(lambda name=name: not system.is_running(name), poll_s=0.002)
        samples.append(time.perf_counter() - began)
        system.remove(name)
    return max(samples)


def runs_after_an_absence(system: Orchestrator) -> int:
    """Of one task, which ends while its agent is dead. Nothing is tuned."""
    ran = system.directory / "ran"
    system.submit("once", ["/bin/sh", "-c", f"echo >> {ran}; sleep 5"])
    wait_until(lambda: system.is_running("once") and ran.exists())
    agent = system.daemons.pop()
    agent.kill()
    agent.wait()
    time.sleep(AWAY_S)
    system.start_daemon(*agent.args)
    time.sleep(30)
    return ran.read_text().count("\n")


def planted_s(system: Muster, bell: Bell) -> float:
    samples = []
    for number in range(ROUNDS):
        system.submit(name := f"planted-{number}", bell.command("exec sleep 600"), slots=0.01)
        pid = bell.wait()
        time.sleep(1 + 3 * random.random())
        began = time.perf_counter()
        system.daemons[-1].send_signal(signal.SIGUSR1)
        job = system.call("GET", f"/v1/jobs/{name}/wait?until=finished")
        samples.append(time.perf_counter() - began)
        assert job["reason"] == "vanished"
        os.kill(pid, signal.SIGKILL)
    return max(samples)


def new_device_ms(system: Muster, bell: Bell) -> float:
    """From a device file appearing, through the example plug-in, until a waiting job runs."""
    samples = []
    for number in range(ROUNDS):
        job = {"name": f"device-{number}", "command": bell.command()}
        system.call("POST", "/v1/jobs", {"job": job | {"resources": {"custom": {"serial": 1}}}})
        time.sleep(0.3 + random.random() / 10)
        began = time.perf_counter()
        (system.directory / "tty").touch()
        bell.wait()
        samples.append(time.perf_counter() - began)
        system.wait_for_success(job["name"], 1)
        (system.directory / "tty").unlink()
        wait_until(
            lambda: (
                not any(n["total"].get("serial") for n in system.call("GET", "/v1/nodes")["items"])
            )
        )
    return 1000 * max(samples)


def idle_bytes_a_second(system: Orchestrator, count: int) -> float:
    """Everything on this namespace's loopback: both ways, with the TLS, TCP and IP headers."""
    name = f"idle-{count}"
    system.submit(name, ["/bin/sleep", "3600"], count=count, slots=0.01, service=True)
    wait_until(lambda: system.is_running(name, count), poll_s=1)
    time.sleep(20)
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    time.sleep(IDLE_S)
    sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
    system.remove(name)
    return sent / IDLE_S


def join_from_afar(system: Muster) -> None:
    """From another home, so that it uses TLS."""
    local = system.daemons.pop()
    local.terminate()
    local.wait()
    token = system.call("POST", "/v1/tokens", {"role": "node"})["token"]
    system.env["MUSTER_HOME"] = str(system.directory / "far")
    flags = ["--join", f"127.0.0.1:{system.port}", "--token", token, "--name", "far", "--cpu", "50"]
    example = Path(__file__).parents[1] / "examples" / "device_files.py"
    flags += [
        "--provider",
        shlex.join([sys.executable, str(example), "serial", f"{system.directory}/tty"]),
    ]
    system.start_daemon(sys.executable, "-c", FORGETFUL_AGENT, "agent", *flags)
    wait_until(lambda: any(n["connected"] for n in system.call("GET", "/v1/nodes")["items"]))


def measure(kind: type[Muster] | type[Nomad]) -> Iterator[tuple[str, float]]:
    with running(kind) as system:
        bell = Bell(system.directory)
        yield "Vanished process noticed, slowest, s", vanished_s(system, bell)
        yield f"Runs of one task, its agent away {AWAY_S} s", runs_after_an_absence(system)
        if isinstance(system, Muster):
            join_from_afar(system)
            yield "New device to a waiting job's start, slowest, ms", new_device_ms(system, bell)
        yield "Idle traffic with 1 instance, bytes/s", idle_bytes_a_second(system, 1)
        if isinstance(system, Muster):
            yield "Idle traffic with 1,000 instances, bytes/s", idle_bytes_a_second(system, 1000)
            yield "Planted difference noticed, slowest, s", planted_s(system, bell)


def main() -> None:
    kinds = chosen(__doc__)
    sandbox.enter()
    for kind in kinds:
        for figure, value in measure(kind):
            print(f"{kind.name}: {figure}: {value:.3g}", flush=True)


if __name__ == "__main__":
    main()
