"""Runs inside the guest of `test_systemd.py`, and prints what it found."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.home import Home

UNITS = ("muster-server", "muster-agent", "muster-work")
HOG = "dd if=/dev/zero of=/dev/null bs=100M"
os.environ["MUSTER_HOME"] = "/var/lib/muster/server"
client = AdminClient(lambda: Home().find_servers(None, None))


def output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def show(unit, name):
    return output("systemctl", "show", "--value", "-p", name, unit)


def until(condition):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with contextlib.suppress(MusterError):
            if answer := condition():
                return answer
        time.sleep(0.1)
    raise TimeoutError


def node():
    return next(iter(next(client.nodes())), None)


def instance(name):
    return next(client.instance_pages(name, fold=False))[0]


def start(name, then, **resources):
    """It runs `then` once it is released."""
    os.mkfifo(f"/tmp/{name}")
    job = {"name": name, "command": f"read go < /tmp/{name}; {then}"}
    job["resources"] = {"memory": "32M", **(resources or {"cpu": 0.1})}
    client.submit(job)
    return until(lambda: instance(name).pid)


def release(name):
    Path(f"/tmp/{name}").write_text("\n")


def result(name):
    until(lambda: instance(name).finished_at)
    return [instance(name).reason, instance(name).exit_code]


def seen(name):
    """The record, and what the kernel says of that pid."""
    recorded = instance(name)
    process = Path(f"/proc/{recorded.pid}")
    cgroup = Path("/sys/fs/cgroup" + (process / "cgroup").read_text().strip().removeprefix("0::"))
    return {
        "pid": recorded.pid,
        "state": recorded.state,
        "cgroup": str(cgroup),
        "limits": [(cgroup / file).read_text().strip() for file in ("cpu.weight", "memory.max")],
        "cpus": (cgroup / "cpuset.cpus.effective").read_text().strip(),
    }


def restart():
    output("systemctl", "daemon-reload")
    subprocess.run(["systemctl", "restart", "muster-work"], check=False)  # It must refuse.
    output("systemctl", "restart", "muster-agent")
    release("restart-exits")


def stop_and_start():
    keeper = Path(f"/proc/{instance('stop_and_start-exits').pid}/stat").read_text().split()[3]
    output("systemctl", "stop", "muster-agent")
    release("stop_and_start-exits")
    until(lambda: not Path(f"/proc/{keeper}").exists())
    output("systemctl", "daemon-reexec")
    output("systemctl", "start", "muster-agent")


def kill():
    os.kill(int(show("muster-agent", "MainPID")), signal.SIGKILL)
    release("kill-exits")


def runs():
    return [show(unit, "InvocationID") for unit in UNITS]


settings = Path("/etc/muster")
settings.mkdir()
(settings / "server.env").write_text("MUSTER_LISTEN=127.0.0.1:7420\n")
output("systemctl", "enable", "--now", "muster-server")
token = until(lambda: Home().find_servers(None, None))[0].token
(settings / "agent.env").write_text(
    f"MUSTER_ADDRESS=127.0.0.1:7420\nMUSTER_TOKEN={token}\nMUSTER_FLAGS=--name a --label k=v\n"
)
output("systemctl", "enable", "--now", "muster-agent")
until(node)

start("pinned", "exit 3", cores=1)
pid = start("share", "exit 4", cpu=0.5)
found = {
    "before": {name: seen(name) for name in ("pinned", "share")},
    "rlimits": Path(f"/proc/{pid}/limits").read_text(),
    "tasks_max": [show(unit, "TasksMax") for unit in (*UNITS, "muster.slice")],
}
for event in (restart, stop_and_start, kill):
    name = event.__name__
    start(f"{name}-exits", "exit 7")
    start(f"{name}-old", HOG)
    before = runs()
    event()
    exited = result(f"{name}-exits")
    after = runs()
    start(f"{name}-new", HOG)
    found[name] = {
        "restarted": [
            unit for unit, was, now in zip(UNITS, before, after, strict=True) if was != now
        ],
        "exited": exited,
        "old": {job: seen(job) for job in found["before"]},
        "new": seen(f"{name}-new"),
        "enforcement": node().enforcement,
    }
    release(f"{name}-old")
    release(f"{name}-new")
    found[name]["hogs"] = [result(f"{name}-{age}")[0] for age in ("old", "new")]
    found[name]["undisturbed_by_hogs"] = runs() == after

Path("/tmp/index.html").write_text("served")
web = {"name": "web", "kind": "service", "command": "exec httpd -f -h /tmp -p 127.0.0.1:$PORT_HTTP"}
client.submit(web | {"ports": ["http"]})
(settings / "proxy").mkdir()
(settings / "proxy/web.env").write_text(
    f"MUSTER_ADDRESS=127.0.0.1:7420\nMUSTER_TOKEN={token}\n"
    "MUSTER_FLAGS=web --listen 127.0.0.1:80 --hold 5m\n"
)
# The unit has a /tmp of its own, which would hide a checkout that is there.
hidden = [path for path in sys.path if "/tmp/" in path and os.path.isdir(path)]
(extra := Path("/etc/systemd/system/muster-proxy@web.service.d")).mkdir()
(extra / "checkout.conf").write_text(f"[Service]\nBindReadOnlyPaths={' '.join(hidden)}\n")
output("systemctl", "daemon-reload")
output("systemctl", "start", "muster-proxy@web")
found["proxied"] = until(lambda: subprocess.getoutput("wget -qO- 127.0.0.1 2>/dev/null"))
found["nodes"] = json.loads(output("muster", "nodes", "-o", "json"))

before = runs()
holder = int(output("pidof", "sleep"))
os.kill(holder, signal.SIGKILL)
until(lambda: not Path(f"/proc/{holder}").exists())
release("pinned")
found["without_holder"] = {"pinned": result("pinned"), "undisturbed": runs() == before}

output("systemctl", "stop", "muster.slice")
found["slice_stopped"] = {
    "job_is_left": Path(f"/proc/{pid}/cwd").exists(),
    "states": [show(unit, "ActiveState") for unit in UNITS],
}
print(json.dumps(found))
