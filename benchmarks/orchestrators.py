"""Muster and Nomad behind one interface: a server and an agent each, with their state on disk."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path

import psutil

NOMAD_SETTINGS = Path(__file__).resolve().parents[2] / "shared" / "tools" / "nomad"
SLOTS = 50


def wait_until(
    condition: Callable[[], object], timeout_s: float = 600, poll_s: float = 0.01
) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(poll_s)


class Orchestrator:
    name: str
    port: int
    headers: dict[str, str]
    env: dict[str, str]
    status_command: list[str]

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.daemons: list[psutil.Popen] = []

    def start_daemon(self, *command: str) -> None:
        with open(self.directory / f"daemon-{len(self.daemons)}.log", "w") as log:
            self.daemons.append(psutil.Popen(command, env=self.env, stdout=log, stderr=log))

    def call(self, method: str, path: str, body: object = None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        connection.request(method, path, body and json.dumps(body), self.headers)
        response = connection.getresponse()
        text = response.read()
        connection.close()
        if response.status >= 300:
            raise ConnectionError(f"{method} {path}: {response.status} {text[:300]!r}")
        return json.loads(text)

    def wait_for_node(self) -> None:
        def answers() -> bool:
            try:
                return self.has_node()
            except OSError:
                return False

        wait_until(answers, 60)

    def has_node(self) -> bool:
        raise NotImplementedError

    def close(self) -> None:
        for daemon in reversed(self.daemons):
            daemon.terminate()
            try:
                daemon.wait(30)
            except psutil.TimeoutExpired:  # A Nomad client that was restarted may never end.
                daemon.kill()


class Muster(Orchestrator):
    name = "Muster"
    port = 7420

    def __init__(self, directory: Path, slots: int = SLOTS, **env: str) -> None:
        super().__init__(directory)
        muster = str(Path(sys.executable).with_name("muster"))
        self.env = {"PATH": os.environ["PATH"], "MUSTER_HOME": str(directory)} | env
        self.status_command = [muster, "ps"]
        self.start_daemon(muster, "server", "--listen", f"127.0.0.1:{self.port}")
        wait_until((directory / "server" / "address").exists, 60)
        self.headers = {"Authorization": f"Bearer {(directory / 'token').read_text().strip()}"}
        self.start_daemon(muster, "agent", "--cpu", str(slots))
        self.wait_for_node()

    def has_node(self) -> bool:
        return any(node["connected"] for node in self.call("GET", "/v1/nodes")["items"])

    def submit(self, name, command, *, count=1, slots=1.0, service=False, tuned=False) -> None:
        job = {"name": name, "command": command, "count": count, "resources": {"cpu": slots}}
        self.call("POST", "/v1/jobs", {"job": job | {"kind": "service" if service else "task"}})

    def wait_for_success(self, name: str, count: int) -> None:
        job = self.call("GET", f"/v1/jobs/{name}/wait?until=finished&timeout_ms=300000")
        assert job["succeeded"] == count, job

    def is_running(self, name: str, count: int = 1) -> bool:
        instances = self.call("GET", f"/v1/instances?job={name}")["items"]
        return sum(one["state"] == "running" for one in instances) == count

    def remove(self, name: str) -> None:
        self.call("POST", f"/v1/jobs/{name}/stop")
        self.call("GET", f"/v1/jobs/{name}/wait?until=finished")


class Nomad(Orchestrator):
    """Only inside `sandbox`, and only with the settings that turn off its probes."""

    name = "Nomad"
    port = 4646
    MHZ_A_SLOT = 100

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.headers, self.env = {}, {"PATH": os.environ["PATH"], "CHECKPOINT_DISABLE": "1"}
        self.status_command = ["nomad", "job", "status"]
        capacity = directory / "capacity.hcl"
        capacity.write_text(f"client {{ cpu_total_compute = {SLOTS * self.MHZ_A_SLOT} }}")
        for role, extra in (("server", []), ("client", [capacity])):
            files = [NOMAD_SETTINGS / "nomad-common.hcl", NOMAD_SETTINGS / f"nomad-{role}.hcl"]
            flags = [f"-config={file}" for file in [*files, *extra]]
            self.start_daemon("nomad", "agent", *flags, f"-data-dir={directory / role}")
            if role == "server":
                wait_until(self._has_leader, 60)
        self.wait_for_node()

    @staticmethod
    def version() -> str:
        return subprocess.check_output(["nomad", "version"], text=True).splitlines()[0]

    def _has_leader(self) -> bool:
        try:
            return bool(self.call("GET", "/v1/status/leader"))
        except OSError:
            return False

    def has_node(self) -> bool:
        return any(node["Status"] == "ready" for node in self.call("GET", "/v1/nodes"))

    def submit(self, name, command, *, count=1, slots=1.0, service=False, tuned=False) -> None:
        task = {
            "Name": "main",
            "Driver": "raw_exec",
            "Config": {"command": command[0], "args": command[1:]},
            "Resources": {"CPU": round(slots * self.MHZ_A_SLOT), "MemoryMB": 32},
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
        }
        group = {"Name": "main", "Count": count, "Tasks": [task], "EphemeralDisk": {"SizeMB": 10}}
        if tuned:
            group["RestartPolicy"] = {"Attempts": 100, "Delay": 1, "Interval": 60 * 10**9}
        job = {"ID": name, "Type": "service" if service else "batch", "TaskGroups": [group]}
        self.call("POST", "/v1/jobs", {"Job": job})

    def wait_for_success(self, name: str, count: int) -> None:
        wait_until(lambda: self._summary(name)["Complete"] >= count, poll_s=0.1)

    def is_running(self, name: str, count: int = 1) -> bool:
        allocations = self.call("GET", f"/v1/job/{name}/allocations")
        tasks = [(one["TaskStates"] or {}).get("main", {}) for one in allocations]
        return sum(task.get("State") == "running" for task in tasks) == count

    def remove(self, name: str) -> None:
        self.call("DELETE", f"/v1/job/{name}")
        wait_until(
            lambda: not any(map(self._summary(name).get, ("Running", "Starting"))), poll_s=0.1
        )

    def _summary(self, name: str) -> dict[str, int]:
        return self.call("GET", f"/v1/job/{name}/summary")["Summary"]["main"]


@contextlib.contextmanager
def running(kind: type[Muster] | type[Nomad], **options) -> Iterator[Orchestrator]:
    directory = Path(tempfile.mkdtemp(prefix="benchmark-"))
    with contextlib.closing(kind(directory, **options)) as system:
        yield system
    for partition in psutil.disk_partitions(all=True):
        if partition.mountpoint.startswith(str(directory)):
            subprocess.run(["umount", partition.mountpoint], check=False)
    shutil.rmtree(directory)


def chosen(description: str) -> tuple[type[Orchestrator], ...]:
    """By the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--no-nomad", action="store_true")
    if parser.parse_args().no_nomad:
        return (Muster,)
    if not (shutil.which("nomad") and NOMAD_SETTINGS.is_dir()):
        parser.error(f"needs nomad on PATH and its settings in {NOMAD_SETTINGS}")
    return Muster, Nomad
