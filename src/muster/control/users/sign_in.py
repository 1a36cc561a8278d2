"""Tokens for the dashboard. A token makes a ticket, which is traded once for a session."""

from muster.control.state.cluster import Cluster
from muster.control.users.access import valid_token
from muster.errors import Forbidden, MusterError
from muster.model.records import Token

TICKET_LIFE_S = 120.0
SESSION_LIFE_S = 12 * 3600.0
_MOST_OF_EACH = 20  # For one token.


def derive(cluster: Cluster, from_key: str, key: str, now: float, *, is_ticket: bool) -> Token:
    source = valid_token(cluster, from_key, now)
    if source is None:
        raise MusterError("unauthorized", "that link has been used or is too old; run `muster ui`")
    if source.is_ticket == is_ticket or (is_ticket and source.parent):
        raise Forbidden("a ticket is made with a token, and a session with a ticket")
    if source.is_ticket:
        cluster.users.tokens.drop(from_key)
    parent = source.parent or from_key
    derived = {k: one for k, one in cluster.users.tokens.items() if one.parent}
    alike = [k for k, one in derived.items() if (one.parent, one.is_ticket) == (parent, is_ticket)]
    alike.sort(key=lambda k: -derived[k].created_at)
    for old in [
        *alike[_MOST_OF_EACH - 1 :],
        *(k for k in derived if not valid_token(cluster, k, now)),
    ]:
        cluster.users.tokens.drop(old)
    ends_at = now + (TICKET_LIFE_S if is_ticket else SESSION_LIFE_S)
    ends_at = min(ends_at, cluster.users.tokens[parent].expires_at or ends_at)
    token = Token("", source.user, source.role, now, ends_at, parent=parent, is_ticket=is_ticket)
    cluster.users.tokens.put(key, token)
    return token


def sign_out(cluster: Cluster, key: str) -> None:
    if not (key in cluster.users.tokens and cluster.users.tokens[key].parent):
        raise Forbidden("this token is not a session; `muster token revoke` ends it")
    cluster.users.tokens.drop(key)
