"""The providers of the host's CPU and memory, and of its GPUs."""

from functools import partial

import structlog
from msgspec import msgpack
from msgspec.structs import replace

from muster.agent.hardware import host
from muster.agent.hardware.discovery import Discovery
from muster.agent.hardware.gpu_meter import GpuMeter
from muster.agent.providers.built_in import BuiltIn
from muster.agent.providers.journalled import Journalled
from muster.errors import BadInput
from muster.model.hardware import Hardware
from muster.model.node import CPU, MEMORY
from muster.model.tokens import hash_of
from muster.model.wire import providers as wire

log = structlog.get_logger()


def version_of(value: object) -> str:
    """Hashes what the server cannot foresee. Leave an operation's own effect out of `value`."""
    return hash_of(msgpack.encode(value).hex())[:12]


class HostProvider(Journalled):
    """Offers CPU and memory, and keeps the node's reservations of any provider's resources."""

    name = "host"
    kinds = (wire.Kind.RESERVE, wire.Kind.UNRESERVE)

    def __init__(
        self, directory: str, discovery: Discovery, cpu_milli: int | None, memory_bytes: int | None
    ) -> None:
        super().__init__(directory)
        self._hardware = discovery.topology
        self._total = partial(
            host.total, self._hardware, cpu_milli, memory_bytes, discovery.is_this_machine
        )

    def _describe(self) -> wire.State:
        total = self._total()
        return wire.State(
            version=version_of(total),
            resources=tuple(wire.Resource(name, total[name]) for name in (CPU, MEMORY)),
            hardware=self._hardware,
            reservations=self._journal.reservations,
        )

    def _check(self, kind: str, parameters: dict[str, str]) -> None:
        """Accepts all: the server has checked it against the total that the version vouches for."""

    def _carry_out(self, operation: wire.OperationState) -> None:
        user = operation.parameters["user"]
        self._journal.reservations.pop(user, None)
        if operation.kind == wire.Kind.RESERVE:
            self._journal.reservations[user] = operation.holds


class GpuProvider(BuiltIn):
    name = "gpus"

    def __init__(self, discovery: Discovery, meter: GpuMeter) -> None:
        self._discovery, self._meter = discovery, meter
        # A bad file of devices stops the agent from starting.
        self._cards = self._discover() if discovery.is_quick else Hardware()

    def handle(self, message: wire.ToProvider) -> wire.State:
        try:
            self._cards = self._discover()
        except BadInput as error:
            log.warning("the cards stay as they were", why=error.message)
        return wire.State(message.revision, version_of(self._cards), hardware=self._cards)

    def _discover(self) -> Hardware:
        found = self._discovery.hardware(self._meter.held_cards())
        if nvidia := self._discovery.nvidia:
            self._meter.take(nvidia.latest)
        return replace(found, numa_nodes=(), cores=())
