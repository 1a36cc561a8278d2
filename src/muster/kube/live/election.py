"""Leader election by a Lease. No two clocks are compared: each side times what it sees itself."""

import asyncio
import threading
import time
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

from muster.kube.live.api import Api, ApiError

log = structlog.get_logger()
LEASE_S = 15
HELD_S = 10.0  # From the start of a renewal. The rest is for requests that are under way.
RETRY_S = 2.0
LONGEST_STEP_S = 60.0  # A leader whose main loop stands still for longer lets its lease end.


class Election:
    def __init__(self, api: Api, namespace: str, name: str, identity: str) -> None:
        self.leader = ""
        self._api = api
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._identity = identity
        self._held_until = self._stirred_at = 0.0
        self._seen: tuple[object, float] = (None, 0.0)  # The lease, and since when it has stood so.
        self._problem = ""
        self._was_ours = False  # Whether the lease named us already, when it was last read.

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    async def win(self) -> None:
        """Returns when it leads, and writes of the term before have had their time to land."""
        while True:
            if not await self._try(self._api):
                await asyncio.sleep(RETRY_S)
            elif self._was_ours:  # After a crash or a lapse, so nobody has waited the lease out.
                await asyncio.sleep(LEASE_S - HELD_S)
                if await self._try(self._api):
                    break
            else:
                break
        log.info("leading", identity=self._identity)

    async def keep(self) -> None:
        """Renews the lease, and returns when it can no longer be sure that it leads.

        A thread does that, since one step for a very large gang can hold this loop for seconds.
        """
        loop = asyncio.new_event_loop()
        renewing = loop.create_task(self._renew())
        self._stirred_at = time.monotonic()
        thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([renewing])])
        thread.start()
        try:
            while self.is_held and not renewing.done():
                await asyncio.sleep(min(RETRY_S, self._held_until - time.monotonic()))
                self._stirred_at = time.monotonic()
        finally:
            loop.call_soon_threadsafe(renewing.cancel)
            thread.join()
            loop.close()
        if not renewing.cancelled():
            renewing.result()
        log.warning("no longer leading")

    async def _renew(self) -> None:
        async with self._api.twin() as api:
            while self.is_held:
                await asyncio.sleep(min(RETRY_S, self._held_until - time.monotonic()))
                if self.is_held and time.monotonic() < self._stirred_at + LONGEST_STEP_S:
                    await self._try(api, self._held_until - time.monotonic())

    async def resign(self) -> None:
        if self.is_held:
            await self._try(self._api, RETRY_S, resigning=True)

    async def _try(
        self, api: Api, timeout_s: float = HELD_S / 2, *, resigning: bool = False
    ) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(timeout_s):
                won = await self._claim(api, "" if resigning else self._identity)
        except (ApiError, TimeoutError, msgspec.DecodeError) as error:
            if str(error) != self._problem and getattr(error, "status", 0) != 409:
                log.warning(
                    "cannot use the lease", server=self._api.host, why=str(error) or "no answer"
                )
            self._problem = str(error)
            return False
        self._held_until, self._problem = began + HELD_S if won and not resigning else 0, ""
        return won

    async def _claim(self, api: Api, holder: str) -> bool:
        try:
            lease: dict[str, Any] = msgspec.json.decode(
                await api.call("GET", f"{self._leases}/{self._name}")
            )
        except ApiError as error:
            if error.status != 404:
                raise
            lease = {"metadata": {"name": self._name}}
        spec = lease.get("spec", {})
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        if (leader := spec.get("holderIdentity", "")) not in ("", self._identity):
            if leader != self.leader:
                log.info("standing by", leader=leader)
            self.leader = leader
            if time.monotonic() - self._seen[1] < spec.get("leaseDurationSeconds", LEASE_S):
                return False
        self._was_ours = leader == self._identity
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease["spec"] = spec | {
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_S,
            "renewTime": now,
        }
        if leader != self._identity:
            lease["spec"] |= {
                "acquireTime": now,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        # Its resource version makes this fail if another has written meanwhile.
        if "resourceVersion" in lease["metadata"]:
            await api.call("PUT", f"{self._leases}/{self._name}", lease)
        else:
            await api.call("POST", self._leases, lease)
        self.leader = holder
        return True
