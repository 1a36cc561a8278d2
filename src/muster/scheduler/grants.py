"""From a chosen node to the exact things that an attempt gets."""

from collections import Counter
from random import Random

from muster.model.attempts import Grant
from muster.model.node import DYNAMIC_PORTS
from muster.model.spec import JobSpec


class Holdings:
    """The exact things that are granted on one node."""

    def __init__(self) -> None:
        # A fixed port can be one that was drawn for another job. The node then refuses it.
        self.ports: Counter[int] = Counter()

    def propose(self, spec: JobSpec, rng: Random) -> Grant:
        """Ports are drawn at random, so that clusters which share a machine rarely collide."""
        ports = {name: number or 0 for name, number in spec.port_numbers.items()}
        for name in ports:
            while not ports[name]:
                drawn = rng.choice(DYNAMIC_PORTS)
                if not self.ports[drawn] and drawn not in ports.values():
                    ports[name] = drawn
        return Grant(spec.cpu_milli, int(spec.resources.memory or 0), ports)

    def hold(self, grant: Grant) -> None:
        self.ports.update(grant.ports.values())

    def release(self, grant: Grant) -> None:
        for port in grant.ports.values():
            self.ports[port] -= 1
            if not self.ports[port]:
                del self.ports[port]
