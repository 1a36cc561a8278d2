"""Keepers outlive upgrades, so an agent and its keepers may know different requests."""

import asyncio
import os
from contextlib import closing

import pytest
from msgspec import json

from muster.agent import keeper
from muster.agent.keeper.launch import Launch
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.agent.state import Accepted
from muster.errors import Refused


def launch(directory, script):
    return Launch(
        directory=str(directory),
        argv=[b"/bin/sh", b"-c", script.encode()],
        env={},
        workdir=b"/",
        volumes=[],
        cgroup_join_files=[],
        cgroup_kill_file=None,
        grace_s=0,
        time_limit_s=None,
        log_cap_bytes=2**20,
        open_files=(1024, 1024),
        cpu_ids=(),
        numa_nodes=(),
        lease=None,
        identity=None,
        helpers=(),
    )


def test_a_keeper_passes_over_a_request_that_it_does_not_know(tmp_path):
    async def run():
        with closing(Forker()) as forker:
            forker.spawn(launch(tmp_path / "attempt", "exec sleep 600"))
            link = KeeperLink(str(tmp_path / "attempt"), {"?", keeper.STOP_EVICTED})
            link.ask("?")
            link.ask(keeper.STOP_EVICTED)
            while link.alive:
                await link.news()
            return link.read_status()

    assert asyncio.run(run())["stopped_by"] == keeper.STOP_EVICTED


def test_a_keeper_of_the_first_release_is_never_sent_a_newer_request(tmp_path, monkeypatch):
    monkeypatch.setitem(keeper.REQUESTS, "x", "change its time limit")
    order = {"attempt_id": "0" * 16, "job_id": "0" * 16, "argv": [], "env": {}, "grace_s": 1}
    stored = {"order": order | {"grant": {"cpu_milli": 1}}, "cgroup_roots": {}}
    accepted = json.decode(json.encode(stored | {"boot_id": "", "scratch_root": ""}), type=Accepted)
    os.mkfifo(tmp_path / keeper.CONTROL)
    with open(tmp_path / keeper.CONTROL, "r+b", buffering=0) as control:
        link = KeeperLink(str(tmp_path), accepted.keeper_requests)
        with pytest.raises(Refused, match=r"older Muster .* cannot change its time limit"):
            link.ask("x")
        link.ask(keeper.STOP)
        assert control.read(10) == b"s"
