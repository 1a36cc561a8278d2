"""A token as text: `muster_SECRET_PIN`. The pin names the authority behind the server's TLS."""

import re

from muster.errors import MusterError

# What Muster's own clients ask for in the TLS handshake. An operator's certificate is for the rest.
SERVER_NAME = "muster.invalid"


def new_token(pin: str) -> str:
    import secrets

    return f"muster_{secrets.token_hex(20)}_{pin}"


def derived_token(secret: str, purpose: str, pin: str) -> str:
    """The same token each time, which nobody can work out without the secret."""
    import hmac

    return f"muster_{hmac.digest(secret.encode(), purpose.encode(), 'sha256')[:20].hex()}_{pin}"


def pin_in(token: str) -> str:
    if match := re.fullmatch(r"muster_[0-9a-f]{40}_([0-9a-f]{32})", token):
        return match[1]
    message = "that is not a Muster token, or not all of one; `muster token create` makes them"
    raise MusterError("unauthorized", message)


def pin_of(authority_pem: str) -> str:
    return hash_of(authority_pem)[:32]


def hash_of(text: str) -> str:
    from hashlib import sha256  # Loads OpenSSL, which a local command does without.

    return sha256(text.encode(errors="replace")).hexdigest()
