"""From a job to its shape, and from a chosen node to the exact things that an attempt gets."""

from random import Random

from muster.model.attempts import Grant
from muster.model.node import CPU, MEMORY
from muster.model.shape import Shape
from muster.model.spec import JobSpec

# Below Linux's ephemeral range, which outgoing connections draw from.
DYNAMIC_PORTS = range(20_000, 32_000)
PORTS = "ports"  # Counted like any resource, so that picking one never fails.


def shape_of(spec: JobSpec) -> Shape:
    amounts = {CPU: spec.cpu_milli, MEMORY: int(spec.resources.memory or 0), PORTS: len(spec.ports)}
    return Shape(
        amounts=tuple(sorted(item for item in amounts.items() if item[1])),
        strategy="spread" if spec.kind == "service" else "pack",
    )


class Holdings:
    """The exact things that are granted on one node."""

    def __init__(self) -> None:
        self.ports: set[int] = set()

    def propose(self, spec: JobSpec, rng: Random) -> Grant:
        """Ports are drawn at random, so that clusters which share a machine rarely collide."""
        ports: dict[str, int] = {}
        for name in spec.ports:
            port = rng.choice(DYNAMIC_PORTS)
            while port in self.ports or port in ports.values():
                port = rng.choice(DYNAMIC_PORTS)
            ports[name] = port
        return Grant(spec.cpu_milli, int(spec.resources.memory or 0), ports)

    def hold(self, grant: Grant) -> None:
        self.ports.update(grant.ports.values())

    def release(self, grant: Grant) -> None:
        self.ports.difference_update(grant.ports.values())
