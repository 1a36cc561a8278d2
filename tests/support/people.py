"""Real Unix users, known only to an agent in a mount namespace of its own, and podman for them."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import needs
from tests.support.cluster import Cluster

UIDS = {"ann": 61001, "bob": 61002}
LAB = 61100  # A group that only ann is in.
IMAGE = "localhost/busybox:test"
# As `nvidia-ctk` would describe a card, but with a variable in place of its device files.
_CARD = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu"}
_CARD["devices"] = [{"name": "GPU-b", "containerEdits": {"env": ["CARD=b"]}}]
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
events_logger = "none"
tmp_dir = "{runtime}/tmp"
"""
_STORAGE = """
[storage]
driver = "vfs"
graphroot = "{home}/podman/root"
runroot = "{runtime}/run"
"""


class Lab(Cluster):
    def __init__(self):
        needs.root("run jobs as other users")
        super().__init__()
        self.work.chmod(0o755)
        self.scratch = self.work / "scratch"
        self.scratch.mkdir(0o755)
        lines = {
            "passwd": [f"{n}:x:{uid}:{uid}::{self.work / n}:/bin/sh" for n, uid in UIDS.items()],
            "group": [*(f"{n}:x:{uid}:" for n, uid in UIDS.items()), f"lab:x:{LAB}:ann"],
            **{name: ["ann:7000000:65536"] for name in ("subuid", "subgid")},
        }
        mounts = []
        for name, added in lines.items():
            (self.work / name).write_text(Path("/etc", name).read_text() + "\n".join([*added, ""]))
            mounts.append(f"mount --bind {self.work / name} /etc/{name}")
        (self.work / "cdi.json").write_text(json.dumps(_CARD))
        mounts += [
            "mount -t tmpfs -o mode=755 none /run",
            f"install -D -m 644 {self.work}/cdi.json /run/cdi/a.json",
        ]
        for name, uid in UIDS.items():
            (self.work / name).mkdir(0o700)
            os.chown(self.work / name, uid, uid)
        self.inside = [
            needs.program("unshare"),
            "-m",
            "sh",
            "-ec",
            "; ".join([*mounts, 'exec "$@"']),
            "-",
        ]
        self.tokens = {}

    def open(self):
        self.start_server()
        self.tokens = {name: self.token("user", "--user", name) for name in UIDS}
        self.start_lab_agent()

    def start_lab_agent(self, *flags, cards=None):
        (self.work / "cards").write_text("[{model: T4, uuid: GPU-a}, {model: L4, uuid: GPU-b}]")
        flags += ("--devices", cards or self.work / "cards")
        plain, self.command = self.command, [*self.inside, *self.command]
        try:
            self.agent = self.start_agent("node", "--scratch", self.scratch, "--cpu", "8", *flags)
        finally:
            self.command = plain

    def by(self, user, *arguments, **options):
        env = {"MUSTER_TOKEN": self.tokens[user]} if user in UIDS else {}
        return self.muster(*arguments, env=env, **{"cwd": self.work / user} | options)

    def import_image(self, runtime=None):
        """For ann, and for root, whose settings the agent must be started with.

        A `runtime` directory for ann, under /run, is gone afterwards, as it is after a logout.
        """
        podman, archive = needs.program("podman"), self.work / "busybox.tar"
        with tarfile.open(archive, "w") as tar:
            tar.add(os.path.realpath(needs.program("busybox")), "bin/busybox")
            for name in ("sh", "cat", "id", "sleep", "httpd", "head", "tail", "test"):
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(link)
        (self.work / "root").mkdir()
        for user in ("ann", "root"):
            home = self.work / user
            (settings := home / ".config" / "containers").mkdir(parents=True)
            places = {"home": home, "runtime": (user == "ann" and runtime) or home / "podman"}
            (settings / "containers.conf").write_text(_SETTINGS.format(**places))
            (settings / "storage.conf").write_text(_STORAGE.format(**places))
            subprocess.run(["chown", "-R", str(UIDS.get(user, 0)), home], check=True)
        become = [needs.program("setpriv"), "--reuid=ann", "--regid=ann", "--init-groups"]
        # Her podman's pause process would keep this mount namespace, with its own /run.
        runtime = runtime or self.work / "ann" / "podman"
        session = (
            f'install -d -m 700 -o ann {runtime}; "$@"; kill -9 $(cat {runtime}/tmp/pause.pid)'
        )
        become = ["sh", "-ec", f"{session}; rm {runtime}/tmp/pause.pid", "-", *become]
        for user, prefix in (("ann", become), ("root", [])):
            command = [*self.inside, *prefix, podman, "import", "--quiet", archive, IMAGE]
            env = {"PATH": self.env["PATH"], "HOME": str(self.work / user)}
            env |= self.roots_settings if user == "root" else {}
            subprocess.run(command, env=env, cwd="/", check=True, capture_output=True)

    @property
    def roots_settings(self):
        settings = self.work / "root" / ".config" / "containers"
        return {
            "CONTAINERS_CONF": str(settings / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(settings / "storage.conf"),
        }

    def close(self):
        pauses = [int(file.read_text()) for file in self.work.glob("*/podman/tmp/pause.pid")]
        if (agent := getattr(self, "agent", None)) and agent.poll() is None:
            pauses += [
                int(f.read_text())
                for f in Path(f"/proc/{agent.pid}/root/run").glob("user/*/tmp/pause.pid")
            ]
        try:
            super().close()
        finally:
            for pid in pauses:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()
            shutil.rmtree(self.work, ignore_errors=True)
