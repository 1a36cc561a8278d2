import asyncio
from datetime import datetime

from muster.kube.live import api
from muster.kube.live.election import Election
from tests.support.cluster import eventually
from tests.support.kube_live import LEASE


def test_the_lease_is_renewed_while_a_step_holds_the_event_loop(plane):
    def renewed_at():
        return datetime.fromisoformat(plane.call("GET", LEASE)["spec"]["renewTime"])

    async def lead():
        async with api.connect(str(plane.kubeconfig), None) as server:
            election = Election(server, "kube-system", "muster", "me")
            await election.win()
            keeping = asyncio.create_task(election.keep())
            await asyncio.sleep(0)
            first = renewed_at()
            eventually(lambda: renewed_at() > first)  # This blocks the loop.
            keeping.cancel()
            await asyncio.wait([keeping])
            await election.resign()

    asyncio.run(lead())
    assert not plane.call("GET", LEASE)["spec"]["holderIdentity"]
