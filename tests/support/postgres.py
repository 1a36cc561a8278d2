"""A real PostgreSQL on loopback, from Debian's binaries, in a temporary directory."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support import needs
from tests.support.cluster import NOBODY, eventually
from tests.support.control_plane import free_port

PASSWORD = "sesame-42"


class Postgres:
    def __init__(self, *settings):
        debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
        self.bin = Path(debians[-1] if debians else needs.program("postgres")).parent
        self.directory = Path(tempfile.mkdtemp(prefix="muster-postgres-"))
        self.port, self.settings, self.process = free_port(), settings, None
        self._numbers = itertools.count()
        # It refuses to run as root.
        self._user = {"user": NOBODY, "group": NOBODY} if os.geteuid() == 0 else {}

    def __enter__(self):
        try:
            (self.directory / "password").write_text(PASSWORD)
            if self._user:
                os.chown(self.directory, NOBODY, NOBODY)
            flags = ["--username=admin", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
            command = [self.bin / "initdb", *flags, "--locale=C.UTF-8", "data"]
            subprocess.run(
                command, cwd=self.directory, check=True, capture_output=True, **self._user
            )
            self.start()
            self.execute(f"CREATE ROLE muster LOGIN PASSWORD '{PASSWORD}'")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        if self.process:
            self.signal(signal.SIGCONT)
            self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *self.settings]
        command = [self.bin / "postgres", "-D", "data", "-p", str(self.port)]
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                [*command, *(f"--{one}" for one in settings)],
                cwd=self.directory,
                stderr=log,
                **self._user,
            )

        def answers():
            assert self.process.poll() is None, (self.directory / "log").read_text()
            with suppress(psycopg.OperationalError):
                return self.execute("SELECT 1")

        eventually(answers)

    def stop(self):
        """As in a crash: nothing is flushed, and the next start recovers from the log."""
        with self.process:
            self.process.send_signal(signal.SIGQUIT)
        self.process = None

    def signal(self, number):
        main = psutil.Process(self.process.pid)
        main.send_signal(number)
        for child in main.children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def new_database(self):
        """Its URL, for an ordinary role that owns it."""
        name = f"cluster{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} OWNER muster")
        return self._url("muster", name)

    def execute(self, query, url=None):
        with psycopg.connect(url or self._url("admin", "postgres"), autocommit=True) as db:
            cursor = db.execute(query)
            return cursor.fetchall() if cursor.description else None

    def _url(self, user, database):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"
