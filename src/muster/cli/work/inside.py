"""`exec` and `forward`."""

import asyncio
import contextlib
import errno
import gc
import os
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

import click

from muster.cli.common.options import client_options, job_argument
from muster.cli.common.output import complain, show, write
from muster.cli.common.terminal import RawMode, StandardInput, window_size
from muster.cli.common.waiting import Narrator, News, wait_for
from muster.client.admin import AdminClient
from muster.errors import BadInput, Forbidden, MusterError, Refused
from muster.model.api.access import WHOAMI
from muster.model.api.jobs import INSTANCES, InstancesQuery, InstanceView, JobView
from muster.model.api.nodes import NODE
from muster.model.spec import MASTER_PORT
from muster.model.states import EXIT_NOT_THE_JOB
from muster.model.wire.streams import (
    MAX_FRAME_BYTES,
    MOST_DATA_BYTES,
    Data,
    Ended,
    Exec,
    Forward,
    encode,
)
from muster.stream_end import StreamEnd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from muster.client.streams import Streams

_MOST_CONNECTIONS = 48  # Others wait their turn, which leaves the user streams for a shell.
_index_option = click.option(
    "--index",
    type=click.IntRange(0),
    metavar="N",
    help="The instance to enter. [default: the lowest index that runs]",
)


@click.command("exec")
@job_argument
@_index_option
@click.option("-i", "--stdin", is_flag=True, help="Pass your standard input to the command.")
@click.option(
    "-t", "--tty", is_flag=True, help="Give the command a terminal, and pass your input to it."
)
@client_options
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def exec(
    client: AdminClient,
    job: str,
    index: int | None,
    stdin: bool,
    tty: bool,
    command: tuple[str, ...],
) -> int:
    """Run a command inside a live job, and exit with its code.

    The command has the job's user, variables, directory, cores, GPUs and container, and counts
    against the job's memory. It is stopped when the job ends, or when `muster exec` does.
    """
    if not command[0]:
        raise BadInput("expected a command, got nothing")
    if not (stdin or tty) and command in (("bash",), ("sh",), ("zsh",), ("python",), ("python3",)):
        complain(f"{command[0]} gets no input this way; add --tty to type at it")
    term = (os.environ.get("TERM") or "xterm") if tty else None
    opening = Exec(command, stdin or tty, term, window_size())
    try:
        if len(encode(opening)) > MAX_FRAME_BYTES:
            raise BadInput(f"the command is over {MAX_FRAME_BYTES // 1024} KiB; use --stdin")
    except UnicodeEncodeError:
        raise BadInput("an argument holds bytes that are not UTF-8") from None
    streams = _streams_into(client, client.job(job), index)
    with contextlib.closing(RawMode(is_wanted=tty)) as raw_mode:
        ended = asyncio.run(_run_command(streams, opening, raw_mode))
    if ended.message:
        complain(ended.message)
    return EXIT_NOT_THE_JOB if ended.exit_code is None else ended.exit_code


