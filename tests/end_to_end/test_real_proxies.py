"""Traefik, Prometheus and HAProxy, set up as the manual says."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.support import needs
from tests.support.cluster import eventually
from tests.support.control_plane import free_port
from tests.support.traffic import Load, fetch, until_served, web_service

MANUAL = (needs.REPOSITORY / "docs/work/serving.md").read_text()


@pytest.fixture
def write_settings(cluster):
    """Writes the manual's block of that name, for this cluster, and returns its path."""
    (cluster.work / "muster.token").write_text(token := cluster.token("viewer"))
    (cluster.work / "muster-ca.pem").write_bytes((cluster.home / "server/ca.pem").read_bytes())

    def write(name, port=0):
        (text,) = re.findall(rf"```yaml\n# /etc/\w+/{name}\n(.*?)```", MANUAL, re.DOTALL)
        text = re.sub("/etc/(traefik|prometheus)", str(cluster.work), text)
        text = text.replace("10.0.0.1:7420", cluster.address).replace("TOKEN", token)
        owner = cluster.api("GET", "/v1/whoami")[1]["user"]
        text = text.replace('":8080"', f"127.0.0.1:{port}").replace("ann/", f"{owner}/")
        (cluster.work / name).write_text(text)
        return cluster.work / name

    return write


@contextmanager
def running(cluster, *command):
    with subprocess.Popen(command, cwd=cluster.work, env=cluster.env) as process:
        try:
            yield
        finally:
            process.terminate()


def update_under_load(cluster, port):
    until_served(port)
    with Load(port) as load:
        cluster.apply(web_service(version="2", count=2, update={"linger": "5s", "parallel": 2}))
        cluster.muster("wait", "web")
        load.go_on()
    assert {answer.split()[1] for answer in load.answers} == {"1", "2"}
    cluster.muster("delete", "web")


def test_traefik_follows_an_update(cluster, write_settings):
    traefik, port = needs.program("traefik"), free_port()
    cluster.apply(web_service(count=2), web_service("idle.v2", count=0))
    cluster.muster("wait", "web")
    write_settings("routers.yaml")
    with running(cluster, traefik, f"--configFile={write_settings('traefik.yaml', port)}"):
        update_under_load(cluster, port)
        cluster.muster("delete", "idle.v2")
        eventually(lambda: fetch(port)[0] == 404)  # So it has taken the empty answer too.


def test_haproxy_follows_an_update(cluster):
    haproxy, port = needs.program("haproxy"), free_port()
    cluster.env["PATH"] += f":{haproxy.removesuffix('/haproxy')}"
    cluster.apply(web_service(count=2))
    cluster.muster("wait", "web")
    recipe = needs.REPOSITORY / "examples" / "haproxy.py"
    with running(cluster, sys.executable, recipe, "web", "http", f"127.0.0.1:{port}"):
        update_under_load(cluster, port)


def test_prometheus_finds_and_scrapes_a_port_of_that_name(cluster, write_settings):
    prometheus, port = needs.program("prometheus"), free_port()
    command = f"PORT_HTTP=$PORT_METRICS exec {' '.join(web_service()['command'])}"
    task = {"name": "train", "command": command, "ports": ["metrics", "other"], "count": 2}
    cluster.apply(task | {"labels": {"lab.org/team": "a"}, "resources": {"cpu": 0.01}})
    settings = write_settings("prometheus.yml")
    settings.write_text(f"global: {{scrape_interval: 1s}}\n{settings.read_text()}")

    def series():
        with suppress(OSError, ValueError):
            found = json.loads(fetch(port, "/api/v1/query?query=answers_total")[1])["data"]
            return len(found["result"]) == 2 and found["result"]

    flags = (f"--config.file={settings}", f"--web.listen-address=127.0.0.1:{port}")
    with running(cluster, prometheus, *flags, "--storage.tsdb.path=tsdb"):
        found = eventually(series)
    assert {(s["metric"]["job"], s["metric"]["index"], s["value"][1]) for s in found} == {
        ("train", "0", "42"),
        ("train", "1", "42"),
    }
    groups = cluster.api("GET", "/v1/discovery/prometheus?name=tr*&label=lab.org/team=a")[1]
    assert [group["labels"]["__meta_muster_label_lab_org_team"] for group in groups] == ["a"] * 4
    assert cluster.api("GET", "/v1/discovery/prometheus?user=ann") == (200, [])
    assert cluster.api("GET", "/v1/discovery/traefik?name=train") == (200, {})
