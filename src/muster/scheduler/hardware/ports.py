"""The ports that attempts hold on a node."""

from collections import Counter
from random import Random

from msgspec.structs import replace

from muster.model.node import DYNAMIC_PORTS
from muster.model.spec import JobSpec
from muster.model.wire.attempts import Grant


class HeldPorts:
    def __init__(self) -> None:
        # A fixed port can be one that was drawn for another job. The node then refuses it.
        self.counts: Counter[int] = Counter()

    def with_ports(self, grant: Grant, spec: JobSpec, rng: Random) -> Grant:
        """Adds the job's ports. Dynamic ones are random, so clusters on one host rarely clash."""
        if not (spec.ports or spec.gang):
            return grant
        ports = {name: number or 0 for name, number in spec.port_numbers.items()}
        for name in ports:
            while not ports[name]:
                drawn = rng.choice(DYNAMIC_PORTS)
                if not self.counts[drawn] and drawn not in ports.values():
                    ports[name] = drawn
        return replace(grant, ports=ports)

    def hold(self, grant: Grant) -> None:
        if grant.ports:
            self.counts.update(grant.ports.values())

    def release(self, grant: Grant) -> None:
        for port in grant.ports.values():
            self.counts[port] -= 1
            if not self.counts[port]:
                del self.counts[port]
