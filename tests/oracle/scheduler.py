"""The real kube-scheduler, set up to say where a pod fits and to bind nothing.

A filter extender is sent the nodes that passed every built-in filter. This one notes them and
refuses them all, so the cluster stays as it is and no probe bears on another.
"""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support import needs

REFUSAL = "passed every filter"


class _Filter(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        nodes = asked["NodeNames"]
        self.server.passed[asked["Pod"]["metadata"]["name"]] = sorted(nodes)
        self.send_response(200)
        self.end_headers()
        refusals = dict.fromkeys(nodes, REFUSAL)
        self.wfile.write(json.dumps({"NodeNames": [], "FailedNodes": refusals}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def kube_scheduler(plane):
    """Yields a dictionary that fills with the feasible nodes of each pod that has any."""
    program = needs.program("kube-scheduler")
    with (
        _extender() as extender,
        open(plane.directory / "kube-scheduler.log", "wb") as log,
    ):
        config = _write_config(plane, extender.server_port)
        # Port 0 turns its own server off, which by default listens on every address.
        command = [program, f"--config={config}", "--bind-address=127.0.0.1", "--secure-port=0"]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield extender.passed
            finally:
                process.kill()


@contextmanager
def _extender():
    with HTTPServer(("127.0.0.1", 0), _Filter) as server:
        server.passed = {}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _write_config(plane, extender_port):
    access = json.loads(plane.kubeconfig.read_text())
    access["users"][0]["user"]["token"] = plane.token  # The administrator's, in place of Muster's.
    kubeconfig = plane.directory / "kubeconfig-admin"
    kubeconfig.write_text(json.dumps(access))
    url = f"http://127.0.0.1:{extender_port}"
    # After a refusal, a post-filter would evict pods and take allocations from claims.
    plugins = {"postFilter": {"disabled": [{"name": "*"}]}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [{"schedulerName": "muster", "plugins": plugins}],
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    path = plane.directory / "kube-scheduler.json"
    path.write_text(json.dumps(config))
    return path
