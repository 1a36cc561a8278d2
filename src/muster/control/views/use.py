"""What live attempts use at this moment, beside what they were granted."""

from collections.abc import Iterator

from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.model.records import Attempt
from muster.model.wire.protocol import SAMPLES_A_BEAT
from muster.scheduler.queue.shares import use_of

# For CPUs, bytes of memory and GPUs in turn: what is used, and what is granted. Last, the GPUs
# whose load is measured, since not every node can.
Use = tuple[float, float, float, float, float, float, float]


def on_node(cluster: Cluster, node: LiveNode) -> Iterator[tuple[Attempt, Use]]:
    # A node samples its attempts in turn, and sends nothing for one that has gone quiet.
    quiet_s = cluster.settings.heartbeat_s * (len(node.attempts) // SAMPLES_A_BEAT + 3)
    for attempt in node.attempts.values():
        cpu_milli, memory, gpu_milli = use_of(attempt.grant)
        cpus, gpus = (cpu_milli + attempt.grant.revocable_milli) / 1000, gpu_milli / 1000
        if sampled := node.samples.get(attempt.id):
            at, sample, cpu = sampled
            busy, measured = (gpus * sample.gpu.load, gpus) if sample.gpu else (0, 0)
            cpu *= cluster.now - at < quiet_s
            yield attempt, (cpu, cpus, sample.memory_bytes, memory, busy, gpus, measured)
        else:
            yield attempt, (0, cpus, 0, memory, 0, gpus, 0)
