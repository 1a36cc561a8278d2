"""Runs inside the guest of `test_containers_on_v2.py`, and prints what it found."""

import contextlib
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from muster import Client, MusterError, Output
from muster.client.admin import AdminClient
from muster.home import Home
from muster.model.api.access import CREATE_TOKEN, TokenBody

CGROUPS = Path("/sys/fs/cgroup")
IMAGE = "localhost/busybox:test"
ANN = 1000
HOMES = {0: "/root", ANN: "/home/ann"}
ADDRESS = "127.0.0.1:7420"
MUSTER = [sys.executable, "-m", "muster"]
STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "/var/lib/images"\nrunroot = "/run/images"\n'
FILES = {
    "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nann:x:{ANN}:{ANN}::/home/ann:/bin/sh\n",
    "/etc/group": f"root:x:0:\nann:x:{ANN}:\n",
    "/etc/subuid": "ann:100000:65536\n",
    "/etc/subgid": "ann:100000:65536\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/resolv.conf": "",
    "/etc/containers/policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
    "/etc/containers/storage.conf": STORAGE,
    # An initramfs cannot be pivoted away from.
    "/etc/containers/containers.conf": '[engine]\nruntime = "runc"\nno_pivot_root = true\n',
}


def start_agent(name, uid):
    """Alone in a cgroup that is its user's, as systemd would delegate it."""
    (cgroup := CGROUPS / name).mkdir()
    for path in (cgroup, *cgroup.glob("cgroup.*")):
        os.chown(path, uid, uid)
    env = os.environ | {"MUSTER_TOKEN": admin.call(CREATE_TOKEN, TokenBody("node")).token}
    subprocess.Popen(
        [*MUSTER, "agent", "--name", name, "--join", ADDRESS, "--log-level", "error"],
        env=env | {"HOME": HOMES[uid]},
        preexec_fn=lambda: become(uid, cgroup),  # noqa: PLW1509
    )
    wait_for(lambda: any(one.name == name and one.connected for one in next(admin.nodes())))


def become(uid, cgroup):
    (cgroup / "cgroup.procs").write_text("0")
    os.setgid(uid)
    os.setuid(uid)


def set_up_podman():
    for path in ("/etc/containers", "/home/ann", "/run", "/var/tmp", "/dev/shm"):
        Path(path).mkdir(parents=True, exist_ok=True)
    for path, text in FILES.items():
        Path(path).write_text(text)
    for path in ("/tmp", "/var/tmp"):
        os.chmod(path, 0o1777)
    for path in ("/usr/bin/newuidmap", "/usr/bin/newgidmap"):
        os.chmod(path, 0o4755)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/dev/shm"], check=True)
    os.chown("/home/ann", ANN, ANN)
    with tarfile.open("/image.tar", "w") as tar:
        tar.add("/bin/busybox", "bin/sh")
    for user, home in HOMES.items():
        env = os.environ | {"HOME": home}
        command = ["podman", "import", "--quiet", "/image.tar", IMAGE]
        subprocess.run(command, env=env, user=user, group=user, stdout=sys.stderr, check=True)


def wait_for(condition):
    for _ in range(1500):
        with contextlib.suppress(MusterError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise TimeoutError


def outgrow(client, node):
    """It says where it is, and then takes more memory than it may."""
    script = "cat /proc/self/cgroup; grep Cpus_allowed_list /proc/self/status; "
    script += "exec dd if=/dev/zero of=/dev/null bs=300M"
    job = {"command": ["sh", "-c", script], "image": IMAGE, "workdir": "/"}
    job |= {"resources": {"cores": 1, "memory": "150M"}, "placement": {"nodes": f"node={node}"}}
    submitted = client.submit(job, must_fit=True)
    pieces = [one.data for one in client.logs(submitted, follow=True) if isinstance(one, Output)]
    (instance,) = client.instances(submitted)
    facts = ("attempt_id", "reason", "cpu_ids")
    return {name: getattr(instance, name) for name in facts} | {"said": b"".join(pieces).decode()}


set_up_podman()
(CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +cpuset +pids")
subprocess.Popen([*MUSTER, "server", "--listen", ADDRESS, "--log-level", "error"])
admin = AdminClient(lambda: Home().find_servers(None, None))
ann = Client(
    ADDRESS, wait_for(lambda: admin.call(CREATE_TOKEN, TokenBody("user", user="ann"))).token
)
start_agent("roots", 0)
start_agent("anns", ANN)
found = {
    "root": outgrow(Client(), "roots"),
    "ann through root": outgrow(ann, "roots"),
    "ann": outgrow(ann, "anns"),
}
print(json.dumps(found))
