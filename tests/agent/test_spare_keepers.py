"""A keeper whose attempt was short serves another, and keeps nothing of the last."""

import asyncio
import os
import select
import signal
import sys
from contextlib import closing, suppress

import psutil

from muster.agent import keeper
from muster.agent.keeper.launch import MOST_REQUEST_BYTES
from muster.agent.logs.files import read_tail
from muster.agent.run.keeper_link import Forker, KeeperLink
from tests.agent.test_keeper_requests import launch
from tests.support.cluster import eventually


class Keepers(Forker):
    def __init__(self, directory):
        super().__init__()
        self.directories = (directory / str(number) for number in range(1000))

    def run(self, script, **keys):
        """Returns its keeper's pid, what else it printed, and its status."""

        async def to_the_end():
            link = KeeperLink(wanted.directory, keeper.REQUESTS)
            await link.until_gone()
            return link.read_status()

        wanted = launch(next(self.directories), f"echo $PPID; {script}")
        vars(wanted).update(keys)
        self.spawn(wanted)
        status = asyncio.run(to_the_end())
        pid, _, printed = read_tail(wanted.directory).partition("\n")
        return int(pid), printed.strip(), status

    def run_on_one(self, first, second, **keys):
        """A spare waits only a moment, which a slow machine may miss."""
        for _ in range(20):
            before = self.run(first, **keys)
            select.select([self._offers], (), (), 10)
            if (after := self.run(second))[0] == before[0]:
                return before, after
        raise AssertionError("no keeper was used twice")


def test_the_next_attempt_has_none_of_the_last_ones_use_variables_or_files(tmp_path):
    hog = f"exec {sys.executable} -c 'kept = b\"x\" * 200_000_000; sum(range(10**7))'"
    look = "echo ${SECRET-unset} $(umask) $(pwd) $(ls /proc/$$/fd)"
    with closing(Keepers(tmp_path)) as keepers:
        fresh = keepers.run(look)
        keys = {"env": {b"SECRET": b"1"}, "umask": 0o077, "workdir": bytes(tmp_path)}
        (_, _, heavy), (_, seen, light) = keepers.run_on_one(hog, look, **keys)
    assert seen == fresh[1]
    assert int(light["peak_bytes"]) < 50e6 < 200e6 < int(heavy["peak_bytes"])
    assert float(light["cpu_s"]) < float(heavy["cpu_s"])


def test_a_spare_leaves_by_itself_and_a_dead_one_costs_no_attempt(tmp_path):
    with closing(Keepers(tmp_path)) as keepers:
        pid, *_ = keepers.run("true")
        eventually(lambda: not psutil.pid_exists(pid))
        pid, _, status = keepers.run("exit 3")
        assert status["exit_code"] == "3"
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(pid))
        assert keepers.run("exit 4")[2]["exit_code"] == "4"


def test_one_that_writes_a_log_file_as_its_user_gets_a_fresh_keeper(tmp_path):
    with closing(Keepers(tmp_path)) as keepers:
        used, *_ = keepers.run("true")
        select.select([keepers._offers], (), (), 10)
        assert keepers.run("true", log_file=bytes(tmp_path / "out"))[0] != used


def test_a_launch_of_any_length_arrives_whole(tmp_path):
    with closing(Keepers(tmp_path)) as keepers:
        for length in range(MOST_REQUEST_BYTES - 1500, MOST_REQUEST_BYTES + 500, 250):
            assert keepers.run("echo ${#LONG}", env={b"LONG": b"x" * length})[1] == str(length)


def test_a_keeper_has_no_trace_of_an_earlier_attempts_secret(tmp_path):
    with closing(Keepers(tmp_path)) as keepers:
        secret = os.urandom(300).hex().encode()
        used, *_ = keepers.run("true", env={b"KEY": secret}, has_secrets=True)
        eventually(lambda: not psutil.pid_exists(used))
        assert not select.select([keepers._offers], (), (), 0)[0], "it offered itself as a spare"
        # Every new keeper begins as a copy of the forker.
        assert not any(secret[200:400] in part for part in memory_of(keepers._process.pid))


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for region in psutil.Process(pid).memory_maps(grouped=False):
            if region.perms.startswith("rw"):
                start, end = (int(address, 16) for address in region.addr.split("-"))
                yield os.pread(memory.fileno(), end - start, start)
