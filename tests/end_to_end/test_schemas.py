"""The OpenAPI document against a running server, whose nodes only pretend to run anything."""

import json
import subprocess
import sys
from contextlib import closing

import jsonschema_rs
import pytest
import schemathesis
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from muster.documents.job_file import read_job_files
from muster.errors import BadInput
from tests.support.cluster import Cluster, eventually
from tests.support.needs import REPOSITORY
from tools import schemas

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
KNOWN = {"job": ["web", "done", "waits"], "node": ["node-00000"], "user": ["ann"]}
SCHEMA = schemathesis.openapi.from_dict(schemas.openapi())
OPERATIONS = sorted(
    (one.ok() for one in SCHEMA.get_all_operations()), key=lambda one: one.method != "get"
)


@pytest.fixture(scope="module")
def server():
    with closing(Cluster()) as cluster:
        cluster.start_server()
        env = cluster.env | {"MUSTER_TOKEN": cluster.token("node")}
        command = [
            sys.executable,
            "-m",
            "benchmarks.fleet",
            f"--join={cluster.address}",
            "--agents=2",
        ]
        with subprocess.Popen(command, cwd=REPOSITORY, env=env, stdin=subprocess.PIPE):
            eventually(lambda: len(cluster.json("nodes")) == 2)
            cluster.apply(
                {"name": "web", "kind": "service", "command": "x", "ports": ["http"]},
                {"name": "done", "command": "x", "env": {"SECONDS": "0"}},
                {"name": "waits", "command": "x", "resources": {"cpu": 64}, "count": 3},
            )
            cluster.muster("wait", "web", "done")
            yield cluster
            cluster.stop_jobs = lambda: None


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda one: one.label)
def test_the_server_does_as_the_document_says(server, operation):
    token = (server.home / "token").read_text().strip()
    modes = schemathesis.GenerationMode

    @settings(max_examples=12, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE), st.data())
    def check(case, data):
        for name in KNOWN.keys() & (case.path_parameters or {}).keys():
            case.path_parameters[name] = data.draw(
                st.sampled_from([*KNOWN[name], case.path_parameters[name]])
            )
        if operation.path.endswith("/logs"):
            case.path_parameters["job"] = "done"  # A stream of a live job has no end.
        if any(one.name == "timeout_ms" for one in operation.query):
            case.query = (case.query or {}) | {"timeout_ms": 0}
        headers = {"Authorization": f"Bearer {token}"}
        case.call_and_validate(f"http://{server.address}", headers=headers, checks=CHECKS)

    check()


def test_the_files_in_the_manual_are_current():
    for name, text in schemas.documents().items():
        assert (REPOSITORY / "docs" / name).read_text() == text, "run `make generated`"


@pytest.mark.parametrize(
    ("text", "is_good"),
    [
        ((REPOSITORY / "examples" / "web.yaml").read_text(), True),
        ("[{name: a, command: [sleep, 1], env: {A: 1, B: yes, C: }, x-mine: 1, after: b}]", True),
        ("{name: a, command: 'true', resources: {cpu: 500m, gpu: 0.5}, ports: {a: 80, b: }}", True),
        ("{name: a}", False),
        ("{name: a b, command: x}", False),
        ("{name: a, command: x, cpu: 1}", False),
        ("{name: a, command: x, resources: {memory: 512}}", False),
        ("{name: a, command: x, count: -1}", False),
    ],
)
def test_the_job_schema_agrees_with_the_reader(tmp_path, text, is_good):
    schema = json.loads((REPOSITORY / "docs" / "job.schema.json").read_text())
    (tmp_path / "job.yaml").write_text(text)
    try:
        is_read = bool(read_job_files([str(tmp_path / "job.yaml")]))
    except BadInput:
        is_read = False
    assert (jsonschema_rs.is_valid(schema, yaml.safe_load(text)), is_read) == (is_good, is_good)
