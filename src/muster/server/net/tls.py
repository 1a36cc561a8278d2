"""The server's side of TLS: its own certificates, kept in the store, and an operator's."""

import os
import ssl
import subprocess
import sys
import tempfile

from muster.errors import BadInput, MusterError
from muster.home import host_node_name
from muster.model.codec import decode, encode
from muster.model.records import Certificates, Changes, Table
from muster.model.tokens import SERVER_NAME
from muster.store.base import Store


def stored_certificates(store: Store) -> Certificates | None:
    return store.get(Table.META, "certificates", Certificates)


def ensure_certificates(store: Store, host: str) -> Certificates:
    kept = stored_certificates(store)
    if (made := certificates_for(host, kept or Certificates())) != kept:
        changes = Changes()
        changes.put(Table.META, "certificates", made)
        store.commit(changes)
    return made


def certificates_for(host: str, kept: Certificates) -> Certificates:
    """Makes the certificate cover `host`. Names after the first are for curl and browsers."""
    names = {SERVER_NAME, "localhost", "127.0.0.1", "::1", host_node_name(), host}
    if names <= set(kept.names):
        return kept
    wanted = {"authority": kept.authority, "authority_key": kept.authority_key}
    done = subprocess.run(
        [sys.executable, "-P", "-m", "muster.server.net.certificates"],
        input=encode(wanted | {"names": sorted(names | set(kept.names))}),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MusterError("no_certificate", f"cannot make the server's certificate: {cause}")
    return decode(done.stdout, Certificates)


def operators_context(certificate_file: str, key_file: str) -> ssl.SSLContext:
    def refuse_to_ask() -> str:
        raise BadInput(f"{key_file} is encrypted; the server needs a key with no passphrase")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for path in (certificate_file, key_file):
        if not os.access(path, os.R_OK):
            raise BadInput(f"{path} does not exist or cannot be read")
    try:
        context.load_cert_chain(certificate_file, key_file, refuse_to_ask)
    except OSError:
        raise BadInput(
            f"{certificate_file} and {key_file} are not a certificate and its key, both in PEM"
        ) from None
    return context


def server_context(
    own: Certificates, operators: ssl.SSLContext | None, directory: str
) -> ssl.SSLContext:
    """Serves Muster's own certificate to its clients, and an operator's to everyone else.

    So renewing an operator's certificate breaks no token. `ssl` reads keys only from a path, so
    ours passes through a nameless file in `directory`.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0  # Nobody resumes a session, and each ticket adds to every handshake.
    with tempfile.TemporaryFile("w", encoding="ascii", dir=directory) as file:
        file.write(own.key + own.certificate)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    if operators is None:
        return context

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        if name == SERVER_NAME:
            connection.context = context

    operators.sni_callback = choose
    return operators
