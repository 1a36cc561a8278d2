"""MUSTER_HOME: where a machine's daemons keep their state, and where clients find them.

Every command imports this, so it does without pathlib.
"""

import os
import re
from typing import NamedTuple

from muster.errors import BadInput, MusterError, Unavailable
from muster.model.wording import join_address

LOCK = "lock"
ANY_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # Each with the way to it from this machine.


class Endpoint(NamedTuple):
    host: str
    port: int
    token: str
    # Plain HTTP is only for this home's own server, on loopback, whose lock proves who listens.
    tls: bool = True

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)

    def cannot_reach(self, error: OSError) -> str:
        cause = error.strerror or str(error)
        if isinstance(error, TimeoutError):
            cause = "it does not answer"
        elif cause.startswith("Connect call failed") and error.errno:  # asyncio's words.
            cause = os.strerror(error.errno)
        return f"cannot reach the server at {self.address}: {cause}. Check that it is running."

    def refuses_token(self) -> str:
        cause = "it may have expired or been revoked"
        return f"the server at {self.address} does not accept this token; {cause}"


class Home:
    def __init__(self) -> None:
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        chosen = os.environ.get("MUSTER_HOME") or os.path.join(state, "muster")
        self.path = os.path.abspath(os.path.expanduser(chosen))
        if os.path.isfile(self.path):
            raise BadInput(f"MUSTER_HOME must be a directory, and {self.path} is a file")
        self.token_file = os.path.join(self.path, "token")
        self.login_file = os.path.join(self.path, "login")  # An address and a token.
        self.server_directory = os.path.join(self.path, "server")
        # The server holds a lock on it while it listens there.
        self.address_file = os.path.join(self.server_directory, "address")
        # Names the server's last store, if that was given by --store.
        self.store_file = os.path.join(self.server_directory, "last-store")
        self.kube_directory = os.path.join(self.path, "kube")
        self.kube_address_file = os.path.join(self.kube_directory, "address")
        self.kube_token_file = os.path.join(self.kube_directory, "token")
        # The name of the node that `up` starts. It must not change with the host's name.
        self.local_node_file = os.path.join(self.path, "local-node")
        self.up_file = os.path.join(self.path, "up")  # There from `up` until `down`.

    def agent_directory(self, name: str) -> str:
        return os.path.join(self.path, "agents", name)

    @property
    def serves_others(self) -> bool:
        """Whether its server last listened beyond loopback. `up` and `down` then leave it alone."""
        last = read_text(self.address_file)
        return bool(last) and not is_loopback(split_address(str(last))[0])

    def find_servers(self, addresses: str | None, token: str | None) -> list[Endpoint]:
        """The servers to try. Defaults come from the last `muster login`, or else this home."""
        given = split_addresses(addresses) if addresses else []
        if saved := read_text(self.login_file):
            saved_addresses, _, saved_token = saved.partition(" ")
            known = split_addresses(saved_addresses)
            if not given or set(given) & set(known):
                given, token = given or known, token or saved_token
        found = [self.locate(address) for address in given] or [self.locate()]
        token = token or max(endpoint.token for endpoint in found)
        if not token and len(found) > 1:
            # Our own server may be down, and another lead. TLS keeps it from any other cluster.
            token = read_text(self.token_file)
        if not token:
            raise MusterError(
                "unauthorized",
                f"no token for {found[0].address}. Give --token or --token-file, set MUSTER_TOKEN, "
                "or run `muster login`.",
            )
        return [endpoint._replace(token=token) for endpoint in found]

    def locate(self, address: str | None = None) -> Endpoint:
        """Finds `address`, or this home's server or `muster kube`. Only those come with a token."""
        for address_file, token_file in (
            (self.address_file, self.token_file),
            (self.kube_address_file, self.kube_token_file),
        ):
            if is_locked(address_file):
                host, port = split_address(read_text(address_file) or "")
                own = ANY_HOSTS.get(host, host), port
                if not address or split_address(address) == own:
                    return Endpoint(*own, read_text(token_file) or "", tls=not is_loopback(own[0]))
        if address:
            return Endpoint(*split_address(address), "")
        if self.serves_others or read_text(self.store_file):
            message = f"the server of {self.path} is not running. Start it with `muster server`"
            message += ", or reach another with --address or `muster login`."
            raise Unavailable("no_cluster", message)
        if os.path.exists(self.up_file):
            message = f"the server of {self.path} is not running. `muster up` brings it back."
            raise Unavailable("no_cluster", message)
        raise Unavailable(
            "no_cluster",
            f"no cluster is running in {self.path}. Start one with `muster up`, or reach another "
            "with `muster login`.",
        )


def split_addresses(addresses: str) -> list[str]:
    parts = [part for part in addresses.split(",") if part.strip()] or [addresses]
    return list(dict.fromkeys(join_address(*split_address(part)) for part in parts))


def split_address(address: str, *, lowest_port: int = 1) -> tuple[str, int]:
    text = address.strip().removeprefix("http://").removeprefix("https://").removesuffix("/")
    host, _, port = text.rpartition(":")
    is_host = re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]{2,45}\]", host, re.A)
    if not (is_host and re.fullmatch("[0-9]{1,5}", port) and lowest_port <= int(port) < 65536):
        # What was typed here may be a token, given in the wrong place.
        got = "a token" if text.startswith("muster_") else repr(address[:100])
        raise BadInput(f"expected an address as HOST:PORT, such as 10.0.0.1:7420, got {got}")
    return "127.0.0.1" if host.lower() == "localhost" else host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    return re.fullmatch(r"::1|127(\.[0-9]{1,3}){3}", host) is not None


def host_node_name() -> str:
    return node_name_for(os.uname().nodename)


def node_name_for(host: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", host).strip("._-")[:63] or "local"


def holder_of(directory: str) -> int | None:
    """The pid of the daemon that has this state locked."""
    path = os.path.join(directory, LOCK)
    return int(read_text(path) or 0) or None if is_locked(path) else None


def is_locked(path: str) -> bool:
    """Tests the lock without taking it, which could make a daemon that is starting fail."""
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
    """Replaces a private file atomically. Needs no free space if the text is there already."""
    if read_text(path) == text:
        return
    draft = f"{path}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(f"{text}\n".encode())
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_directory(path: str) -> None:
    """Makes the directory, and any missing parent, for its owner alone."""
    if not os.path.isdir(path):
        make_private_directory(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
