"""A server and three agents, each in a network namespace of its own, joined by a bridge."""

import contextlib
import os
import subprocess

from tests.support import needs
from tests.support.cluster import Cluster, eventually

SERVER = "10.99.0.1:7420"
NODES = "abc"
_DROP_EVERYTHING = """table inet cut {
    chain in { type filter hook input priority 0; iifname eth0 drop; }
    chain out { type filter hook postrouting priority 0; oifname eth0 drop; }
}"""


class Machine(Cluster):
    def __init__(self):
        super().__init__()
        self.holder = subprocess.Popen([needs.program("unshare"), "--net", "sleep", "infinity"])
        own = os.readlink("/proc/self/ns/net")
        eventually(lambda: os.readlink(f"/proc/{self.holder.pid}/ns/net") != own)
        self.enter = [needs.program("nsenter"), f"--net=/proc/{self.holder.pid}/ns/net"]
        self.command[:0] = self.enter
        self.ip("link set lo up")

    def ip(self, *lines):
        self._feed([needs.program("ip"), "-batch", "-"], "\n".join(lines))

    def cut_off(self):
        self._feed([needs.program("nft"), "-f", "-"], _DROP_EVERYTHING)

    def heal(self):
        self._feed([needs.program("nft"), "-f", "-"], "flush ruleset")

    def _feed(self, command, text):
        subprocess.run([*self.enter, *command], input=f"{text}\n".encode(), check=True)

    def stop_jobs(self):
        pass  # `Network` does, through the command: the test itself cannot reach the server.

    def close(self):
        with self.holder:
            self.holder.kill()
        super().close()


class Network:
    def __init__(self, *server_flags):
        needs.root("make network namespaces")
        self._stack = contextlib.ExitStack()
        self._server_flags = server_flags
        self.machines, self.agents = {}, {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            hub = self.hub = stack.enter_context(contextlib.closing(Machine()))
            hub.ip("link add br0 type bridge", "addr add 10.99.0.1/24 dev br0", "link set br0 up")
            self.start_server()
            token = hub.token("node")
            for number, name in enumerate(NODES, 2):
                machine = self.machines[name] = stack.enter_context(contextlib.closing(Machine()))
                hub.ip(
                    f"link add to-{name} type veth peer name eth0 netns {machine.holder.pid}",
                    f"link set to-{name} master br0 up",
                )
                machine.ip(f"addr add 10.99.0.{number}/24 dev eth0", "link set eth0 up")
                self.start_agent(name, "--token", token)
            stack.callback(self._end_work)
            self.until_nodes_are("ready", *NODES)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def start_server(self):
        log = ["--log-file", self.hub.work / "server.log"]
        self.server = self.hub.start(
            "server", "--listen", "0.0.0.0:7420", *self._server_flags, *log
        )
        eventually(lambda: self.hub.muster("nodes", status=None).returncode == 0)

    def start_agent(self, name, *flags):
        machine = self.machines[name]
        log = ["--log-file", machine.work / "agent.log"]
        self.agents[name] = machine.start("agent", "--join", SERVER, "--name", name, *flags, *log)

    def until_nodes_are(self, state, *names):
        def in_that_state():
            nodes = self.hub.json("nodes")
            connected = state == "ready"
            return {n["name"] for n in nodes if (n["state"], n["connected"]) == (state, connected)}

        eventually(lambda: in_that_state() >= set(names))

    def delete_jobs(self):
        if names := [job["name"] for job in self.hub.json("jobs")]:
            self.hub.muster("delete", *names)

    def _end_work(self):
        """Also after a test that failed half way."""
        for process in (self.server, *self.agents.values()):
            process.kill()
            process.wait()
        self.start_server()
        for name, machine in self.machines.items():
            machine.heal()
            self.start_agent(name)
        self.delete_jobs()
