"""A Muster cluster like the Slurm one that the cases were recorded on."""

import os
import pwd
import re
import subprocess
from dataclasses import replace

from tests.slurm.normaliser import FIRST_JOB_ID
from tests.slurm.runner import COMMANDS, run_case
from tests.support.cluster import NOBODY, Cluster

# Muster words its messages in its own way, and its nodes write nothing into a job's files.
_MESSAGE = re.compile(rf"^(({'|'.join(COMMANDS)}|muster|slurmstepd[-\w]*): |Try \"s).*\n", re.M)
# The recorded cluster has a default for memory, and Muster hides the cards of a job with none.
_DEFAULTS = re.compile(r"^(SLURM_MEM_PER_CPU=256|CUDA_VISIBLE_DEVICES=)\n", re.M)
_ROW_OF_A_STEP = re.compile(r"^ *<JOB\d+>(_\d+)?\.\d+[| ].*\n", re.M)


class SlurmCluster(Cluster):
    """Its user is an ordinary one, whose jobs have no login on its nodes."""

    def __init__(self):
        super().__init__(ordinary=True)
        self.bin = self.work / "bin"
        self.user = pwd.getpwuid(os.geteuid() or NOBODY).pw_name

    def start_all(self):
        self.start_server()
        (self.work / "cards").write_text("{model: A100, count: 2}")
        for name in ("n1", "n2"):
            self.start_agent(name, "--cpu", 4, "--memory", "4Gi", "--devices", self.work / "cards")
        self.muster("slurm", "install", self.bin)
        numbers = {"name": "first", "command": "true", "count": FIRST_JOB_ID - 1, "numbered": True}
        self.api("POST", "/v1/jobs", {"job": numbers, "on_hold": True})
        self.muster("delete", "first")
        token = self.token("admin", "--user", self.user)
        self.access = {"MUSTER_ADDRESS": self.address, "MUSTER_TOKEN": token}

    def run(self, *command, cwd, status=0):
        """Runs a user's program, with the eight commands on its PATH."""
        cwd.mkdir(exist_ok=True)
        os.chown(cwd, pwd.getpwnam(self.user).pw_uid, -1)
        path = f"{self.bin}:{os.path.dirname(command[0])}:/usr/bin:/bin"
        env = self.access | {"PATH": path, "HOME": str(cwd), "USER": self.user}
        options = {"cwd": cwd, "env": env, "capture_output": True, "text": True, "timeout": 300}
        done = subprocess.run([*self.command[:-1], *command], check=False, **options)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-5000:]
        return done

    def run_case(self, case):
        env = self.access | {"NO_ROWS_FOR_STEPS": "1"}
        result = run_case(case, self.bin, env, self.user, self.command[:-1])
        assert "GAVE UP" not in result.stderr
        return comparable(result)


def comparable(result):
    """Leaves out standard error, and whatever else is meant to differ in every case."""

    def cleaned(text):
        for pattern in (_MESSAGE, _DEFAULTS, _ROW_OF_A_STEP):
            text = pattern.sub("", text)
        return text.replace("(unfulfilled)", "")

    files = {name: cleaned(text) for name, text in result.files.items()}
    return replace(result, stdout=cleaned(result.stdout), stderr="", files=files)
