"""Volumes, reservations, and the operations that change them."""

from datetime import datetime

from msgspec import Struct


class VolumeView(Struct, kw_only=True):
    name: str
    node: str
    provider: str
    state: str
    size_bytes: int
    path: str | None
    owner: str
    jobs: list[str]
    message: str
    created_at: datetime


class OperationView(Struct, kw_only=True):
    id: str
    node: str
    provider: str
    kind: str
    state: str
    reason: str | None
    message: str
    parameters: dict[str, str]
    holds: dict[str, int | float]
    version: str
    planned_again_as: str | None  # The operation that took the place of this dropped one.
    owner: str
    created_at: datetime
    finished_at: datetime | None
