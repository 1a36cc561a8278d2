"""Work on a node that the record does not know. It is shown and charged, and never killed unasked.

Orphans are not stored: each new connection's roll call finds them again.
"""

from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Orphan, Session
from muster.control.state.node_sync import record_change
from muster.model.node import BUILT_IN, CORES, CPU, DYNAMIC_PORTS, GPU, MEMORY, PORTS, REVOCABLE
from muster.model.records import Event
from muster.model.request import HostPort, Request, Shape
from muster.model.states import Reason
from muster.model.wire.attempts import Grant, Holding, Observation

MOST_ORPHANS = 10_000
_MOST_PORTS = 1000  # Each costs the scheduler a column.
_LARGEST_AMOUNT = 2**48  # So that no number of them overflows a column.


def observe(
    cluster: Cluster, node: LiveNode, session: Session, attempt_id: str, seen: Observation
) -> None:
    """Records a report of an unknown attempt, and asks the node what resources it has."""
    if seen.result:
        if attempt_id in node.orphans:
            _drop(cluster, node, attempt_id, seen.result.message or seen.result.state)
        return
    orphan = node.orphans.setdefault(attempt_id, Orphan(seen))
    orphan.seen = seen
    # Its gang has gone on without it and it has run nothing, or it has been requeued.
    if seen.awaits_gang or (attempt_id in node.record.written_off and not seen.stopping):
        cluster.batch.draft_for(session).stop.append(attempt_id)
    if orphan.holding is None and not seen.awaits_gang:
        cluster.batch.draft_for(session).describe.append(attempt_id)


def charge(cluster: Cluster, node: LiveNode, attempt_id: str, holding: Holding) -> None:
    """Counts an orphan's resources as its node describes them, within bounds."""
    orphan = node.orphans.get(attempt_id)
    if orphan is None or orphan.holding:
        return
    grant, offered = holding.grant, node.record.offer.total.keys() - BUILT_IN
    grant = replace(
        grant,
        cpu_milli=max(min(grant.cpu_milli, _LARGEST_AMOUNT), 1),
        memory_bytes=min(grant.memory_bytes, _LARGEST_AMOUNT),
        revocable_milli=min(grant.revocable_milli, _LARGEST_AMOUNT),
        custom={k: min(n, _LARGEST_AMOUNT) for k, n in grant.custom.items() if k in offered},
    )
    if len(node.ports.counts) >= _MOST_PORTS:
        grant = replace(grant, ports={})  # The node will refuse to give them out again.
    orphan.holding = replace(holding, grant=grant)
    node.ports.hold(grant)
    node.repairs += 1
    cluster.nodes.count_orphan(holding.job, 1)
    cluster.jobs.mark_named([holding.job])
    cluster.engine.charge(node.record.name, charge_for(grant), grant)
    record_change(
        cluster, node, "orphan", f"{holding.job}[{holding.index}] is not in the server's database"
    )
    words = "it is not in the server's database; it is left running, and its resources count"
    if attempt_id in node.record.written_off:
        words = "it was requeued while its node was silent, so this copy is being stopped"
    _tell(cluster, node, attempt_id, holding, "orphan_found", words)


def forget_written_off(cluster: Cluster, node: LiveNode) -> None:
    """Call it when a roll call has agreed, since that shows which are still there."""
    if (
        left := [key for key in node.record.written_off if key in node.orphans]
    ) != node.record.written_off:
        node.record.written_off = left
        cluster.nodes.save(node)


def keep_only(cluster: Cluster, node: LiveNode, listed: set[str]) -> None:
    for attempt_id in sorted(node.orphans.keys() - listed):
        _drop(cluster, node, attempt_id, "its node no longer has it")


def stop_all(cluster: Cluster, node: LiveNode) -> None:
    going = [key for key, orphan in node.orphans.items() if not orphan.seen.stopping]
    if node.session and going:
        cluster.batch.draft_for(node.session).stop += going


def charge_for(grant: Grant) -> Request:
    """The request that the engine is charged with for an orphan's grant."""
    amounts = {CPU: grant.cpu_milli, MEMORY: grant.memory_bytes}
    amounts |= {CORES: len(grant.cpu_ids), GPU: sum(share.milli for share in grant.gpus)}
    amounts |= {REVOCABLE: grant.revocable_milli} | grant.custom
    amounts[PORTS] = sum(number in DYNAMIC_PORTS for number in grant.ports.values())
    is_pinned = grant.cpu_ids or grant.gpus or grant.numa_nodes or grant.devices
    shape = Shape(
        amounts=tuple(sorted(item for item in amounts.items() if item[1])),
        host_ports=tuple(sorted(HostPort(number) for number in grant.ports.values())),
        numa="single" if is_pinned else "any",
    )
    return Request(shape)


def _drop(cluster: Cluster, node: LiveNode, attempt_id: str, ending: str) -> None:
    cluster.batch.topics.add(node.topic)
    if holding := node.orphans.pop(attempt_id).holding:
        node.ports.release(holding.grant)
        cluster.nodes.count_orphan(holding.job, -1)
        cluster.jobs.mark_named([holding.job])
        cluster.engine.release(node.record.name, charge_for(holding.grant), holding.grant)
        record_change(cluster, node, "released", f"the orphan {holding.job}[{holding.index}] ended")
        _tell(cluster, node, attempt_id, holding, "orphan_ended", ending)


def _tell(
    cluster: Cluster, node: LiveNode, attempt_id: str, holding: Holding, kind: str, words: str
) -> None:
    name, job, job_id, index = node.record.name, holding.job, holding.job_id, holding.index
    message = f"{job}[{index}] on {name}: {words}"
    event = Event(cluster.now, kind, Reason.ORPHAN, message, name, job, job_id, index, attempt_id)
    cluster.events.add(event)
