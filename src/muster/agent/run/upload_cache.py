"""The uploads that this node has fetched, so that an array fetches its code once."""

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from muster.daemon.threads import in_thread
from muster.errors import MusterError
from muster.model.states import Reason
from muster.model.uploads import key_of

KEPT_BYTES = 2**30
_SPARED_S = 600.0  # An upload that was used so recently may still be being unpacked.
_TRIES = 60
_RETRY_S = 1.0


class UploadCache:
    def __init__(self, directory: Path, fetch: Callable[[str], AsyncIterator[bytes]]) -> None:
        self._directory, self._fetch = directory, fetch
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def path_of(self, key: str, user: str) -> str:
        path = self._directory / key
        async with self._locks.setdefault(key, asyncio.Lock()):
            if not path.exists():
                self._directory.mkdir(0o700, exist_ok=True)
                self.trim(KEPT_BYTES)
                await self._download(path, user)
            path.touch()
        return str(path)

    async def _download(self, path: Path, user: str) -> None:
        """Fetches and verifies an upload. Raises ConnectionError if the server stays away."""
        draft = path.with_suffix(".part")
        for tries_left in reversed(range(_TRIES)):
            digest = hashlib.sha256()
            try:
                with open(draft, "wb") as file:
                    async for chunk in self._fetch(path.name):
                        digest.update(chunk)
                        file.write(chunk)
                    file.flush()
                    await in_thread(partial(os.fsync, file.fileno()))
                break
            except ConnectionError:
                if not tries_left:
                    raise
                await asyncio.sleep(_RETRY_S)
        if key_of(user, digest.hexdigest()) != path.name:
            draft.unlink()
            raise MusterError(Reason.BAD_UPLOAD, "its upload is damaged: the checksum differs")
        draft.rename(path)

    def trim(self, kept_bytes: int) -> None:
        files = sorted(
            (path.stat().st_mtime, path.stat().st_size, path) for path in self._directory.glob("*")
        )
        excess = sum(size for _, size, _ in files) - kept_bytes
        for used_at, size, path in files:
            if excess > 0 and used_at < time.time() - _SPARED_S:
                excess -= size
                with contextlib.suppress(OSError):
                    path.unlink()
