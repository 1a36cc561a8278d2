"""What every subject shares: limits, headers, pages and errors."""

from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")
MAX_PAGE = 1000
MAX_BODY_BYTES = 8 * 1024 * 1024
HEALTH_PATH = "/v1/health"
KEY_HEADER = "Idempotency-Key"
LEADER_HEADER = "Muster-Leader"  # From a standby: the address to go to.


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None  # Pass it as `after` for the next page.


class ErrorBody(Struct):
    reason: str
    message: str
