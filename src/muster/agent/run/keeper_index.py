"""`keepers/` in the agent's state: a second way to each keeper, and a second copy of its order.

    keepers/ATTEMPT/order                     the `Accepted` record
    keepers/ATTEMPT/status, news, ...         hard links to the keeper's files

The keeper's own directory is among the logs, which someone may remove to make room, and the store
may lose its last commits. With this, running work outlasts either.
"""

import contextlib
import os
import shutil
from collections.abc import Container, Iterator

import msgspec

from muster.agent import keeper
from muster.agent.state import Accepted
from muster.model.codec import decode, encode

_ORDER = "order"


class KeeperIndex:
    def __init__(self, state_directory: str) -> None:
        self._root = f"{state_directory}/keepers"

    def enter(self, accepted: Accepted, directory: str) -> str:
        """Lists the keeper that is in `directory`, if need be. Returns where to reach it."""
        entry = f"{self._root}/{accepted.order.attempt_id}"
        if not os.path.exists(f"{entry}/{_ORDER}"):
            try:
                try:
                    os.mkdir(entry, 0o700)
                except (FileNotFoundError, FileExistsError):
                    for path in (self._root, entry):
                        os.makedirs(path, 0o700, exist_ok=True)
                input = [keeper.INPUT] if accepted.order.input else []
                for name in (keeper.STATUS, keeper.NEWS, keeper.CONTROL, *input):
                    with contextlib.suppress(FileExistsError):
                        os.link(f"{directory}/{name}", f"{entry}/{name}")
                with open(f"{entry}/{_ORDER}", "wb") as file:
                    file.write(encode(accepted))
            except OSError:  # It never had a keeper, or the disk is full.
                self.remove(accepted.order.attempt_id)
                return directory
        return entry

    def remove(self, attempt_id: str) -> None:
        entry = f"{self._root}/{attempt_id}"
        try:  # As nearly all are, which takes a third of the calls.
            for name in (_ORDER, keeper.STATUS, keeper.NEWS, keeper.CONTROL):
                os.unlink(f"{entry}/{name}")
            os.rmdir(entry)
        except OSError:
            shutil.rmtree(entry, ignore_errors=True)

    def all_but(self, known: Container[str]) -> Iterator[Accepted]:
        for attempt_id in os.listdir(self._root) if os.path.isdir(self._root) else ():
            if attempt_id not in known:
                # The power may have failed as it was written.
                with (
                    contextlib.suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError),
                    open(f"{self._root}/{attempt_id}/{_ORDER}", "rb") as file,
                ):
                    yield decode(file.read(), Accepted)
