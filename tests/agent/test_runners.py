"""How long a step's runner waits for its launcher, and how many an attempt may have."""

import asyncio
from contextlib import closing

import pytest

from muster.agent import keeper
from muster.agent.run import steps
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.errors import Refused
from tests.agent.test_keeper_requests import launch


def with_runners(tmp_path, check):
    """Gives `check` the runners of a real attempt, and a way to start one."""

    async def run():
        with closing(Forker()) as forker:
            forker.spawn(launch(tmp_path / "attempt", "exec sleep 600"))
            link = KeeperLink(str(tmp_path / "attempt"), keeper.REQUESTS)
            runners = steps.Runners(forker, str(tmp_path / "attempt"))
            try:
                await check(
                    runners, lambda id: runners.start(id, launch(tmp_path / "attempt", ""), link)
                )
            finally:
                link.ask(keeper.STOP)
                for each in (link, *(runner.link for runner in runners.values())):
                    await each.until_gone()

    asyncio.run(run())


@pytest.mark.parametrize(("has_left", "patience_s"), [(True, 10), (False, 600)])
def test_only_time_in_touch_with_the_server_counts_against_a_launcher(
    tmp_path, has_left, patience_s
):
    async def check(runners, start):
        start("a")
        runner, asked = runners["a"], []
        runner.link.ask = asked.append

        def pass_time(seconds, was_reachable=True):
            for _ in range(seconds):
                runner.count_second(was_reachable=was_reachable)

        pass_time(10_000, was_reachable=False)
        with runner.connected(lambda: has_left):
            pass_time(10_000)
        pass_time(patience_s - 1)
        assert asked == []
        pass_time(1)
        assert asked == [keeper.STOP]

    with_runners(tmp_path, check)


def test_an_attempt_has_a_bounded_number_of_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "MOST_STEPS", 1)

    async def check(runners, start):
        start("a")
        with pytest.raises(Refused, match="already runs"):
            start("b")
        runners["a"].link.ask(keeper.STOP)
        await runners["a"].link.until_gone()
        start("b")
        assert {path.name for path in tmp_path.glob("*/step-*")} == {"step-b", "step-b.socket"}

    with_runners(tmp_path, check)
