"""MUSTER_HOME: where a machine's daemons keep their state, and where clients find them.

Every command imports this, so it does without pathlib.
"""

import os
import re
from typing import NamedTuple

from muster.errors import BadInput, MusterError, Unavailable

LOCK = "lock"


class Endpoint(NamedTuple):
    host: str
    port: int
    token: str

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)


class Home:
    def __init__(self) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        chosen = os.environ.get("MUSTER_HOME") or os.path.join(state, "muster")
        self.path = os.path.abspath(os.path.expanduser(chosen))
        if os.path.isfile(self.path):
            raise BadInput(f"MUSTER_HOME must be a directory, and {self.path} is a file")
        self.token_file = os.path.join(self.path, "token")
        self.server_directory = os.path.join(self.path, "server")
        # The server holds a lock on it while it listens there.
        self.address_file = os.path.join(self.server_directory, "address")
        # The name of the node that `up` starts. It must not change with the host's name.
        self.local_node_file = os.path.join(self.path, "local-node")
        self.up_file = os.path.join(self.path, "up")  # There from `up` until `down`.

    def agent_directory(self, name: str) -> str:
        return os.path.join(self.path, "agents", name)

    def find_server(self, address: str | None, token: str | None) -> Endpoint:
        """What is not given is that of this home's own server."""
        running = read_text(self.address_file) if is_locked(self.address_file) else None
        if not (address or running):
            raise Unavailable(
                "no_cluster",
                f"no cluster is running in {self.path}. Start one with `muster up`, or set "
                "MUSTER_ADDRESS and MUSTER_TOKEN.",
            )
        host, port = split_address(address or str(running))
        # Whoever listens at any other address, or at a dead server's, must not get this token.
        if not token and running and (host, port) == split_address(running):
            token = read_text(self.token_file)
        if not token:
            raise MusterError(
                "unauthorized",
                f"no token for {join_address(host, port)}. Give --token or --token-file, or set "
                "MUSTER_TOKEN.",
            )
        return Endpoint(host, port, token)


def split_address(address: str, *, lowest_port: int = 1) -> tuple[str, int]:
    host, _, port = address.strip().removeprefix("http://").removesuffix("/").rpartition(":")
    if not (host and port.isdecimal() and len(port) < 6 and lowest_port <= int(port) < 65536):
        raise BadInput(f"expected an address as HOST:PORT, such as 127.0.0.1:7420, got {address!r}")
    host = "127.0.0.1" if host.lower() == "localhost" else host.strip("[]")
    if not re.fullmatch(r"::1|127(\.[0-9]{1,3}){3}", host):
        raise BadInput(
            f"{host!r} is not a loopback address. Tokens travel unencrypted, so use 127.0.0.1, "
            "with an SSH tunnel to reach another machine."
        )
    return host, int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_node_name() -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", os.uname().nodename).strip("._-")[:63] or "local"


def holder_of(directory: str) -> int | None:
    """The pid of the daemon that has this state locked."""
    path = os.path.join(directory, LOCK)
    return int(read_text(path) or 0) or None if is_locked(path) else None


def is_locked(path: str) -> bool:
    """Takes no lock, so it cannot make a daemon that is starting fail."""
    try:
        with open(path, "rb") as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except (BlockingIOError, PermissionError):
                return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


def read_text(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read().strip()
    except FileNotFoundError:
        return None


def write_text(path: str, text: str) -> None:
    """Atomically, for the owner alone. Needs no free space if the text is there already."""
    if read_text(path) == text:
        return
    draft = f"{path}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(f"{text}\n".encode())
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def make_private_directory(path: str) -> None:
    """Parents that have to be made are private too."""
    if not os.path.isdir(path):
        make_private_directory(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
