"""A real server with planted bugs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.cluster import eventually

LEASE_S = 6


@pytest.fixture(params=["sqlite", "postgres"])
def buggy(request, fresh):
    flags = ["--unreachable-after", f"{LEASE_S}s"]
    if request.param == "postgres":
        flags += ["--store", request.getfixturevalue("postgres").new_database()]
    fresh.command, muster = (
        [sys.executable, Path(__file__).with_name("buggy_server.py")],
        fresh.command,
    )
    fresh.start_server(*flags)
    fresh.command = muster
    fresh.start_agent()
    yield fresh
    (fresh.work / "slow").unlink(missing_ok=True)
    (fresh.work / "server.log").unlink()  # It has tracebacks, as it should.


def submit(cluster, name, **labels):
    job = {"name": name, "command": "true", "labels": labels, "resources": {"cpu": 0.1}}
    return cluster.api("POST", "/v1/jobs", {"job": job})[0]


def test_the_innocent_go_on_through_a_reload_that_outlasts_a_lease(buggy):
    ticking = {"name": "solo", "command": "while sleep 1; do echo >> ticks; done"}
    buggy.apply(ticking | {"kind": "service", "exclusive": True, "workdir": str(buggy.work)})
    buggy.muster("wait", "solo")
    before, log = buggy.json("ps", "solo"), buggy.work / "server.log"
    (buggy.work / "slow").touch()
    with ThreadPoolExecutor(4) as pool:
        unplaceable = pool.submit(submit, buggy, "unplaceable", fails="placing")
        eventually(lambda: "a step failed" in log.read_text())
        unstorable = pool.submit(submit, buggy, "unstorable", fails="storing")
        good = [pool.submit(submit, buggy, name) for name in ("good", "fine")]
        buggy.lines_of("ticks", len(buggy.lines_of("ticks")) + LEASE_S + 2)
        (buggy.work / "slow").unlink()
    assert [one.result() for one in (unplaceable, unstorable, *good)] == [201, 503, 201, 201]
    buggy.muster("wait", "good", "fine")
    (event,) = eventually(lambda: buggy.json("events", "--job", "unplaceable"))
    assert event["kind"] == "set_aside"
    assert "muster release unplaceable" in buggy.muster("why", "unplaceable").stdout
    eventually(lambda: "/unplaceable" in log.read_text().partition("set aside")[2])
    assert buggy.json("ps", "solo") == before
    assert (buggy.work / "agent-node.log").read_text().count("joined") == 1
