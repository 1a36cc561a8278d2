"""Tokens. The store holds only their hashes."""

import getpass
import hashlib
import os
import secrets

from muster.home import read_text, write_text
from muster.model.records import Changes, Table, Token
from muster.store.base import Store

_LOCAL = "local"


class Tokens:
    def __init__(self, store: Store) -> None:
        self._by_hash = dict(store.scan(Table.TOKENS, Token))

    def identify(self, secret: str) -> Token | None:
        return self._by_hash.get(_hash(secret))

    def ensure_local(self, store: Store, token_file: str) -> None:
        """The admin token of whoever can read the home. Removing its file replaces it."""
        if self.identify(read_text(token_file) or ""):
            return
        changes = Changes()
        for key in [key for key, token in self._by_hash.items() if token.name == _LOCAL]:
            changes.delete(Table.TOKENS, key)
            del self._by_hash[key]
        secret = f"muster_{secrets.token_hex(24)}"
        token = self._by_hash[_hash(secret)] = Token(_LOCAL, _own_user_name(), "admin")
        changes.put(Table.TOKENS, _hash(secret), token)
        store.commit(changes)
        write_text(token_file, secret)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _own_user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A uid with no account, as in many containers.
        return str(os.getuid())
