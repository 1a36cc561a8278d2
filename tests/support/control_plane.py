"""A real etcd and kube-apiserver on loopback, with RBAC on, and Muster under its shipped role."""

import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

import yaml

from muster.kube.groups import PLUGINS, VERSIONS
from muster.server.net import certificates
from tests.support import needs
from tests.support.cluster import eventually

TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
GROUPS = {api: f"/apis/{api}/{v}/namespaces/default/podgroups" for api, v in VERSIONS.items()}
AT_ONCE = {"gracePeriodSeconds": 0}


class ApiError(OSError):
    pass


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ControlPlane:
    def __init__(self):
        self.programs = [needs.program(name) for name in ("etcd", "kube-apiserver")]
        self.directory = Path(tempfile.mkdtemp(prefix="muster-kube-"))
        self.port, self.etcd_url = free_port(), f"http://127.0.0.1:{free_port()}"
        self.token = secrets.token_hex(16)
        self.api_server_starts = 0
        made = certificates.make(["127.0.0.1"], "", "")
        for name in ("authority", "certificate", "key"):
            (self.directory / name).write_text(made[name])
        (self.directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        self.tls = ssl.create_default_context(cadata=made["authority"])
        self.processes = {}

    def __enter__(self):
        try:
            peer = f"http://127.0.0.1:{free_port()}"
            self._start(
                self.programs[0],
                *("--data-dir=etcd", "--unsafe-no-fsync=true", f"--initial-cluster=default={peer}"),
                *(
                    f"--listen-client-urls={self.etcd_url}",
                    f"--advertise-client-urls={self.etcd_url}",
                ),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            )
            self.start_api_server()
            self.apply(needs.REPOSITORY / "deploy/kubernetes/rbac.yaml")
            self.kubeconfig = self.kubeconfig_for(self.port)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for name in list(self.processes):
            self.kill(name)
        shutil.rmtree(self.directory)

    def start_api_server(self):
        self.api_server_starts += 1
        self._start(
            self.programs[1],
            *(
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
            ),
            *(
                "--tls-cert-file=certificate",
                "--tls-private-key-file=key",
                "--token-auth-file=tokens",
            ),
            *(
                "--authorization-mode=RBAC",
                "--anonymous-auth=false",
                f"--etcd-servers={self.etcd_url}",
            ),
            *("--service-account-key-file=certificate", "--service-account-signing-key-file=key"),
            *(
                f"--service-account-issuer=https://127.0.0.1:{self.port}",
                "--endpoint-reconciler-type=none",
            ),
            # No controller runs, so nothing would make accounts or take these taints off.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
        )

        def is_ready():
            assert self.processes["kube-apiserver"].poll() is None
            with suppress(OSError, HTTPException):
                return self.text("GET", "/readyz") and self.text(
                    "GET", "/api/v1/namespaces/default"
                )

        eventually(is_ready)

    def start_controllers(self, *names):
        """Those of the controller manager, which then serves nothing and leads without a lease."""
        access = json.loads(self.kubeconfig.read_text())
        access["users"][0]["user"]["token"] = self.token
        (kubeconfig := self.directory / "kubeconfig-controllers").write_text(json.dumps(access))
        self._start(
            needs.program("kube-controller-manager"),
            *(f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--kube-api-qps=200"),
            *("--bind-address=127.0.0.1", "--secure-port=0", "--pvclaimbinder-sync-period=1s"),
            "--controllers=" + ",".join(f"{name}-controller" for name in names),
            f"--flex-volume-plugin-dir={self.directory}/plugins",
        )

    def define_pod_groups(self):
        """Only scheduler-plugins' has its status as a subresource, so that both ways are tested."""
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        for api, name in VERSIONS.items():
            version = {"name": name, "served": True, "storage": True, "schema": schema}
            version["subresources"] = {"status": {}} if api == PLUGINS else {}
            names = {"plural": "podgroups", "kind": "PodGroup"}
            spec = {"group": api, "scope": "Namespaced", "names": names, "versions": [version]}
            self.call("POST", CRD, {"metadata": {"name": f"podgroups.{api}"}, "spec": spec})

        def are_served():
            with suppress(ApiError):
                return all(self.call("GET", path) for path in GROUPS.values())

        eventually(are_served)

    def kill(self, name):
        with self.processes.pop(name) as process:
            process.kill()

    def kubeconfig_for(self, port):
        accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
        self.muster_token = self.call("POST", f"{accounts}/muster/token", {"spec": {}})["status"][
            "token"
        ]
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "authority"}
        config = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "muster", "user": {"token": self.muster_token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "muster"}}],
            "current-context": "it",
        }
        path = self.directory / f"kubeconfig-{port}"
        path.write_text(json.dumps(config))
        return path

    def text(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        with closing(
            HTTPSConnection("127.0.0.1", self.port, timeout=60, context=self.tls)
        ) as https:
            https.request(method, path, body and json.dumps(body), headers)
            response = https.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise ApiError(f"{method} {path}: {response.status} {text[:500]}")
        return text

    def call(self, method, path, body=None):
        return json.loads(self.text(method, path, body))

    def items(self, path):
        return {item["metadata"]["name"]: item for item in self.call("GET", path)["items"]}

    def apply(self, path, query=""):
        for one in yaml.safe_load_all(Path(path).read_text()):
            group = "/api/v1" if one["apiVersion"] == "v1" else f"/apis/{one['apiVersion']}"
            namespace = one["metadata"].get("namespace")
            within = f"/namespaces/{namespace}" if namespace else ""
            self.call("POST", f"{group}{within}/{one['kind'].lower()}s{query}", one)

    def _start(self, program, *flags):
        name = Path(program).name
        with open(self.directory / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                [program, *flags], cwd=self.directory, stdout=log, stderr=log
            )
