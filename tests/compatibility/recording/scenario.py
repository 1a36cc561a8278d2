"""Fills a cluster with some of everything that Muster stores, through its commands and routes.

The node `alpha` has most of the work. `beta` is being drained, `silent` is unreachable, and `gone`
has been forgotten. Nothing here depends on the machine: the nodes' hardware is made up.
"""

import json
import os
import signal
import sys
from pathlib import Path

from tests.support.cluster import eventually, until_file

# What ann's jobs print as they fail. It is for her and for admins alone.
PRIVATE = "private-words"
FOR_EVER = "echo started $MUSTER_JOB $MUSTER_INDEX; exec sleep 3600"
REPEATED_REQUEST = {
    "method": "POST",
    "path": "/v1/jobs",
    "body": {"job": {"name": "asked-once", "command": "true", "resources": {"cpu": 900}}},
    "headers": {"Idempotency-Key": "a-key-that-is-used-again"},
}


def job(name, command=FOR_EVER, *, on="alpha", **keys):
    usual = {"workdir": "/", "resources": {"cpu": 0.1}, "placement": {"nodes": f"node={on}"}}
    return {"name": name, "command": command} | usual | keys


def service(name, command=FOR_EVER, **keys):
    return job(name, command, kind="service", **keys)


def hardware_flags(directory):
    """Writes the files of a machine with 8 cores, 2 NUMA nodes and 2 cards, and names them."""
    system = directory / "machine/sys/devices/system"
    files = {"cpu/online": "0-15"}
    for cpu in range(16):
        files[f"cpu/cpu{cpu}/topology/core_cpus_list"] = f"{cpu & ~1}-{cpu | 1}"
    for node, distance in enumerate(["10 20", "20 10"]):
        files[f"node/node{node}/cpulist"] = f"{8 * node}-{8 * node + 7}"
        files[f"node/node{node}/meminfo"] = f"Node {node} MemTotal: 16777216 kB"
        files[f"node/node{node}/distance"] = distance
    for name, text in files.items():
        (system / name).parent.mkdir(parents=True, exist_ok=True)
        (system / name).write_text(text + "\n")
    cards = [{"model": "A100", "count": 2, "memory": "80Gi", "numa_node": 0, "peers": [0, 1]}]
    (directory / "machine/cards.json").write_text(json.dumps(cards))
    return ["--sysfs", directory / "machine", "--devices", directory / "machine/cards.json"]


def start_node(cluster, name, *flags):
    (disk := cluster.work / f"disk-{name}").mkdir(exist_ok=True)
    os.chown(disk, cluster.work.stat().st_uid, -1)
    places = ["--disk", f"{disk}=100G", "--scratch", cluster.work, "--advertise", f"{name}.example"]
    return cluster.start_agent(name, *hardware_flags(cluster.work), *places, *flags)


def start_alpha(cluster):
    plug_in = f"{sys.executable} {Path(__file__).with_name('plug_in.py')}"
    return start_node(cluster, "alpha", "--label", "zone=a", "--provider", plug_in)


def stop(daemon, how=signal.SIGTERM):
    daemon.send_signal(how)
    daemon.wait()


