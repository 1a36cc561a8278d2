"""The admin token of whoever can read a server's home. Removing its file replaces it."""

import os
import pwd
import time

from aiohttp import web

from muster.control import inputs
from muster.control.state.cluster import Cluster
from muster.control.users import access
from muster.home import Home, host_node_name, read_text, write_text
from muster.model.codec import decode, encode
from muster.model.records import Role, Table, Token
from muster.model.tokens import hash_of, new_token, pin_of
from muster.server.commit_loop import CommitLoop
from muster.store.base import Election, Store


class LocalToken:
    def __init__(self, home: Home, store: Store, authority: str) -> None:
        self._file, self._pin = home.token_file, pin_of(authority)
        self._secret = read_text(home.token_file) or ""
        self._is_stored = self._is_in(store)
        if not self._is_stored:
            self._secret = new_token(self._pin)
        # Each server of a shared store has its own.
        where = f"{host_node_name()}:{home.path!a}" if store.election else ""
        self._token = Token(access.LOCAL, own_user_name(), Role.ADMIN, time.time(), home=where)

    @property
    def key(self) -> str:
        return hash_of(self._secret)

    @property
    def _introduction(self) -> str:
        return encode((self.key, self._token)).decode()

    async def ensure(self, loop: CommitLoop) -> None:
        if loop.identify(self._secret) is None:
            if self._is_stored:  # And has been revoked.
                self._secret = new_token(self._pin)
            await loop.ask(introduction(self._introduction))
        self._is_stored = True
        write_text(self._file, self._secret)

    def introduce(self, store: Store, election: Election) -> bool:
        """Asks the leader to store our token, as a standby cannot write. True once it has."""
        if not self._is_stored:
            if not self._is_in(store):
                election.introduce(self._introduction)
                return False
            write_text(self._file, self._secret)
            self._is_stored = True
        return True

    def _is_in(self, store: Store) -> bool:
        return store.get(Table.TOKENS, self.key, Token) is not None


LOCAL_TOKEN = web.AppKey("local_token", LocalToken)


def introduction(words: str) -> inputs.Input[None]:
    """Records the admin token of a server's home: our own, or one that a standby has sent."""

    def action(cluster: Cluster) -> None:
        key, token = decode(words.encode(), tuple[str, Token])
        if key not in cluster.users.tokens:
            access.create_token(cluster, key, token)

    return inputs.housekeeping("introduction", action)


def own_user_name() -> str:
    """Returns this process's user, by uid and not the environment, since jobs will run as it."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A uid with no account, as in many containers.
        return str(os.getuid())
