"""Tokens, and who may do what to a job. The record holds only a token's hash, which is its key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from muster.control.state.cluster import Cluster
from muster.errors import Forbidden, NotFound, Refused
from muster.model.api.access import TokenView
from muster.model.api.jobs import InstanceView
from muster.model.records import Job, Role, Token

LOCAL = "local"  # The admin token in a server's home.
_ID_LENGTH = 12
_LISTED_AFTER_EXPIRY_S = 7 * 86_400


@dataclass(frozen=True)
class Caller:
    user: str
    path: str | None = None  # Their PATH, where they submit.
    admin: bool = False
    umask: int | None = None
    real_workdirs: Mapping[str, str] = field(default_factory=dict)  # See `ApplyBody`.

    def owns(self, job: Job | InstanceView) -> bool:
        return self.admin or job.owner == self.user

    def check_owns(self, job: Job, deed: str) -> None:
        if not self.owns(job):
            raise Forbidden(f"{job.name} belongs to {job.owner}; only they or an admin can {deed}")

    def sees(self, job: Job, output: str) -> str:
        """Returns the job's output if they may read it, and otherwise nothing."""
        return output if self.owns(job) else ""


# Views are made for this reader unless they are given another, so that output is hidden by default.
NOBODY = Caller("")


def valid_token(cluster: Cluster, key: str, now: float) -> Token | None:
    token = cluster.users.tokens.get(key) or cluster.users.attempt_tokens.valid.get(key)
    if token is None or (token.expires_at and token.expires_at <= now):
        return None
    return token if not token.parent or valid_token(cluster, token.parent, now) else None


def create_token(cluster: Cluster, new_key: str, token: Token) -> TokenView:
    now, tokens = token.created_at, cluster.users.tokens
    named = tokens.items() if token.name else ()
    same = [(k, t) for k, t in named if (t.name, t.home) == (token.name, token.home)]
    for key, old in [(k, t) for k, t in same if t.role is not Role.AGENT]:
        if token.name != LOCAL and (old.expires_at is None or old.expires_at > now):
            raise Refused("name_in_use", f"a token is named {token.name} already; revoke it first")
        tokens.drop(key)
    for key, old in list(tokens.items()):
        if old.expires_at and old.expires_at + _LISTED_AFTER_EXPIRY_S < now:
            tokens.drop(key)
    tokens.put(new_key, token)
    view = _view(new_key, token)
    cluster.batch.log("info", "token created", id=view.id, role=view.role, user=view.user)
    return view


def revoke_token(cluster: Cluster, reference: str, own_key: str) -> TokenView:
    """Revokes a token by id or name, unless it is `own_key`, the one in this server's home."""
    found = [view for view in token_views(cluster) if reference in (view.id, view.name or None)]
    if not found:
        raise NotFound("there is no token of that id or name; `muster token list` shows them")
    if found[0].name == LOCAL and (reference == LOCAL or own_key.startswith(reference)):
        raise Refused(
            "local_token",
            "that is the token in the server's home. To replace it, remove the file `token` there "
            "and restart the server.",
        )
    tokens = cluster.users.tokens
    tokens.drop(next(key for key in tokens if key.startswith(found[0].id)))
    cluster.batch.log("info", "token revoked", id=found[0].id)
    return found[0]


def token_views(cluster: Cluster) -> list[TokenView]:
    tokens = cluster.users.tokens.items()
    views = [_view(key, t) for key, t in tokens if t.role is not Role.AGENT and not t.parent]
    return sorted(views, key=lambda view: view.created_at)


def _view(key: str, token: Token) -> TokenView:
    return TokenView(
        id=key[:_ID_LENGTH],
        name=token.name,
        role=token.role,
        user=token.user,
        created_at=datetime.fromtimestamp(token.created_at, UTC),
        expires_at=datetime.fromtimestamp(token.expires_at, UTC) if token.expires_at else None,
    )
