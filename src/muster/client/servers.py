"""Brings a request to the leader, whichever server that is, and again if its answer is lost.

A round tries each known server, going first wherever a standby points. Rounds repeat while the
errors may pass, as in an election. A change carries an idempotency key, so it is safe to send
again; if it may have arrived and no answer ever comes, the error is `outcome_unknown`.
"""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from muster.client.http import AnswerLost, Dropped, Patience, Request, Response, Silent
from muster.errors import BadInput, Forbidden, MusterError, NotFound, Refused, Unavailable
from muster.home import Endpoint, split_address
from muster.model.api.base import HEALTH_PATH, ErrorBody

T = TypeVar("T")
_TIMEOUT_S = 30.0
_QUICK_S = 2.0  # For a server to answer at all, while there are others to try.
_SILENCE_S = 6.0  # More than lies between the lines of a stream.
_RETRY_S = 0.1
_MOST_DROPS = 3  # Tries that a server closes on, before it is taken for broken.
# How long it keeps trying, by what it was told.
_PATIENCE_S = {"store_away": 5.0, "no_leader": 30.0, "too_many_requests": 30.0}


class Servers:
    """A cluster's servers. `find` is asked each round, since a restarted server may have moved."""

    def __init__(self, find: Callable[[], list[Endpoint]]) -> None:
        self.find = find
        self.on_delay: Callable[[Unavailable], None] = lambda error: None
        self._last_leader: Endpoint | None = None

    def call(self, request: Request, kind: type[T]) -> T:
        return self._insist(request, lambda response: _decode(response, kind))

    def open(self, request: Request) -> Response:
        return self._insist(request, lambda response: response)

    def _insist(self, request: Request, read: Callable[[Response], T]) -> T:
        """Tries every server, again and again while what they say gives hope.

        A standby that takes over closes the connections that it had, so a try that is closed on is
        made again, however long the call has waited so far.
        """
        began, drops, is_in_doubt, has_told = time.monotonic(), 0, False, False
        while True:
            errors: list[Unavailable] = []
            waited_s = time.monotonic() - began
            try:
                return self._try_each(request, read, errors, waited_s)
            except Unavailable as last:
                if last not in errors and last.reason != "no_cluster":
                    raise  # The leader's own word.
                error = min(
                    [*errors, last], key=lambda failure: _PATIENCE_S.get(failure.reason, 99)
                )
            is_in_doubt |= bool(request.key) and any(map(_leaves_doubt, errors))
            patience_s = _PATIENCE_S.get(error.reason, 0.0)
            was_dropped = any(isinstance(failure, Dropped | AnswerLost) for failure in errors)
            drops += was_dropped
            if is_in_doubt or (was_dropped and drops <= _MOST_DROPS):
                patience_s = _TIMEOUT_S
            if time.monotonic() - began >= patience_s:
                if is_in_doubt:
                    doubt = "The request may have taken effect; `muster jobs` will show."
                    raise Unavailable("outcome_unknown", f"{error.message} {doubt}")
                raise error
            if waited_s > _QUICK_S and request.key and not has_told:
                has_told = True
                self.on_delay(error)
            time.sleep(_RETRY_S)

    def _try_each(
        self,
        request: Request,
        read: Callable[[Response], T],
        errors: list[Unavailable],
        waited_s: float,
    ) -> T:
        """Makes one round, adding to `errors` each failure that a later try might mend."""
        known = self.find()
        by_address = {peer.address: peer for peer in filter(None, [self._last_leader, *known])}
        line, tried, self._last_leader = list(by_address.values()), set(), None
        while line:
            if (server := line.pop(0)).address in tried:
                continue
            tried.add(server.address)
            others = [peer for peer in known if peer.address != server.address]
            try:
                response = Response(server, request, _patience(server, others, request, waited_s))
                if response.status < 300:
                    self._last_leader = server if others else None
                    return read(response)
                error = _error_of(response)
            except Unavailable as failure:
                is_slow = others and isinstance(failure, Silent)  # As a new leader is, at first.
                errors.append(Unavailable("no_leader", failure.message) if is_slow else failure)
                continue
            if response.leader:
                leader = Endpoint(*split_address(response.leader), server.token)
                line.insert(0, by_address.get(leader.address, leader))
                error = Unavailable("no_leader", f"the leader at {leader.address} does not answer.")
            if not (isinstance(error, Unavailable) and _may_pass(error)):
                raise error
            errors.append(error)
        raise errors[-1]


def _patience(
    server: Endpoint, others: list[Endpoint], request: Request, waited_s: float
) -> Patience:
    if not others:
        return Patience(_TIMEOUT_S / 3, _TIMEOUT_S)
    silence_s = _QUICK_S if request.key else _SILENCE_S

    def goes_on(silences: int) -> bool:
        """A frozen leader closes nothing, so we look for its successor."""
        is_late = silences * silence_s >= _TIMEOUT_S
        return not is_late and (_leads(server) or not any(map(_leads, others)))

    return Patience(_QUICK_S + waited_s / 4, silence_s, goes_on)


def _leads(server: Endpoint) -> bool:
    return ask_health(server).get("role") == "leader"


def ask_health(server: Endpoint) -> dict[str, Any]:
    """Returns a server's health, or nothing if it does not answer."""
    try:
        response = Response(server, Request("GET", HEALTH_PATH), Patience(_QUICK_S, _QUICK_S))
        return _decode(response, dict[str, Any])
    except MusterError:
        return {}


def _may_pass(error: Unavailable) -> bool:
    return error.reason in _PATIENCE_S or _leaves_doubt(error)


def _leaves_doubt(error: Unavailable) -> bool:
    return isinstance(error, AnswerLost) or error.reason == "outcome_unknown"


def _error_of(response: Response) -> MusterError:
    error = _decode(response, ErrorBody)
    if response.status == 401:
        return MusterError(error.reason, response.endpoint.refuses_token())
    if response.status == 403:
        return Forbidden(error.message)
    if response.status in (400, 413):
        return BadInput(error.message)
    if error.reason == "not_found":
        return NotFound(error.message)
    return (Unavailable if response.status >= 500 else Refused)(error.reason, error.message)


def _decode(response: Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(b"".join(response.chunks()), type=kind)
    except msgspec.DecodeError:
        address = response.endpoint.address
        message = f"what answers at {address} is not a Muster server; check the address"
        raise MusterError("not_muster", message) from None
