"""What each kind of stream does. Each returns the frame that ends it."""

import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import socket

from muster.agent import keeper
from muster.agent.keeper.input import FRAME_DATA_BYTES, frame_of, set_window_size
from muster.agent.run.attempt import RunningAttempt
from muster.agent.run.keeper_link import KeeperLink
from muster.agent.streams.descriptor import Descriptor
from muster.daemon.running import first_to_end
from muster.errors import Refused
from muster.model.states import Reason
from muster.model.wire.streams import (
    MOST_DATA_BYTES,
    Attach,
    Data,
    Ended,
    Exec,
    Opened,
    Signal,
    Size,
)
from muster.stream_end import StreamEnd

ATTEMPT_ENDED = Ended(None, "attempt_ended", "the attempt has ended")
_CONNECT_TIMEOUT_S = 5.0
_LAST_OUTPUT_S = 2.0


async def attach(link: KeeperLink, opening: Attach, end: StreamEnd) -> Ended:
    offset = opening.offset

    def note_client(size: Size) -> None:
        link.ask(keeper.CLIENT_IS_THERE, f"{size.rows} {size.columns}")

    async def write(piece: Data) -> None:
        nonlocal offset
        for start in range(0, len(piece.data) or 1, FRAME_DATA_BYTES):
            await fifo.write(frame_of(offset + start, piece.data[start : start + FRAME_DATA_BYTES]))
        offset += len(piece.data)

    with contextlib.closing(Descriptor(link.open_input())) as fifo:
        end.on_size = note_client
        note_client(opening.size or Size())
        await end.send(Opened())
        await first_to_end(end.write_all(write), link.until_gone())
    return ATTEMPT_ENDED


async def run_command(attempt: RunningAttempt, opening: Exec, end: StreamEnd) -> Ended:
    launch = await attempt.launch_inside(opening.argv, stdin=opening.stdin, term=opening.term)
    if not attempt.is_running:
        return ATTEMPT_ENDED
    with contextlib.ExitStack() as stack:
        make_ends = _terminal if opening.term else _pipes
        theirs, (input, *outputs) = make_ends(stack, opening, end)

        async def write(piece: Data) -> None:
            if piece.data:
                await input.write(piece.data)
            elif not opening.term:
                input.close()

        async def run() -> dict[str, str]:
            try:
                return await attempt.side_commands.run(launch, theirs)
            except OSError as error:
                return {"start_error": f"fork {error.errno}"}

        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(run())
            await end.send(Opened())
            writing = tasks.create_task(end.write_all(write))
            for output in outputs:
                tasks.create_task(end.send_all(output.read, stderr=output is not outputs[0]))
            status = await running
            writing.cancel()
            for output in outputs:
                output.expect_no_more()
    return _ending_of(status, opening.argv[0])


def send_signal(attempt: RunningAttempt, link: KeeperLink, opening: Signal) -> Ended:
    if (number := signal.Signals.__members__.get(opening.name)) is None:
        raise Refused("no_such_signal", f"its node has no signal {opening.name}")
    link.ask(keeper.SIGNAL, f"{number.value} {opening.to}")
    if opening.to != "command":
        attempt.side_commands.signal(number.value)
    return Ended()


async def forward(link: KeeperLink, host: str, port: int, end: StreamEnd) -> Ended:
    connection = await _connect(["127.0.0.1", "::1", host], port)
    with connection, contextlib.closing(Descriptor(os.dup(connection.fileno()))) as peer:

        async def write(piece: Data) -> bool:
            if not piece.data:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            return not (piece.data and await peer.write(piece.data))

        async def pass_both_ways() -> None:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(end.write_all(write))
                tasks.create_task(end.send_all(peer.read))

        async def outlast_attempt() -> None:
            await link.until_gone()
            await asyncio.sleep(_LAST_OUTPUT_S)

        await end.send(Opened())
        await first_to_end(pass_both_ways(), outlast_attempt())
    return Ended() if link.alive else ATTEMPT_ENDED


async def _connect(hosts: list[str], port: int) -> socket.socket:
    loop = asyncio.get_running_loop()
    for host in hosts:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            connection = stack.enter_context(socket.socket(family))
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await loop.sock_connect(connection, (host, port))
            stack.pop_all()
            return connection
    raise Refused("not_listening", f"nothing listens on its port {port} yet")


def _terminal(
    stack: contextlib.ExitStack, opening: Exec, end: StreamEnd
) -> tuple[list[int], list[Descriptor]]:
    """The command's three descriptors, and our ends of its input and its output."""
    number, theirs = os.openpty()
    stack.callback(os.close, theirs)
    ours = stack.enter_context(contextlib.closing(Descriptor(number)))

    def resize(size: Size) -> None:
        if size.rows and size.columns and ours.number >= 0:
            set_window_size(ours.number, size.rows, size.columns)

    end.on_size = resize
    resize(opening.size or Size())
    return [theirs] * 3, [ours, ours]


def _pipes(
    stack: contextlib.ExitStack, opening: Exec, end: StreamEnd
) -> tuple[list[int], list[Descriptor]]:
    theirs, ours = [], []
    for step in (1, -1, -1):
        their_end, our_end = os.pipe()[::step]
        stack.callback(os.close, their_end)
        theirs.append(their_end)
        ours.append(stack.enter_context(contextlib.closing(Descriptor(our_end))))
        with contextlib.suppress(OSError):  # Larger pieces pass faster.
            fcntl.fcntl(our_end, fcntl.F_SETPIPE_SZ, 2 * MOST_DATA_BYTES)
    if not opening.stdin:
        ours[0].close()
    return theirs, ours


def _ending_of(status: dict[str, str], program: str) -> Ended:
    if "start_error" in status:
        step, number = status["start_error"].split()
        cause = os.strerror(int(number))
        if not step.startswith("exec"):
            return Ended(None, Reason.NODE_ERROR, f"cannot start {program} ({step}): {cause}")
        if int(number) == errno.ENOENT:
            return Ended(127, Reason.COMMAND_NOT_FOUND, f"{program}: command not found")
        return Ended(126, Reason.CANNOT_EXECUTE, f"{program}: cannot be run: {cause}")
    if "stopped_by" in status or "exit_code" not in status:
        return ATTEMPT_ENDED
    code = int(status["exit_code"])
    if code == -signal.SIGKILL:
        return Ended(
            137, Reason.SIGNALLED, f"{program} was killed, perhaps for the job's memory limit"
        )
    return Ended(code if code >= 0 else 128 - code)
