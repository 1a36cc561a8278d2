"""Tokens for the dashboard. A token makes a ticket, which is traded once for a session."""

from muster.control.state.cluster import Cluster
from muster.control.users.access import valid_token
from muster.errors import Forbidden, MusterError
from muster.model.records import Token

TICKET_LIFE_S = 120.0
SESSION_LIFE_S = 12 * 3600.0
_MOST_OF_EACH = 20  # For one token.


def derive(cluster: Cluster, from_key: str, key: str, now: float, *, is_ticket: bool) -> Token:
    """Makes a ticket from a token, or a session from a ticket, which it uses up."""
    source = valid_token(cluster, from_key, now)
    if source is None:
        raise MusterError("unauthorized", "that link has been used or is too old; run `muster ui`")
    if source.is_ticket == is_ticket or (is_ticket and source.parent):
        raise Forbidden("a ticket is made with a token, and a session with a ticket")
    tokens, parent = cluster.users.tokens, source.parent or from_key
    if source.is_ticket:
        tokens.drop(from_key)
    alike = [k for k, t in tokens.items() if (t.parent, t.is_ticket) == (parent, is_ticket)]
    alike.sort(key=lambda k: -tokens[k].created_at)
    invalid = [k for k in tokens if tokens[k].parent and not valid_token(cluster, k, now)]
    for old in alike[_MOST_OF_EACH - 1 :] + invalid:
        tokens.drop(old)
    ends_at = now + (TICKET_LIFE_S if is_ticket else SESSION_LIFE_S)
    ends_at = min(ends_at, tokens[parent].expires_at or ends_at)
    token = Token("", source.user, source.role, now, ends_at, parent=parent, is_ticket=is_ticket)
    tokens.put(key, token)
    return token


def sign_out(cluster: Cluster, key: str) -> None:
    if not (key in cluster.users.tokens and cluster.users.tokens[key].parent):
        raise Forbidden("this token is not a session; `muster token revoke` ends it")
    cluster.users.tokens.drop(key)
