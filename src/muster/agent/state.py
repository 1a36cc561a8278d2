"""What an agent stores: who it is, and the orders that it has accepted."""

import asyncio
import contextlib
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct

from muster.agent.hardware.cgroups import Roots
from muster.errors import Unavailable
from muster.model.records import Changes
from muster.model.wire.attempts import Order
from muster.model.wire.protocol import Mark
from muster.store.base import Format
from muster.store.sqlite import SqliteStore

# The version also covers the files in attempts' directories (see `keeper/__init__.py`).
FORMAT = Format("a Muster agent's state", application_id=int.from_bytes(b"MUSA"))
_META = "meta"
_ACCEPTED = "accepted"


class Accepted(Struct, frozen=True):
    order: Order
    boot_id: str
    cgroup_roots: Roots  # The next agent may start in another cgroup,
    scratch_root: str  # or with another --scratch.
    keeper_requests: str = "sueo"  # Those that its keeper serves. By default, the first release's.
    is_fenced: bool = False  # Its agent kept attempts from cards that were not theirs.


class AgentState:
    def __init__(self, directory: Path) -> None:
        # The thread is its own and starts now, so that no job can take it or keep it from starting.
        self._thread = ThreadPoolExecutor(1, "state")
        self._store = self._thread.submit(SqliteStore, directory / "state.db", FORMAT).result()
        self.accepted = [record for _, record in self._store.scan(_ACCEPTED, Accepted)]
        self.cluster_id = self._store.get(_META, "cluster_id", str)
        self.node_id = self._store.get(_META, "node_id", str) or ""
        if not self.node_id:
            self.node_id = secrets.token_hex(8)
            self._remember("node_id", self.node_id)
        self.addresses = self._store.get(_META, "addresses", tuple[str, ...]) or ()
        self.mark = self._store.get(_META, "mark", Mark) or Mark()
        self.authority = self._store.get(_META, "authority", str)
        self.credential = self._store.get(_META, "credential", str) or ""
        if not self.credential:
            self.credential = f"muster_node_{secrets.token_hex(24)}"
            self._remember("credential", self.credential)
            self._store.checkpoint()  # So that no damage to the log can make it another node.

    async def join(
        self, cluster_id: str, authority: str | None, addresses: tuple[str, ...], mark: Mark
    ) -> None:
        news = Changes()
        if addresses and addresses != self.addresses:
            news.put(_META, "addresses", addresses)
        if authority and self.authority is None:
            news.put(_META, "authority", authority)
        if self.cluster_id is None:
            news.put(_META, "cluster_id", cluster_id)
        if news:
            await self._write(news)
            self.addresses, self.authority = (
                addresses or self.addresses,
                self.authority or authority,
            )
            self.cluster_id = self.cluster_id or cluster_id
        if mark.leader != self.mark.leader:
            with contextlib.suppress(Unavailable):  # A full disk must not keep the node away.
                await self.commit([], [], mark)
                self.mark = mark

    async def commit(self, accepted: list[Accepted], forgotten: list[str], mark: Mark) -> None:
        changes = Changes()
        changes.put(_META, "mark", mark)
        for record in accepted:
            changes.put(_ACCEPTED, record.order.attempt_id, record)
        for attempt_id in forgotten:
            changes.delete(_ACCEPTED, attempt_id)
        await self._write(changes)

    async def _write(self, changes: Changes) -> None:
        await asyncio.wrap_future(self._thread.submit(self._store.commit, changes))

    def _remember(self, key: str, value: object) -> None:
        changes = Changes()
        changes.put(_META, key, value)
        self._store.commit(changes)
