"""A route's one declaration, as the server, the client and mypy use it."""

import json
import re
import subprocess
import sys

import numpy
import pytest

from muster.client.calls import request_for
from muster.errors import BadInput
from muster.model.api import jobs, nodes, resources, uploads
from muster.model.api.base import Route
from muster.model.quantities import Size
from muster.server.http import DECLARATIONS
from muster.server.main import ROUTES
from tests.support.needs import REPOSITORY
from tools.schemas import declared_routes


def test_every_declared_route_has_one_handler_and_every_handler_a_declaration():
    served = [DECLARATIONS[route.handler] for route in ROUTES]
    assert set(served) == set(declared_routes())
    lines = [(route.method, re.sub(r"{\w+}", "{}", route.path)) for route in served]
    assert len(set(lines)) == len(lines)


def test_a_route_is_for_admins_unless_it_says_otherwise():
    assert Route("POST /v1/new", bytes, int, "New").roles == ("admin",)


def test_keys_at_their_defaults_are_not_sent():
    waiting = jobs.WaitQuery("".join("ready"), int("30000"))  # Equal, and not the same objects.
    assert request_for(jobs.WAIT, waiting, job="a").target == "/v1/jobs/a/wait"
    waiting.timeout_ms = 0
    assert request_for(jobs.WAIT, waiting, job="a").target == "/v1/jobs/a/wait?timeout_ms=0"
    body = resources.ReserveBody(user="ann", memory=Size(1024), gpu=0, custom={})
    sent = request_for(resources.RESERVE, body, node="n").body
    assert json.loads(sent) == {"user": "ann", "memory": "1Ki"}


def test_bytes_go_as_they_are_and_a_number_of_numpys_as_text():
    assert request_for(uploads.ADD_PIECE, b"\xff", digest="d", piece="0").body == b"\xff"
    body = jobs.ScaleBody(numpy.int64(3))
    assert request_for(jobs.SCALE, body, job="a").body == b'{"count":"3"}'


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("a.b-c_1", "a.b-c_1"),
        ("..", "%2E."),
        ("a/b?\r\n", "a%2Fb%3F%0D%0A"),
        ("é", "%C3%A9"),
        ("", "%20"),
    ],
)
def test_a_name_cannot_change_the_route(name, sent):
    assert request_for(nodes.NODE, None, node=name).target == f"/v1/nodes/{sent}"


def test_an_empty_job_is_bad_input():
    with pytest.raises(BadInput, match="got nothing"):
        request_for(jobs.JOB, None, job="")


MISUSES = """
from aiohttp import web
from muster.client.admin import AdminClient
from muster.model.api import jobs
from muster.server.http import RouteTable

def use(client: AdminClient) -> int:
    client.call(jobs.SCALE, jobs.ScaleBody(1), job="a")
    client.call(jobs.SCALE, jobs.RerunBody(), job="a")  # wrong
    client.call(jobs.SCALE, job="a")  # wrong
    return client.call(jobs.JOB, job="a")  # wrong

@RouteTable().handles(jobs.SCALE)  # wrong
async def body(request: web.Request, body: jobs.RerunBody) -> jobs.JobView:
    raise NotImplementedError

@RouteTable().handles(jobs.JOB)  # wrong
async def answer(request: web.Request) -> jobs.Endpoints:
    raise NotImplementedError
"""


@pytest.mark.slow
def test_mypy_checks_the_input_and_the_answer_on_both_sides():
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", MISUSES]
    said = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    wrong = {n for n, line in enumerate(MISUSES.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"<string>:(\d+): error", said.stdout))) == wrong
