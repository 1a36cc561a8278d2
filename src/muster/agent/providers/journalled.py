"""The base of the built-in providers that take operations, which carries out each exactly once.

An operation is in the journal before it touches anything. Its outcome is there, in the same write
as its effect on the booked volumes and reservations, before anyone is told. One that a crash cut
short is done again.
"""

import contextlib
import errno
import os
from abc import abstractmethod
from collections.abc import Iterator

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from muster.agent.providers.built_in import BuiltIn
from muster.agent.providers.supervisor import Fault
from muster.model.wire import providers as wire

FORMAT = 1
_FILE, _DRAFT = "journal.json", "journal.new"
# A spare file that is removed to make room on a full disk, where deleting a volume must still work.
_BALLAST, _BALLAST_BYTES = "ballast", 512 * 1024


class Booking(Struct):
    size_bytes: int
    owner: str


class Journal(Struct):
    format: int = FORMAT
    identity: str = ""
    agent_directory: str = field(default="", name="keeper")  # Of the agent that last used it.
    volumes: dict[str, Booking] = {}
    reservations: dict[str, dict[str, int]] = {}
    operations: dict[str, wire.OperationState] = {}


class OperationFailed(Exception):
    """An operation fails, and has changed nothing. The arguments are a reason and a message."""


class Journalled(BuiltIn):
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._journal = Journal()
        self._unrecorded: dict[str, wire.OperationState] = {}  # Failed for want of a journal.

    def handle(self, message: wire.ToProvider) -> wire.State:
        self._journal = self._load()
        self._finish_pending()
        operations = self._journal.operations
        if isinstance(message, wire.Apply) and message.id not in operations | self._unrecorded:
            self._accept(message)
            self._finish_pending()
        elif isinstance(message, wire.Acknowledge):
            self._unrecorded.pop(message.id, None)
            if operations.pop(message.id, None):
                self._save()
        listed = tuple((self._journal.operations | self._unrecorded).values())
        return replace(self._describe(), revision=message.revision, operations=listed)

    @abstractmethod
    def _describe(self) -> wire.State: ...

    @abstractmethod
    def _check(self, kind: str, parameters: dict[str, str]) -> None:
        """Raises `OperationFailed` unless the operation can be done."""

    @abstractmethod
    def _carry_out(self, operation: wire.OperationState) -> None:
        """Does it, and then books it. It must be safe to repeat. May raise `OperationFailed`."""

    def _load(self) -> Journal:
        return self._read() or Journal()

    def _accept(self, message: wire.Apply) -> None:
        status = wire.OperationState(
            message.id, "pending", "", None, message.kind, message.parameters, message.holds
        )
        try:
            if message.version != self._describe().version:
                why = f"{self.name} changed after it was planned"
                status = replace(status, state="dropped", reason=wire.STALE, message=why)
            else:
                self._check(message.kind, message.parameters)
        except OperationFailed as failure:
            status = _failed(status, *failure.args)
        self._journal.operations[message.id] = status
        try:
            self._save()
        except OSError as error:
            self._journal = self._load()
            if message.id not in self._journal.operations:
                why = f"cannot write in {self._directory}: {error.strerror}"
                self._unrecorded[message.id] = _failed(status, "node_error", why)

    def _finish_pending(self) -> None:
        for status in [op for op in self._journal.operations.values() if op.state == "pending"]:
            try:
                self._carry_out(status)
                self._journal.operations[status.id] = replace(status, state="finished")
            except OperationFailed as failure:
                self._journal.operations[status.id] = _failed(status, *failure.args)
            self._save()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        """Opens the journal's directory, but never a link that was put in its place."""
        descriptor = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _read(self) -> Journal | None:
        path = os.path.join(self._directory, _FILE)
        try:
            with open(path, "rb") as file:
                data = file.read()
            if msgspec.json.decode(data, type=_Header).format > FORMAT:
                raise Fault(f"{path} is from a newer Muster")
            return msgspec.json.decode(data, type=Journal)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Fault(f"{path} is damaged, and was left untouched: {error}") from None

    def _save(self) -> None:
        data = msgspec.json.encode(self._journal)
        with self._opened() as directory:
            try:
                _write(directory, _DRAFT, data)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                _remove(directory, _BALLAST)
                _write(directory, _DRAFT, data)
            os.rename(_DRAFT, _FILE, src_dir_fd=directory, dst_dir_fd=directory)
            os.fsync(directory)

    def _keep_ballast(self) -> None:
        with self._opened() as directory:
            if not os.access(_BALLAST, os.F_OK, dir_fd=directory):
                try:
                    _write(directory, _BALLAST, os.urandom(_BALLAST_BYTES))  # It cannot compress.
                except OSError:
                    _remove(directory, _BALLAST)


class _Header(Struct):
    format: int


def _failed(status: wire.OperationState, reason: str, message: str) -> wire.OperationState:
    return replace(status, state="failed", reason=reason, message=message[:1000])


def _write(directory: int, name: str, data: bytes) -> None:
    _remove(directory, name)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, 0o600, dir_fd=directory), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _remove(directory: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)
