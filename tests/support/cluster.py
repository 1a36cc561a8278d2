"""Drives the installed command against real daemons, in a home of their own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil

from muster.home import holder_of, is_locked
from tests.support import needs

MUSTER = str(Path(sys.executable).with_name("muster"))
NOBODY = 65534
PATIENCE_S = 60


def eventually(probe, patience_s=PATIENCE_S):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + patience_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"never true: {probe.__code__}"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until_file(name):
    """Shell that holds a job until the test makes this file."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


class Cluster:
    def __init__(self, *, ordinary=False, home=None, work=None):
        self.work = work or Path(tempfile.mkdtemp(prefix="muster-test-"))
        self.home = home or self.work / "home"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "MUSTER_HOME": str(self.home),
            "HOME": str(self.work),
        }
        self.command = [MUSTER]
        self._children = []
        if ordinary and os.geteuid() == 0:
            # It may read anything, since Python itself may be under /root, but it writes as nobody.
            self.command[:0] = [
                needs.program("setpriv"),
                *(f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
                *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
            ]
            os.chown(self.work, NOBODY, NOBODY)

    def start(self, *arguments, env=None, program=None, **options):
        """Starts a command. `program` is another installation's `muster`, to use for this one."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.work} | options
        command = [*self.command[:-1], program or self.command[-1], *map(str, arguments)]
        child = subprocess.Popen(command, env=self.env | (env or {}), **options)
        self._children.append(child)
        return child

    def muster(self, *arguments, status=0, stdin=b"", text=True, **options):
        child = self.start(*arguments, stdin=subprocess.PIPE, **options)
        out, err = child.communicate(stdin, timeout=2 * PATIENCE_S)
        assert b"Traceback" not in err
        assert status in (None, child.returncode), (arguments, out[-2000:], err[-2000:])
        if text:
            out, err = out.decode(), err.decode()
        return subprocess.CompletedProcess(arguments, child.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.muster(*arguments, "-o", "json", **options).stdout)

    def detach(self, name, script, *flags):
        self.muster("run", "-d", "--name", name, "--cpu", "0.01", *flags, "--", "sh", "-c", script)

    def apply(self, *jobs, flags=(), status=0):
        return self.muster("apply", *flags, "-", stdin=json.dumps(jobs).encode(), status=status)

    def api(self, method, path, body=None, token=None, headers=None):
        token = (self.home / "token").read_text().strip() if token is None else token
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with contextlib.closing(HTTPConnection(self.address, timeout=PATIENCE_S)) as connection:
            bearer = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request(method, path, data, bearer | (headers or {}))
            response = connection.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.loads(response.read()) if is_json else response.read()

    def token(self, role, *flags):
        return self.muster("token", "create", "--role", role, *flags).stdout.strip()

    def instances(self, job):
        status, page = self.api("GET", f"/v1/instances?job={job}")
        return page["items"] if status == 200 else []

    def when(self, job, state, count=1):
        """The job's instances, once `count` of them are in that state."""

        def matching():
            found = [one for one in self.instances(job) if one["state"] == state]
            return found if len(found) >= count else None

        return eventually(matching)

    def lines_of(self, name, count=1):
        """The lines of a file that a job writes, once there are that many."""
        path = self.work / name
        eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
        return path.read_text().splitlines()

    @property
    def address(self):
        return (self.home / "server" / "address").read_text().strip()

    def is_listening(self):
        return is_locked(str(self.home / "server" / "address"))

    def start_server(self, *flags, **options):
        server = self.start("server", *flags, "--log-file", self.work / "server.log", **options)

        def answers():
            assert server.poll() is None, server.stderr.read()
            with contextlib.suppress(OSError):
                return self.is_listening() and self.api("GET", "/v1/nodes")[0] == 200

        eventually(answers)
        return server

    def start_agent(self, name="node", *flags, **options):
        log = self.work / f"agent-{name}.log"
        agent = self.start("agent", "--name", name, *flags, "--log-file", log, **options)

        def joined():
            assert agent.poll() is None, agent.stderr.read()
            nodes = self.api("GET", "/v1/nodes")[1]["items"]
            return any(node["name"] == name and node["connected"] for node in nodes)

        eventually(joined)
        return agent

    def pid_of(self, daemon):
        if daemon == "server":
            return holder_of(str(self.home / "server"))
        (directory,) = (self.home / "agents").iterdir()
        return holder_of(str(directory))

    def kill(self, *daemons):
        for pid in [self.pid_of(daemon) for daemon in daemons]:
            os.kill(pid, signal.SIGKILL)
            eventually(lambda pid=pid: not is_alive(pid))
        # Other threads, and with them the lock, can outlast the main one by a moment.
        eventually(lambda: not any(map(self.pid_of, daemons)))

    def stop_jobs(self):
        if (self.home / "up").exists():
            self.muster("down")
        elif self.pid_of("server"):
            for job in self.api("GET", "/v1/jobs")[1]["items"]:
                self.api("POST", f"/v1/jobs/{job['id']}/stop")
                self.api("GET", f"/v1/jobs/{job['id']}/wait?until=finished&timeout_ms=5000")

    def close(self):
        try:
            self.stop_jobs()
        finally:
            for child in reversed(self._children):
                child.terminate()
                with child:
                    pass
        logs = [*self.work.glob("*.log"), *self.home.glob("*.log"), *self.home.glob("*.stderr")]
        tracebacks = [text for log in logs if "Traceback" in (text := log.read_text())]
        shutil.rmtree(self.work)
        assert not tracebacks, "\n".join(tracebacks)
