"""Where a server's store is: what `--store` names, or the file in the home."""

import re
from pathlib import Path

from muster.errors import BadInput, MusterError
from muster.home import Home, read_text
from muster.store import migrations
from muster.store.base import Format, Store
from muster.store.server_file import ServerFile

FORMAT = Format(
    "a Muster server's store",
    application_id=int.from_bytes(b"MUSS"),
    # Each raises the version by one. `lambda store: Changes()` does only that, which is enough to
    # tell an older server that it cannot read this store.
    migrations=[migrations.number_jobs],
)


class Location:
    def __init__(self, home: Home, url: str | None) -> None:
        self._url = url or ""
        self.path: Path | None = None  # Of an SQLite file.
        self.locks = [home.server_directory]  # Whoever writes to it holds these.
        if url is None:
            self.path = Path(home.server_directory, "store.db")
            # What is in the home would be empty, or from before a move.
            if (last := read_text(home.store_file)) not in (None, "", str(self.path)):
                raise BadInput(
                    f"the server of {home.path} last used {last}. Give --store again, or to go "
                    f"back, --store {self.path}."
                )
        elif not url.startswith(("postgresql://", "postgres://")):
            path = url.removeprefix("sqlite://")
            if not path or re.search(r"://|^[^/]*([@=]|:[0-9]+(/|$))", path):
                raise BadInput(
                    "--store: expected postgresql://USER@HOST:PORT/DATABASE, sqlite:///PATH or a "
                    "file's path"
                )
            self.path = Path(path).absolute()
            if self.path.is_dir() or not self.path.parent.is_dir():
                raise BadInput(f"--store: expected a file in a directory that exists, got {path}")
            self.locks.append(f"{self.path}.lock")  # Another home may name the same file.

    def open(self) -> Store:
        if self.path:
            return ServerFile(self.path, FORMAT)
        try:
            from muster.store.postgres import PostgresStore
        except ImportError:
            message = "a PostgreSQL store needs `pip install 'muster-cluster[postgres]'`"
            raise MusterError("needs_extra", message) from None
        return PostgresStore(self._url, FORMAT)
