"""A step's stream: it starts or finds the runner, and passes bytes between it and its launcher."""

import asyncio
import contextlib
import os
from functools import partial

from muster.agent.run.attempt import RunningAttempt
from muster.agent.streams.descriptor import Descriptor
from muster.daemon.running import first_to_end
from muster.errors import Refused
from muster.model.wire.streams import LINK_LOST, STEP_DATA_BYTES, Data, Ended, Opened, Step
from muster.stream_end import StreamEnd

_GONE = Ended(
    None, "attempt_ended", "its attempt ended, or the step was killed or abandoned on its node"
)
_LEASED_GRACE_S = 2.0  # A lease allows little time after its end.
_turn_to_start = asyncio.Lock()


async def serve_step(attempt: RunningAttempt, opening: Step, end: StreamEnd) -> Ended:
    runners = attempt.side_commands.runners
    if not opening.resume and opening.id not in runners:
        await _start_runner(attempt, opening.id)
    if opening.id not in runners:
        return _GONE
    with contextlib.ExitStack() as stack:
        try:
            connection = stack.enter_context(runners[opening.id].connected(lambda: end.has_left))
        except (ConnectionRefusedError, FileNotFoundError):
            return _GONE
        runner = stack.enter_context(contextlib.closing(Descriptor(os.dup(connection.fileno()))))

        async def write(piece: Data) -> None:
            await runner.write(piece.data)

        await end.send(Opened())
        await first_to_end(
            end.write_all(write), end.send_all(partial(runner.read, STEP_DATA_BYTES))
        )
    # If the launcher still lacks something, it asks again and learns whether the runner has gone.
    return Ended(None, LINK_LOST, "the step's runner closed its connection")


async def _start_runner(attempt: RunningAttempt, step_id: str) -> None:
    """One starts in each turn of the loop, so that hundreds at once hold up no heartbeat."""
    if attempt.order.image:
        raise Refused("in_container", "a step cannot enter a container; use `muster exec`")
    launch, runners = await attempt.launch_inside(()), attempt.side_commands.runners
    if attempt.order.lease:
        launch.grace_s = min(launch.grace_s, _LEASED_GRACE_S)
    async with _turn_to_start:
        await asyncio.sleep(0)
        # Its launcher may have asked again meanwhile.
        if attempt.link and attempt.is_running and step_id not in runners:
            runners.start(step_id, launch, attempt.link)
