"""The ways in which `muster kube` is told who it is."""

import base64
import json

import pytest

from tests.support import needs
from tests.support.cluster import eventually
from tests.support.control_plane import NODES, PODS
from tests.support.kube_live import bound, create, log_of, start
from tests.support.kube_objects import node, pod


def test_in_a_pod_it_uses_the_service_account_and_the_manifest_is_valid(plane, home):
    needs.root("mount a service account where a pod has it")
    plane.apply(
        needs.REPOSITORY / "deploy/kubernetes/deployment.yaml", "?dryRun=All&fieldValidation=Strict"
    )
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    fill = f"echo -n {plane.muster_token} > {account}/token"
    fill += f" && cp {plane.directory}/authority {account}/ca.crt"
    script = f'mount -t tmpfs none /var/run && mkdir -p {account} && {fill} && exec "$@"'
    home.command[:0] = [needs.program("unshare"), "--mount", "sh", "-c", script, "sh"]
    inside = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    home.start("kube", "--log-file", home.work / "kube.log", env=inside)
    create(plane, NODES, node("a"))
    create(plane, PODS, pod("p"))
    bound(plane, "p")


@pytest.mark.parametrize("text", ["", "clusters: [", "just words", "current-context: nowhere"])
def test_a_bad_kubeconfig_is_named(fresh, text):
    (fresh.work / "config").write_text(text)
    assert (
        "no credentials for Kubernetes in config"
        in fresh.muster("kube", "--kubeconfig", "config", status=2).stderr
    )


def kubeconfig_with(plane, user):
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"] = user
    (path := plane.directory / "changed").write_text(json.dumps(config))
    return path


def test_it_has_only_the_rights_of_whom_the_kubeconfig_impersonates(plane, fresh):
    create(plane, NODES, node("a"))
    create(plane, PODS, pod("p"))
    user = {"token": plane.token, "as": "nobody", "as-user-extra": {"example.com/why": ["test"]}}
    powerless = start(fresh, plane, kubeconfig=kubeconfig_with(plane, user))
    eventually(lambda: "forbidden: User" in log_of(fresh) and "nobody" in log_of(fresh))
    powerless.kill()
    powerless.wait()
    groups = {"as-groups": ["system:masters", "others"]}
    start(fresh, plane, kubeconfig=kubeconfig_with(plane, user | groups))
    bound(plane, "p")


def test_a_plug_in_is_found_beside_the_kubeconfig_and_told_of_the_cluster(plane, home):
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential"}
    answer["status"] = {"token": plane.muster_token}
    script = plane.directory / "plug in"
    script.write_text(
        f'#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" > "$1"\necho \'{json.dumps(answer)}\'\n'
    )
    script.chmod(0o755)
    plug_in = {"apiVersion": version, "command": "./plug in", "provideClusterInfo": True}
    user = {"exec": plug_in | {"args": [str(home.work / "told")]}}
    start(home, plane, kubeconfig=kubeconfig_with(plane, user))
    create(plane, NODES, node("a"))
    create(plane, PODS, pod("p"))
    bound(plane, "p")
    assert json.loads((home.work / "told").read_text())["spec"]["cluster"] == {
        "server": f"https://127.0.0.1:{plane.port}",
        "certificate-authority-data": base64.b64encode(
            (plane.directory / "authority").read_bytes()
        ).decode(),
    }
