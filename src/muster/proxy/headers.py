"""Which headers a proxy passes on, and which it adds (RFC 9110, section 7.6)."""

from collections.abc import Mapping

from aiohttp import hdrs, web

Headers = list[tuple[str, str]]
_FOR_ONE_HOP = frozenset(
    ("connection", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade")
)


def passed_on(headers: Mapping[str, str]) -> Headers:
    named = {name.strip().lower() for name in headers.get(hdrs.CONNECTION, "").split(",")}
    dropped = _FOR_ONE_HOP | named
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def headers_of_request(request: web.BaseRequest) -> Headers:
    """`Host` stays as the client gave it, and the client is last in `X-Forwarded-For`."""
    clients = [*request.headers.getall(hdrs.X_FORWARDED_FOR, ()), request.remote or "unknown"]
    kept = [pair for pair in passed_on(request.headers) if pair[0].lower() != "x-forwarded-for"]
    return [*kept, (hdrs.X_FORWARDED_FOR, ", ".join(clients))]
