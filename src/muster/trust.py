"""From the pin in a token to TLS that accepts only that cluster's server."""

import json
import ssl
from functools import cache
from http.client import HTTPException, HTTPSConnection

from muster.errors import MusterError
from muster.home import Endpoint
from muster.model.api.base import HEALTH_PATH
from muster.model.tokens import pin_in, pin_of

# An agent with a lease to renew puts this among its ALPN names, to be let in first. It is only a
# hint, which the server reads before the handshake.
LEASE_HOLDER = "muster-lease"
_authorities: dict[str, str] = {}  # By pin.


class Impostor(MusterError):
    def __init__(self, address: str) -> None:
        super().__init__(
            "other_cluster",
            f"the server at {address} is not of the cluster that this token is for, so the token "
            "was not sent. Check the address and the token.",
        )


def authority_for(endpoint: Endpoint, timeout_s: float) -> str:
    """Fetches the cluster's CA certificate from whoever answers, and checks it against the pin.

    Raises OSError if nobody answers.
    """
    pin = pin_in(endpoint.token)
    if pin not in _authorities:
        offered = _ask_for_authority(endpoint, timeout_s)
        if pin_of(offered) != pin:
            raise Impostor(endpoint.address)
        _authorities[pin] = offered
    return _authorities[pin]


@cache
def context_for(authority: str) -> ssl.SSLContext:
    return _new_context(authority)


@cache
def control_context_for(authority: str, *, holds_lease: bool) -> ssl.SSLContext:
    """For an agent's control connection, of which a restarted server takes thousands at once.

    It asks for P-256, the curve of the certificates, since a system that prefers P-384 makes each
    handshake cost seven times as much. OpenSSL 3.5 chooses, as it has post-quantum groups.
    """
    context = _new_context(authority)
    if ssl.OPENSSL_VERSION_INFO < (3, 5):
        context.set_ecdh_curve("prime256v1")
    if holds_lease:
        context.set_alpn_protocols(["http/1.1", LEASE_HOLDER])
    return context


def _new_context(authority: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def _ask_for_authority(endpoint: Endpoint, timeout_s: float) -> str:
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection(endpoint.host, endpoint.port, timeout=timeout_s, context=anyone)
    try:
        connection.request("GET", HEALTH_PATH)
        return str(json.loads(connection.getresponse().read(16_384))["authority"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        if isinstance(error, OSError) and getattr(error, "reason", "") != "WRONG_VERSION_NUMBER":
            raise
        message = f"what answers at {endpoint.address} is not a Muster server; check the address"
        raise MusterError("not_muster", message) from None
    finally:
        connection.close()
