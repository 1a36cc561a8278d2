"""What an agent stores: who it is, and the orders that it has accepted."""

import contextlib
import secrets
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


class AgentState:
    def __init__(self, directory: Path) -> None:
        self._store = SqliteStore(directory / "state.db", FORMAT)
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

    def join(
        self, cluster_id: str, authority: str | None, addresses: tuple[str, ...], mark: Mark
    ) -> None:
        if mark.leader != self.mark.leader:
            with contextlib.suppress(Unavailable):  # A full disk must not keep the node away.
                self._remember("mark", mark)
                self.mark = mark
        if addresses and addresses != self.addresses:
            self._remember("addresses", addresses)
            self.addresses = addresses
        if authority and self.authority is None:
            self._remember("authority", authority)
            self.authority = authority
        if self.cluster_id is None:
            self._remember("cluster_id", cluster_id)
            self.cluster_id = cluster_id

    def commit(self, accepted: list[Accepted], forgotten: list[str], mark: Mark) -> None:
        changes = Changes()
        changes.put(_META, "mark", mark)
        for record in accepted:
            changes.put(_ACCEPTED, record.order.attempt_id, record)
        for attempt_id in forgotten:
            changes.delete(_ACCEPTED, attempt_id)
        self._store.commit(changes)

    def _remember(self, key: str, value: object) -> None:
        changes = Changes()
        changes.put(_META, key, value)
        self._store.commit(changes)
