"""The providers of the host's CPU and memory, and of its GPUs."""

import structlog
from msgspec import msgpack
from msgspec.structs import replace

from muster.agent.hardware import host
from muster.agent.hardware.discovery import Discovery
from muster.agent.providers.built_in import BuiltIn
from muster.agent.providers.journalled import Journalled
from muster.errors import BadInput
from muster.model.hardware import Hardware
from muster.model.node import CPU, MEMORY
from muster.model.tokens import hash_of
from muster.model.wire import providers as says

log = structlog.get_logger()


def version_of(facts: object) -> str:
    """Of what the server could not have foreseen. An operation's own effect is not among it."""
    return hash_of(msgpack.encode(facts).hex())[:12]


class HostProvider(Journalled):
    """It also keeps the node's reservations, of whichever provider's resources."""

    name = "host"
    kinds = (says.Kind.RESERVE, says.Kind.UNRESERVE)

    def __init__(
        self, directory: str, discovery: Discovery, cpu_milli: int | None, memory_bytes: int | None
    ) -> None:
        super().__init__(directory)
        self._hardware = discovery.topology
        self._chosen = (cpu_milli, memory_bytes, discovery.is_this_machine)

    def _describe(self) -> says.State:
        total = host.total(self._hardware, *self._chosen)
        return says.State(
            version=version_of(total),
            resources=tuple(says.Resource(name, total[name]) for name in (CPU, MEMORY)),
            hardware=self._hardware,
            reservations=self._journal.reservations,
        )

    def _check(self, kind: str, parameters: dict[str, str]) -> None:
        """The server has checked them against the total, which the version vouches for."""

    def _carry_out(self, operation: says.OperationState) -> None:
        user = operation.parameters["user"]
        self._journal.reservations.pop(user, None)
        if operation.kind == says.Kind.RESERVE:
            self._journal.reservations[user] = operation.holds


class GpuProvider(BuiltIn):
    name = "gpus"

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._cards = self._look()  # A bad file of devices stops the agent from starting.

    def handle(self, message: says.ToProvider) -> says.State:
        try:
            self._cards = self._look()
        except BadInput as error:
            log.warning("the cards stay as they were", why=error.message)
        return says.State(message.revision, version_of(self._cards), hardware=self._cards)

    def _look(self) -> Hardware:
        return replace(self._discovery.hardware(), numa_nodes=(), cores=())