@click.command()
@job_argument
@click.argument("port_name", required=False)
@click.option(
    "--local",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The local port to listen on. [default: the job's own port number, if it is free]",
)
@_index_option
@client_options
def forward(
    client: AdminClient, job: str, port_name: str | None, local: int | None, index: int | None
) -> int:
    """Reach a job's port from this machine, through the server.

    It prints the address, and runs until Ctrl-C or the job's end. PORT_NAME is needed only if the
    job has several.
    """
    view, me = client.job(job), client.call(WHOAMI)
    if me.role != "admin" and (me.role, me.user) != ("user", view.owner):
        raise Forbidden(f"{view.name} belongs to {view.owner}; only they or an admin can enter it")
    instance = _once_placed(client, view, index)
    ports, host = instance.ports, client.call(NODE, node=str(instance.node)).host
    port_name = _port_meant(view.name, ports, port_name)
    with _listener(local, 0 if _is_this_machine(host) else ports[port_name]) as listener:
        complain(
            f"forwarding to the port {port_name} of {view.name}; Ctrl-C ends this, not the job"
        )
        show(f"127.0.0.1:{listener.getsockname()[1]}")
        streams, turns = _streams_into(client, view, index), asyncio.Semaphore(_MOST_CONNECTIONS)
        serve = partial(_pass_on, streams, Forward(port_name), turns, News())
        asyncio.run(_serve_until(listener, serve, lambda: wait_for(client, view, "finished")))
    complain(f"{view.name} has finished")
    return 0


def _streams_into(client: AdminClient, job: JobView, index: int | None) -> "Streams":
    from muster.client.streams import Streams  # aiohttp is slow to load, and `--help` needs none.

    gc.enable()
    return Streams(client.calls, job.id, index)


async def _run_command(streams: "Streams", opening: Exec, raw_mode: RawMode) -> Ended:
    loop, writer = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    streams.window_size = window_size
    loop.add_signal_handler(signal.SIGWINCH, streams.resized.set)

    async def print_piece(piece: Data) -> None:
        await loop.run_in_executor(writer, write, 2 if piece.stderr else 1, piece.data)

    async def work(end: StreamEnd) -> None:
        raw_mode.turn_on()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(end.write_all(print_piece))
            if opening.stdin:
                input = StandardInput(is_for_terminal=bool(opening.term))
                end.on_taken = input.note_taken
                tasks.create_task(end.send_all(input.reader()))

    return await streams.run(opening, work)


def _once_placed(client: AdminClient, job: JobView, index: int | None) -> InstanceView:
    narrator, later = Narrator(client), client.follow(job, "finished", float("inf"))
    while not job.finished_at:
        pages = client.pages(
            INSTANCES, InstancesQuery(job=job.id, state="starting,running", fold=True)
        )
        for instance in chain.from_iterable(pages) if job.running else ():
            if index in (None, instance.index):
                return instance
        if index is not None and job.running:
            raise Refused("not_running", f"index {index} of {job.name} is not running")
        if news := narrator.news_of(job):
            complain(news)
        job = next(later)
    raise Refused("job_finished", f"{job.name} has finished")


def _port_meant(job: str, ports: dict[str, int], name: str | None) -> str:
    own = [port for port in ports if port != MASTER_PORT] or list(ports)
    if name in ports or (name is None and len(own) == 1):
        return name or own[0]
    if not ports:
        raise Refused(
            "no_such_port",
            f"{job} has no port. Submit it with `--port NAME`, and have it listen on $PORT_NAME.",
        )
    raise BadInput(f"name one of the ports of {job}: {', '.join(ports)}")


def _is_this_machine(host: str) -> bool:
    """There the job's own port is not ours to take, even if it has yet to listen on it."""
    try:
        socket.create_server(
            (host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError:
        return False
    return True


def _listener(wanted: int | None, jobs_own: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", jobs_own if wanted is None else wanted))
    except OSError as error:
        if wanted is None:
            return socket.create_server(("127.0.0.1", 0))
        cause = os.strerror(error.errno or errno.EINVAL)
        raise Refused("port_in_use", f"--local {wanted}: {cause}; choose another") from None


async def _serve_until(
    listener: socket.socket, serve: Callable[..., object], wait: Callable[[], object]
) -> None:
    over = Future[object]()

    def wait_in_a_thread() -> None:
        try:
            over.set_result(wait())
        except MusterError as error:
            over.set_exception(error)

    threading.Thread(target=wait_in_a_thread, daemon=True).start()
    server = await asyncio.start_server(serve, sock=listener, limit=MOST_DATA_BYTES)  # type: ignore[arg-type]
    with contextlib.closing(server):
        await asyncio.wrap_future(over)


async def _pass_on(
    streams: "Streams",
    opening: Forward,
    turns: asyncio.Semaphore,
    news: News,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    async def write_piece(piece: Data) -> None:
        if writer.is_closing():
            raise ConnectionResetError
        writer.write(piece.data) if piece.data else writer.write_eof()
        await writer.drain()

    async def work(end: StreamEnd) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(end.write_all(write_piece))
            tasks.create_task(end.send_all(partial(reader.read, MOST_DATA_BYTES)))

    with (
        contextlib.closing(writer),
        contextlib.suppress(OSError, MusterError, asyncio.CancelledError),
    ):
        async with turns:
            ended = await streams.run(opening, work)
        if news.is_due(ended.message, ended.reason):
            complain(ended.message)
