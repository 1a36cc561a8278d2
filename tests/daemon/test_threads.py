import asyncio
import gc
import threading

from muster.daemon.threads import Lanes


def test_work_that_fails_after_its_caller_has_gone_frees_the_lane_and_logs_nothing(caplog):
    may_fail = threading.Event()

    def fail():
        may_fail.wait()
        raise KeyError("no such user")

    async def main():
        lanes = Lanes()
        caller = asyncio.create_task(lanes.run("ann", fail))
        await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
        may_fail.set()
        return await lanes.run("ann", lambda: "next")

    assert asyncio.run(main()) == "next"
    gc.collect()
    assert caplog.messages == []
