"""`backup`, `restore` and `release`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import click

from muster.cli.common.options import client_options, complete_job, output_option, store_option
from muster.cli.common.output import complain, show, show_json
from muster.client.admin import AdminClient
from muster.daemon.state_lock import lock_state
from muster.errors import BadInput, MusterError, Refused, Unavailable
from muster.home import Home
from muster.model.api.cluster import BACKUP
from muster.model.api.jobs import RELEASE, ReleaseBody
from muster.model.records import Table
from muster.model.states import Reason
from muster.model.wording import about_size
from muster.store import backup as backups
from muster.store.location import FORMAT, Location


@click.command()
@click.argument("file")
@store_option
@client_options
def backup(client: AdminClient, file: str, store: str | None) -> None:
    """Save the server's database to a file, as of one moment.

    The file holds the cluster's keys and every job's environment. Logs and volumes stay on their
    nodes, and are not in it. With --store, the database is read directly, and no server needs to
    run.
    """
    if file.endswith("/"):
        raise BadInput(f"expected a file's name, such as {file}cluster.gz")
    if file == "-" and sys.stdout.isatty():
        raise BadInput("a backup is not text; name a file, or send it down a pipe")
    size = 0
    with _whole_or_not_at_all(file) as out:
        for chunk in _chunks(client, store):
            size += out.write(chunk)
    complain(f"saved {about_size(size)}" + ("" if file == "-" else f" to {file}"))


@click.command()
@click.argument("file")
@store_option
@click.option("--force", is_flag=True, help="Overwrite a database that already has data in it.")
def restore(file: str, store: str | None, force: bool) -> None:
    """Load a backup into a database, whose servers must be stopped.

    Running jobs are not stopped. Jobs that may have run since the backup are held until `muster
    release`.
    """

    location, name = Location(Home(), store), "standard input" if file == "-" else file
    with click.open_file(file, "rb") as source:
        header, pages = backups.read(source, name)  # type: ignore[arg-type]
        FORMAT.check_version(name, header.muster_backup)
        for directory in location.locks:
            lock_state(directory, "a server")
        with contextlib.closing(location.open()) as opened:
            if opened.get(Table.META, "cluster_id", str) and not force:
                advice = "Stop its servers, and give --force."
                raise Refused("store_not_empty", f"{opened.name} is not empty. {advice}")
            mark = (Table.META, "restored", b"true")
            others = ([row for row in page if row != mark] for page in pages)
            opened.load(header.muster_backup, chain(others, [[mark]]))
    taken_at = header.taken_at.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    complain(f"restored the backup of {taken_at} to {opened.name}")


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
@click.option(
    "--all",
    "every",
    is_flag=True,
    help="Release every job that is held after a restore, and no other.",
)
@click.option("--force", is_flag=True, help="Release a job even if it has orphans that still run.")
@output_option
@client_options
def release(
    client: AdminClient, names: tuple[str, ...], every: bool, force: bool, output: str
) -> int:
    """Let jobs go on that are on hold, held after a restore, or set aside.

    A restored database does not know what a job ran after the backup, and that work will run again.
    For that reason the two holds are separate: a job that is both on hold and held after a restore
    needs this command twice.
    """
    if every == bool(names):
        raise BadInput("name the jobs to release, or give --all")
    jobs = [client.job(name) for name in names]  # A wrong name releases nothing.
    if every:
        jobs = [job for page in client.job_pages() for job in page if job.reason == Reason.HELD]
    released = []
    for job in jobs:
        try:
            released.append(
                client.call(RELEASE, ReleaseBody(force, job.on_hold and not every), job=job.id)
            )
        except Unavailable:
            raise
        except MusterError as error:
            complain(error.message)
        else:
            if released[-1].reason == Reason.HELD:
                complain(f"{job.name} is no longer on hold, but {released[-1].message}")
            elif output != "json":
                show(f"{job.name} released")
    if output == "json":
        show_json(released)
    elif not jobs:
        complain("no job is held")
    return int(len(released) < len(jobs))


def _chunks(client: AdminClient, url: str | None) -> Iterable[bytes]:
    if url is None:
        try:
            return client.calls.open(BACKUP, None).chunks()
        except Unavailable as error:
            path = Location(Home(), None).path if error.reason == "no_cluster" else None
            if not (path and path.exists()):
                raise
        complain(f"no server is running, so {path} is read")
    location = Location(Home(), url)
    if location.path and not location.path.exists():
        raise BadInput(f"--store: {location.path} does not exist")
    return _read(location)


def _read(location: Location) -> Iterator[bytes]:
    with contextlib.closing(location.open()) as store:
        if store.get(Table.META, "cluster_id", str) is None:
            raise Refused("store_empty", f"{store.name} holds no record; check --store")
        yield from backups.chunks_of(store)


@contextlib.contextmanager
def _whole_or_not_at_all(path: str) -> Iterator[BinaryIO]:
    """Opens a draft that replaces `path` only once it is whole and on the disk."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        with click.open_file(path, "wb") as stream:
            yield stream  # type: ignore[misc]
            stream.flush()
        return
    path = os.path.realpath(path)
    try:
        descriptor, draft = tempfile.mkstemp(".part", dir=os.path.dirname(path))
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
