"""The key that users' secrets are encrypted with. It is in a file, and never in the store.

The file is read at each use, so one that is copied to a running server takes effect at once.
"""

import base64
import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from muster.daemon.threads import in_thread
from muster.errors import Refused
from muster.home import sync_directory, write_text
from muster.model.records import Secret
from muster.model.secrets import as_variable

_SHORTEST_KEY = 32
_NONCE_BYTES = 12


class Key:
    def __init__(self, text: bytes) -> None:
        self._cipher = AESGCM(key := hashlib.sha256(text).digest())
        self.id = hashlib.sha256(b"id " + key).hexdigest()[:16]

    def seal(self, name: str, value: bytes) -> Secret:
        """`name` is bound in, so that a row which is copied to another name cannot be opened."""
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, value, name.encode())
        return Secret(sealed, self.id, is_text=as_variable(value) is not None)

    def open(self, name: str, secret: Secret) -> bytes | None:
        """None if it was sealed with another key, or has been damaged."""
        nonce, sealed = secret.sealed[:_NONCE_BYTES], secret.sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, sealed, name.encode())
        except (InvalidTag, ValueError):
            return None


class KeyFile:
    def __init__(self, path: str) -> None:
        self.path = path

    async def read(self) -> Key | None:
        """None if there is no such file."""
        try:
            return Key(await in_thread(self._read))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.lacking(f"cannot read it ({error.strerror})") from None

    def make(self) -> None:
        """It blocks, so that two requests at once cannot each make one."""
        try:
            if not os.path.lexists(self.path):
                write_text(self.path, base64.b64encode(os.urandom(32)).decode())
                sync_directory(os.path.dirname(self.path))
        except OSError as error:
            raise self.lacking(f"cannot make it ({error.strerror})") from None

    def lacking(self, cause: str) -> Refused:
        words = f"the server needs the key to the secrets, as {self.path}, and {cause}"
        return Refused("no_secrets_key", f"{words}. An admin must put it there.")

    def _read(self) -> bytes:
        with open(self.path, "rb") as file:
            text = file.read(4096).strip()
        if len(text) < _SHORTEST_KEY:
            raise self.lacking(f"that has fewer than {_SHORTEST_KEY} characters")
        return text