class Scenario:
    def __init__(self, cluster, *server_flags):
        self.cluster, self._server_flags = cluster, server_flags
        self.tokens = {}
        self.files = {"ann": {}, "bob": {}}  # What each has applied and not changed since, by name.

    def play(self):
        """Leaves the daemons running."""
        self.server = self.cluster.start_server(*self._server_flags, "--unreachable-after", "3s")
        self._people()
        self._lost_nodes()
        stop(self.server)
        self.server = self.cluster.start_server(*self._server_flags, "--unreachable-after", "1d")
        self.alpha = start_alpha(self.cluster)
        self._providers()
        self._finished_tasks()
        self._live_tasks()
        self._services()
        self._drain()
        assert self.cluster.api(**REPEATED_REQUEST, token=self.tokens["bob"])[0] < 300

    def end_two_tasks_unheard(self):
        """Stops the daemons. Only the agent sees `unreported` end, and only its keeper `unseen`."""
        stop(self.server)
        self._let_end("unreported")
        stop(self.alpha, signal.SIGKILL)
        self._let_end("unseen")

    def _let_end(self, name):
        (self.cluster.work / name).touch()
        directory = self.cluster.home / "agents/alpha/attempts" / self._unheard[name]
        eventually(lambda: any("ended_at" in one.read_text() for one in directory.glob("*/status")))

    def _as(self, user, *words, **options):
        return self.cluster.muster(*words, env={"MUSTER_TOKEN": self.tokens[user]}, **options)

    def _apply(self, user, *jobs):
        self._as(user, "apply", "-", stdin=json.dumps(jobs).encode())
        self.files[user] |= {one["name"]: one for one in jobs}

    def _job(self, name):
        return self.cluster.api("GET", f"/v1/jobs/{name}")[1]

    def _people(self):
        cluster = self.cluster
        self.tokens["admin"] = (cluster.home / "token").read_text().strip()
        self.tokens["ann"] = cluster.token("user", "--user", "ann", "--name", "ann-laptop")
        self.tokens["bob"] = cluster.token("user", "--user", "bob", "--expires", "90d")
        self.tokens["viewer"] = cluster.token("viewer", "--user", "vic")
        self.tokens["node"] = cluster.token("node")
        self.tokens["revoked"] = cluster.token("admin", "--name", "revoked")
        self.tokens["expired"] = cluster.token("admin", "--expires", "1m")
        cluster.muster("token", "revoke", "revoked")
        ticket = cluster.api("POST", "/v1/tickets", token=self.tokens["viewer"])[1]["token"]
        self.tokens["session"] = cluster.api("POST", "/v1/sessions", token=ticket)[1]["token"]
        cluster.api("POST", "/v1/tickets")
        limits = ["--cpu", "4", "--memory", "8G", "--gpu", "1"]
        cluster.muster("quota", "set", "bob", *limits, "--max-priority", "5")
        cluster.muster("quota", "set", "--everyone", "--max-priority", "10")

    def _lost_nodes(self):
        cluster = self.cluster
        agents = [start_node(cluster, name) for name in ("silent", "gone")]
        tasks = [job("out-of-reach", on="silent"), job("lost", on="gone")]
        self._apply("ann", *tasks, service("stranded", on="silent"))
        cluster.muster("wait", "stranded")
        for one in tasks:
            cluster.when(one["name"], "running")
        stop(agents[1], signal.SIGKILL)
        cluster.when("lost", "unreachable")
        cluster.muster("forget", "gone")
        stop(agents[0], signal.SIGKILL)
        cluster.when("out-of-reach", "unreachable")

    def _providers(self):
        cluster = self.cluster
        for name in ("data", "shard-0", "deleted"):
            self._as("ann", "volume", "create", name, "--size", "1G", "--node", "alpha")
        self._as("ann", "volume", "grow", "data", "--size", "2G", "--id", "grown")
        self._as("ann", "volume", "delete", "deleted")
        cluster.muster("reserve", "alpha", "--user", "bob", "--cpu", "1", "--custom", "matlab=1")
        renewal = ["alpha", "licences", "renew", "year=next", "--hold", "matlab=1"]
        cluster.muster("operate", *renewal, "--id", "renewal", "--detach")

    def _finished_tasks(self):
        cluster = self.cluster
        self._apply("ann", job("twice", "echo first"), job("deleted", "true"))
        cluster.muster("wait", "twice", "deleted")
        tasks = [
            job("twice", ["echo", "second"]),
            job("done", "echo out é; echo err >&2; printf 'no newline'", labels={"team": "a"}),
            job("failed", f"echo {PRIVATE}; exit 3", retries=1),
            job("array", "echo $MUSTER_INDEX; [ $MUSTER_INDEX != 1 ]", count=3, parallel=2),
            job("too-slow", time="200ms", grace="1s"),
            job("not-found", ["no-such-program"]),
            job("after-done", "true", after="done"),
            job("after-failed", "true", after=["done", "failed"]),
            job("gang-done", "echo rank $RANK", gang=True, count=2),
            job("writer", "echo kept > $VOLUME_DATA/file", volumes=["data"]),
            job("stopped"),
        ]
        self._apply("ann", *tasks)
        cluster.when("stopped", "running")
        self._as("ann", "stop", "stopped")
        self._as("ann", "delete", "deleted")
        for one in tasks:
            eventually(lambda one=one: self._job(one["name"])["finished_at"])
        self._as("ann", "rerun", "--failed", "array")
        cluster.muster("wait", "array", status=1)
        for name in ("deleted", "after-failed"):  # Applying these would start them.
            del self.files["ann"][name]

    def _live_tasks(self):
        cluster = self.cluster
        everything = {
            "resources": {
                "cores": 1,
                "memory": "1Gi",
                "gpu": 0.5,
                "gpu_model": "A100",
                "numa": "single",
                "custom": {"matlab": 1, "serial": 1},
            },
            "placement": {
                "nodes": "zone in (a, b)",
                "tolerate": "team=ml",
                "spread": "zone",
                "apart_from": "out-of-reach",
                "near": "self",
                "strategy": "pack",
                "prefer": {"nodes": "zone=a", "spread": "node"},
            },
            "env": {"MODE": "010"},
            "labels": {"tier": "batch"},
            "ports": ["debug"],
            "volumes": ["shard-%i"],
            "priority": 3,
            "preemptible": True,
            "time": "300d",
        }
        running = [
            job("everything", **everything),
            job("sweep", count=50, parallel=2),
            job("gang", gang=True, count=2, retries=1),
            job("spare", revocable=True),
        ]
        for name, code in (("unreported", 0), ("unseen", 7)):
            script = f"echo before; {until_file(cluster.work / name)}; echo after; exit {code}"
            running.append(job(name, script))
        waiting = [
            job("retrying", f"echo {PRIVATE}; exit 1", retries=1000),
            job("after-unreported", "echo at last", after="unreported"),
            job("too-large", resources={"cpu": 900}),
            job("no-room", resources={"gpu": 2}),
            job("no-volume", volumes=["missing"]),
            job("in-image", image="busybox:1", on="nowhere"),
        ]
        self._apply("ann", *running, *waiting)
        self._apply("bob", job("bobs"), job("over-quota", resources={"cpu": 5}))
        (code := cluster.work / "code").mkdir()
        (code / "message").write_text("from the upload\n")
        flags = ["run", "-d", "--upload", "--cpu", "0.1", "--nodes", "node=alpha", "--name"]
        self._as("ann", *flags, "uploaded", "--", "cat", "message", cwd=code)
        cluster.muster("wait", "uploaded")
        (code / "message").write_text("from the second upload\n")
        later = ["upload-waits", "--after", "unreported", "--", "cat", "message"]
        self._as("ann", *flags, *later, cwd=code)
        for one in running:
            cluster.when(one["name"], "running", min(one.get("count", 1), 2))
        self._unheard = {name: self._job(name)["id"] for name in ("unreported", "unseen")}

    def _services(self):
        cluster = self.cluster
        check = {"command": "true", "interval": "1m", "timeout": "1m", "failures": 5}
        names = ["updated", "updating", "rolled-back", "stuck", "scaled", "retired"]
        services = [service(name, count=2, health=check) for name in names]
        services += [service("only-one", exclusive=True), service("idle", count=0)]
        services += [service("web", ports={"http": None}, update={"linger": "1s", "parallel": 2})]
        self._apply("ann", *services)
        cluster.muster("wait", *(one["name"] for one in services))
        failing = check | {"command": f"echo {PRIVATE}; exit 1", "start_within": "1d"}
        self._apply(
            "ann",
            service("updated", count=2, health=check, env={"VERSION": "2"}),
            service("updating", count=2, health=failing, update={"within": "1d"}),
            service("rolled-back", count=2, health=failing, update={"within": "2s"}),
            service("stuck", f"echo {PRIVATE}; exit 1", count=2, update={"rollback": False}),
            service("scaled", count=1, health=check),
        )
        self._as("ann", "stop", "retired")
        eventually(lambda: self._job("rolled-back")["reason"] == "rolled_back")
        eventually(lambda: self._job("stuck")["reason"] == "update_failed")
        cluster.muster("wait", "updated", "scaled")
        for name in ("rolled-back", "retired"):
            del self.files["ann"][name]

    def _drain(self):
        cluster = self.cluster
        beta = start_node(cluster, "beta", "--label", "zone=b", "--taint", "team=ml")
        self._apply("bob", job("draining", placement={"nodes": "zone=b", "tolerate": "team"}))
        cluster.when("draining", "running")
        cluster.muster("drain", "beta", "--reason", "new fans", "--deadline", "300d", "--detach")
        stop(beta)
