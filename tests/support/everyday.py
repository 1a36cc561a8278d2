"""What people do with a cluster on any day, for tests that vary who serves or who asks."""

import json
import subprocess
from functools import partial
from pathlib import Path

from tests.support.cluster import PATIENCE_S, eventually

CLIENT_SCRIPT = """
import muster
client = muster.Client()
job = client.submit({"command": "echo from python", "resources": {"cpu": 0.01}})
pieces = [one.data for one in client.logs(job, follow=True) if isinstance(one, muster.Output)]
print(b"".join(pieces).decode().strip(), client.wait(job).state, len(client.why(job)))
"""


class Everyday:
    """Each method does one thing and checks it. `program` is the `muster` that does the asking."""

    def __init__(self, cluster, program=None):
        self._cluster, self._program = cluster, program or cluster.command[-1]
        self._muster = partial(cluster.muster, program=program)
        self._json = partial(cluster.json, program=program)

    def run_log_and_stop(self):
        ran = self._run("--", "sh", "-c", "echo out; echo err >&2; exit 3", status=3)
        assert (ran.stdout, "err\n" in ran.stderr) == ("out\n", True)
        name = self._run("-d", "--", "sh", "-c", "echo up; exec sleep 600").stdout.strip()
        eventually(lambda: self._muster("logs", name).stdout == "up\n")
        assert self._json("stop", name)[0]["state"] == "stopped"

    def run_a_gang(self):
        ran = self._run("--gang", "--count", "2", "--", "sh", "-c", "echo $RANK of $WORLD_SIZE")
        assert sorted(ran.stdout.splitlines()) == ["[0] 0 of 2", "[1] 1 of 2"]

    def upload(self):
        (code := self._cluster.work / "code" / "deep").mkdir(parents=True, exist_ok=True)
        (code / "message").write_text("shipped\n")
        ran = self._run("--upload", "--", "sh", "-c", "cat deep/message; pwd", cwd=code.parent)
        message, directory = ran.stdout.splitlines()
        assert (message, directory == str(code.parent)) == ("shipped", False)

    def serve_update_and_scale(self):
        service = {"name": "daily", "kind": "service", "command": "exec sleep 600", "ports": ["a"]}
        service |= {"health": {"command": "true"}, "update": {"linger": "1ms"}}
        for action, keys in (("created", {}), ("unchanged", {}), ("updated", {"env": {"A": "b"}})):
            applied = self._json("apply", "-", stdin=json.dumps(service | keys).encode())
            assert [one["action"] for one in applied] == [action]
            self._muster("wait", "daily")
        self._muster("scale", "daily", "2")
        eventually(lambda: len(self._json("endpoints", "daily")) == 2)
        self._muster("delete", "daily")

    def explain_and_list(self):
        name = self._muster("run", "-d", "--cpu", "900", "--", "true").stdout.strip()
        eventually(lambda: self._json("why", name)[0]["reason"] == "never_fits")
        for words in ("jobs", "ps --all", "nodes", "events", f"why {name}", "usage", "token list"):
            assert self._muster(*words.split()).stdout
        self._muster("stop", name)
        assert "no job" in self._muster("logs", "absent", status=1).stderr

    def use_a_volume(self):
        self._muster("volume", "create", "daily", "--size", "1M")
        self._run("--volume", "daily", "--", "sh", "-c", "touch $VOLUME_DAILY/file")
        (volume,) = [one for one in self._json("volumes") if one["name"] == "daily"]
        assert Path(volume["path"], "file").exists()
        self._muster("volume", "delete", "daily")

    def use_python(self):
        command = [Path(self._program).with_name("python"), "-c", CLIENT_SCRIPT]
        options = {"env": self._cluster.env, "cwd": self._cluster.work, "timeout": PATIENCE_S}
        assert subprocess.check_output(command, **options) == b"from python succeeded 1\n"

    def do_all(self):
        self.run_log_and_stop()
        self.run_a_gang()
        self.upload()
        self.serve_update_and_scale()
        self.explain_and_list()
        self.use_a_volume()
        self.use_python()

    def _run(self, *words, **options):
        return self._muster("run", "--cpu", "0.01", *words, **options)
