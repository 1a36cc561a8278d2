"""A server with a third of a core gets slower, and blames no node for that."""

import contextlib

import pytest

from benchmarks import scale
from tests.support.throttle import throttled

AGENTS = 1000


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_node_is_unreachable_through_a_burst_and_a_restart(tmp_path):
    with (
        contextlib.closing(scale.Server(tmp_path, None, "--unreachable-after", "6s")) as server,
        throttled(lambda: server.process.pid, 1 / 3),
        contextlib.closing(scale.Fleet(server, AGENTS)) as fleet,
    ):
        scale.burst(server, fleet, AGENTS * scale.EACH, "service")
        started = fleet.counts()["started"]
        scale.restart(server, fleet, AGENTS)
        assert (scale.unreachable_nodes(server.client), fleet.counts()["started"]) == (0, started)
