"""Finds the API server and the credentials for it, as kubectl does."""

import base64
import json
import os
import ssl
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger

from muster.errors import BadInput

_UNREADABLE = (
    config.ConfigException,
    OSError,
    yaml.YAMLError,
    ValueError,
    TypeError,
    AttributeError,
    KeyError,
)
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_TOLD_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")


class Credentials(NamedTuple):
    host: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None


async def load(kubeconfig: str | None, context: str | None) -> Credentials:
    found, headers = Configuration(), []
    in_cluster = not (kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ
    file = kubeconfig or "~/.kube/config"
    try:
        if in_cluster:
            config.load_incluster_config(found)
        else:
            headers = await _load_kubeconfig(file, context, found)
        tls = _tls_of(found)
    except _UNREADABLE as error:
        source = "the pod's service account" if in_cluster else file
        cause = " ".join(str(error).split())[:200]
        raise BadInput(f"no credentials for Kubernetes in {source}: {cause}") from None
    if token := found.api_key.get("BearerToken", "").strip():
        headers.append(("Authorization", token))
    host = str(found.host).rstrip("/")
    return Credentials(host, headers, tls, found.tls_server_name, found.proxy)


async def _load_kubeconfig(
    files: str, context: str | None, found: Configuration
) -> list[tuple[str, str]]:
    """Fills in `found`, and returns more headers. It adds what the client library leaves out."""
    merged: Any = KubeConfigMerger(files).config
    if merged is None:
        raise config.ConfigException("there is no such file")
    loader = KubeConfigLoader(merged, context, config_base_path=None)
    names = (loader.current_context or {})["context"]
    entry = merged["users"].get_with_name(names.get("user"), safe=True)
    user = entry.safe_get("user") or {} if entry else {}
    if plugin := user.get("exec"):
        if os.sep in plugin["command"]:  # A relative path is from the kubeconfig's directory.
            plugin["command"] = _beside(entry, plugin["command"])
        if plugin.get("provideClusterInfo"):
            _tell_of_cluster(plugin, merged["clusters"].get_with_name(names["cluster"]))
    await loader.load_and_set(found)
    return _impersonation(user)


def _beside(entry: ConfigNode, path: str) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(entry.path or "")), path)


def _tell_of_cluster(plugin: dict[str, Any], entry: ConfigNode) -> None:
    """Wraps a credential plug-in so that it is told of the cluster.

    The library sets KUBERNETES_EXEC_INFO last, and without the cluster, so a shell replaces it.
    """
    cluster = entry.safe_get("cluster")
    told = {
        k: cluster[k] for k in (*_TOLD_TO_PLUGINS, "certificate-authority-data") if k in cluster
    }
    if file := cluster.get("certificate-authority"):
        authority = Path(_beside(entry, file)).read_bytes()
        told.setdefault("certificate-authority-data", base64.b64encode(authority).decode())
    for extension in cluster.get("extensions") or ():
        if extension["name"] == _EXEC_EXTENSION:
            told["config"] = extension["extension"]
    spec = {"cluster": told, "interactive": False}
    info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    plugin["env"] = [*(plugin.get("env") or ()), {"name": "WHOLE_INFO", "value": json.dumps(info)}]
    script = 'export KUBERNETES_EXEC_INFO="$WHOLE_INFO"; exec "$@"'
    plugin["args"] = ["-c", script, "sh", plugin["command"], *(plugin.get("args") or ())]
    plugin["command"] = "/bin/sh"


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _tls_of(found: Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities would fail it.
    if found.cert_file:
        tls.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
