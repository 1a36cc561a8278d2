"""`muster signal`."""

import sys

from tests.support.cluster import PATIENCE_S

# Each process notes the signals that it gets, in order, in a file with its name.
LISTENER = """
import os, signal, sys
name, heard = sys.argv[1], {signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
name += "-child" * (os.fork() == 0)
with open(name, "w", buffering=1) as file:
    print("ready", file=file)
    while True:
        print(signal.sigwait(heard).name, file=file)
"""


def test_a_signal_reaches_those_that_it_is_for_and_no_others(anyones_cluster):
    cluster = anyones_cluster
    (cluster.work / "listen.py").write_text(LISTENER)
    cluster.detach("ears", f"exec {sys.executable} listen.py main$MUSTER_INDEX", "--count", "2")
    cluster.when("ears", "running", 2)
    side = cluster.start("exec", "ears", "--index", "1", sys.executable, "listen.py", "side")
    expected = {
        "main0": [],
        "main0-child": [],
        "main1": ["SIGUSR1"],
        "main1-child": [],
        "side": ["SIGUSR2"],
        "side-child": ["SIGUSR2"],
    }
    for name in expected:
        cluster.lines_of(name)
    cluster.muster("signal", "ears", "usr1", "--index", "1")
    cluster.muster("signal", "ears", "SIGUSR2", "--to", "steps")
    assert "2 instances" in cluster.muster("signal", "ears", "WINCH", "--to", "all").stdout
    for name, signals in expected.items():
        assert cluster.lines_of(name, len(signals) + 2) == ["ready", *signals, "SIGWINCH"]
    assert "sent SIGUSR2 to its steps" in cluster.muster("events").stdout
    cluster.muster("signal", "ears", "9")
    cluster.muster("wait", "ears", status=137)
    assert side.wait(PATIENCE_S) == 125


def test_a_signal_that_cannot_be_sent_is_refused(cluster):
    cluster.detach("one", "exec sleep 600")
    cluster.when("one", "running")
    assert "expected a signal" in cluster.muster("signal", "one", "LOUD", status=2).stderr
    assert "no index 3" in cluster.muster("signal", "one", "HUP", "--index", "3", status=1).stderr
    cluster.muster("stop", "one")
    assert "one is not running" in cluster.muster("signal", "one", "HUP", status=1).stderr
