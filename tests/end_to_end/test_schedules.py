"""Schedules and services on every node, as their commands show them."""

import re

from tests.support.cluster import eventually

TICK = """
name: tick
command: echo "$GREETING from $MUSTER_JOB"
schedule: "* * * * *"
timezone: Asia/Kolkata
secrets: [greeting]
"""


def test_a_schedule_runs_by_hand_and_by_the_clock(fresh):
    fresh.muster("secret", "set", "greeting", stdin=b"hello")
    fresh.muster("apply", "-", stdin=TICK.encode())
    fresh.muster("hold", "tick")
    for run in fresh.json("jobs", "--name", "tick-*"):  # A minute may have begun meanwhile.
        fresh.muster("wait", run["name"])
    by_hand = fresh.muster("trigger", "tick").stdout.strip()
    fresh.muster("wait", by_hand)
    assert fresh.muster("logs", "tick").stdout == f"hello from {by_hand}\n"
    assert "tick uses greeting" in fresh.muster("secret", "delete", "greeting", status=1).stderr
    fresh.muster("release", "tick")
    assert re.search(r"next at [-0-9 :]+ IST; .*tick-\S+ succeeded", fresh.muster("jobs").stdout)
    for words in (("show", "tick"), ("why", "tick"), ("ps", "tick"), ("ps", "--all"), ("queue",)):
        fresh.muster(*words)
    assert "never ends" in fresh.muster("wait", "tick", status=125).stderr
    unquoted = TICK.replace('"* * * * *"', "*/5 * * * *").encode()
    assert "in quotes" in fresh.muster("apply", "-", stdin=unquoted, status=2).stderr
    shown = fresh.muster("show", "tick", "-o", "yaml").stdout
    assert "unchanged" in fresh.muster("apply", "-", stdin=shown.encode()).stdout
    fresh.kill("server")
    fresh.muster("up")
    eventually(lambda: last_run(fresh) != by_hand, patience_s=120)
    assert fresh.muster("stop", "tick").stdout == "tick stopped\n"


def last_run(cluster):
    return cluster.api("GET", "/v1/jobs/tick")[1]["schedule"]["last_run"]["name"]


def test_a_service_on_every_node_is_listed_without_its_gaps(fresh):
    fresh.start_server()
    for name in "abc":
        fresh.start_agent(name)
    job = {"name": "exporter", "kind": "service", "every_node": True, "command": "exec sleep 600"}
    assert fresh.apply(job, flags=["--dry-run"]).stdout.count("1 would start on") == 3
    fresh.apply(job)
    fresh.muster("wait", "exporter")
    fresh.muster("drain", "b")
    fresh.start_agent("d")
    fresh.muster("wait", "exporter")
    for words in (("ps",), ("ps", "exporter"), ("why", "exporter"), ("endpoints", "exporter")):
        listed = [(one["index"], one["node"]) for one in fresh.json(*words)]
        assert listed == [(0, "a"), (2, "c"), (3, "d")]
    assert "3/3 healthy" in fresh.muster("jobs").stdout
    assert fresh.json("queue") == []
    shown = fresh.muster("show", "exporter", "-o", "yaml").stdout
    assert "unchanged" in fresh.muster("apply", "-", stdin=shown.encode()).stdout
