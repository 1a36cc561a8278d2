"""The cluster that a trace is replayed on: from a file, or guessed from the trace itself."""

from itertools import accumulate

from msgspec.structs import replace

from muster.documents.convert import BadValue
from muster.documents.node import NodeDescription, read_node_description
from muster.errors import BadInput
from muster.replay.trace import Size, Trace
from muster.simulate.files import Notes, read_paths

MOST_NODES = 5000


def from_file(path: str) -> list[NodeDescription]:
    found = (each.value for each in read_paths([path], Notes()))
    nodes = [value for value in found if isinstance(value, NodeDescription)]
    if not nodes:
        example = "{kind: node, name: gpu, count: 8, resources: {cpu: 64, memory: 512G, gpu: 8}}"
        raise BadInput(f"{path}: it describes no node. It needs lines such as {example}")
    _check_count(sum(node.count or 1 for node in nodes))
    names = [name for node in nodes for name in node.names]
    if len(set(names)) < len(names):
        raise BadInput(f"{path}: two nodes have the same name")
    return nodes


def to_suit(trace: Trace, count: int | None) -> list[NodeDescription]:
    """Equal nodes, each with the most that any job had of one.

    Without `count`, they are as many as the log names, or else as it ever had in use.
    """
    size = Size(*map(max, zip(*(job.size for job in trace.jobs), strict=True)))
    widest = max(job.instances for job in trace.jobs)
    count = count or trace.nodes or max(widest, -(-_peak_cpus(trace) // size.cpus))
    _check_count(count)
    resources = {
        "cpu": size.cpus,
        "memory": f"{-(-size.memory_bytes // 2**30) or 1}Gi",
        "gpu": size.gpus,
    }
    try:
        node = read_node_description({"kind": "node", "name": "node", "resources": resources})
    except BadValue as error:
        raise BadInput(
            f"no node can suit the largest job ({error.message}); give --cluster"
        ) from None
    return [replace(node, count=count)]


def _peak_cpus(trace: Trace) -> int:
    changes = []
    for job in trace.jobs:
        if job.logged_wait_s is not None:
            start_s = job.submit_s + job.logged_wait_s
            changes += [(start_s, job.cpus), (start_s + job.run_s, -job.cpus)]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _check_count(count: int) -> None:
    if count > MOST_NODES:
        raise BadInput(
            f"that is {count:,} nodes, and the most is {MOST_NODES:,}; give fewer with --nodes"
        )
