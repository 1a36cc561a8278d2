"""Runs inside the guest of `test_guest.py`, and prints what it found."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from msgspec.structs import asdict

from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.home import Home
from muster.model.api.logs import LogQuery, Output

CGROUPS = Path("/sys/fs/cgroup")
client = AdminClient(lambda: Home().find_servers(None, None))


def start(*arguments, cgroup=CGROUPS):
    cgroup.mkdir(exist_ok=True)
    script = f'echo 0 > {cgroup}/cgroup.procs; exec "$@"'
    return subprocess.Popen(["sh", "-c", script, "-", sys.executable, "-m", "muster", *arguments])


def node_named(name):
    for _ in range(1500):
        with contextlib.suppress(MusterError):
            for node in next(client.nodes()):
                if node.name == name and node.connected:
                    return node
        time.sleep(0.1)
    raise TimeoutError(name)


def run(name, command, **keys):
    client.submit({"name": name, "command": command, **keys}, must_fit=True)
    events = list(client.calls.log_events(name, LogQuery(follow=True)))
    output = b"".join(event.data for event in events if isinstance(event, Output)).decode()
    (instance,) = next(client.instance_pages(name, fold=False))
    return asdict(instance) | {"output": output, "started_at": None, "finished_at": None}


(CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +cpuset +pids")
start("server", "--log-level", "error")
start("agent", "--name", "alone", "--log-level", "error", cgroup=CGROUPS / "delegated")
found = {"alone": node_named("alone").enforcement}
own = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); pwd; cat cpu.weight memory.max"
found["limits"] = run("limits", own, resources={"cpu": 0.5, "memory": "32M"})
found["hog"] = run("hog", "dd if=/dev/zero of=/dev/null bs=100M", resources={"memory": "32M"})
found["careless"] = run(
    "careless", f"{own} pids.max /proc/self/oom_score_adj /proc/$PPID/oom_score_adj"
)
run("leaver", "trap '' TERM; setsid sleep 600 & true", grace="10ms")
found["left"] = subprocess.run(
    ["pidof", "sleep"], capture_output=True, text=True, check=False
).stdout

where = "grep allowed_list /proc/self/status; head -1 /proc/self/numa_maps"
escape = f"taskset -p ff $$ >/dev/null; {where}"
client.submit({"name": "sharer", "command": "sleep 600", "resources": {"cpu": 0.5}}, must_fit=True)
holder = {"name": "holder", "command": "sleep 600", "resources": {"cores": 1, "memory": "64M"}}
client.submit(holder, must_fit=True)
found["pinned"] = run("pinned", escape, resources={"cores": 2, "memory": "64M", "numa": "single"})
found["share"] = run("share", escape, resources={"cpu": 0.5})
found["holder"] = next(client.instance_pages("holder", fold=False))[0].cpu_ids
found["pinned_hog"] = run(
    "hog", "dd if=/dev/zero of=/dev/null bs=100M", resources={"cores": 1, "memory": "32M"}
)
for name in ("sharer", "holder"):
    client.calls.poll(client.stop(name, wait=False).id, "finished", 20)

Path("/cards").write_text("[{model: A, device: /dev/full}, {model: B, device: /dev/random}]")
start(
    "agent",
    "--name",
    "cards",
    "--devices",
    "/cards",
    "--log-level",
    "error",
    cgroup=CGROUPS / "cards",
)
found["cards"] = node_named("cards").enforcement
opens = (
    "echo $CUDA_VISIBLE_DEVICES; for n in full random; do head -c 0 /dev/$n 2>&- && echo $n; done"
)
found["fenced"] = run("fenced", opens, resources={"gpu": 1, "gpu_model": "B"})

(CGROUPS / "shared").mkdir()
(CGROUPS / "shared" / "cgroup.procs").write_text("0")
start("agent", "--name", "sharing", "--cpu", "9", "--log-level", "error", cgroup=CGROUPS / "shared")
found["sharing"] = node_named("sharing").enforcement
found["unlimited"] = run("unlimited", "cat /proc/self/cgroup", resources={"cpu": 9})
bound = {"resources": {"cores": 2, "numa": "single"}, "placement": {"nodes": "node=sharing"}}
found["without_cpuset"] = run("bound", where, **bound)
print(json.dumps(found))
