"""An attempt's secrets on its node: fetched just before it starts, and removed when it has ended.

They are kept on a file system in memory, so that an agent which adopts the attempt can give the
same values to a health check or `exec`, even while the server is away.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Callable

from muster.agent.run.accounts import Account
from muster.model.api.agents import SECRET_VALUES
from muster.model.codec import decode, encode
from muster.model.given_variables import SECRETS_LIST
from muster.model.secrets import as_variable
from muster.model.wire.attempts import Order

Fetch = Callable[[str], AsyncIterator[bytes]]
_TRIES = 10
_RETRY_S = 1.0


class Secrets:
    def __init__(self, order: Order) -> None:
        self._order = order
        # logind empties /dev/shm of a user's files when they log out, so root keeps clear of it.
        root = "/run" if os.geteuid() == 0 else "/dev/shm"
        self._directory = f"{root}/muster-secrets-{order.attempt_id}"
        self._variables_file = f"{self._directory}/variables.json"  # Only the agent's.

    @property
    def files(self) -> dict[str, str]:
        """Their paths, by their variables."""
        each = self._order.secrets.items()
        return {name: f"{self._directory}/{name}" for name, is_file in each if is_file}

    async def prepare(self, fetch: Fetch, account: Account | None) -> None:
        """Raises OSError if they cannot be had. Nothing has run then, so it is tried again."""
        values, files = await self._download(fetch), self.files
        os.mkdir(self._directory, 0o700)
        for name, path in files.items():
            _write(path, values.pop(name), account)
        variables = {name: as_variable(value) or "" for name, value in values.items()}
        _write(self._variables_file, encode(variables), None)
        os.chmod(self._directory, 0o711)

    def variables(self) -> dict[str, str]:
        if not self._order.secrets:
            return {}
        values = {}
        # If they have been cleared away under it, a health check is still better run than not.
        with contextlib.suppress(FileNotFoundError), open(self._variables_file, "rb") as file:
            values = decode(file.read(), dict[str, str])
        return values | self.files | {SECRETS_LIST: ",".join(self._order.secrets)}

    def remove(self) -> None:
        if self._order.secrets:
            shutil.rmtree(self._directory, ignore_errors=True)

    async def _download(self, fetch: Fetch) -> dict[str, bytes]:
        path, tries_left = SECRET_VALUES.path.format(attempt=self._order.attempt_id), _TRIES
        while True:
            try:
                return decode(b"".join([chunk async for chunk in fetch(path)]), dict[str, bytes])
            except ConnectionError:
                if not (tries_left := tries_left - 1):
                    raise
                await asyncio.sleep(_RETRY_S)


def _write(path: str, data: bytes, owner: Account | None) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
        file.write(data)
        if owner:
            os.fchown(file.fileno(), owner.uid, owner.gid)
