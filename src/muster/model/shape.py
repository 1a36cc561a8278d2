"""Everything about an instance that decides whether one node suits it."""

from typing import Literal

from msgspec import Struct


class Shape(Struct, frozen=True, cache_hash=True):
    """Equal shapes are one equivalence class, whichever jobs they come from."""

    amounts: tuple[tuple[str, int], ...]  # Sorted, and none is zero.
    strategy: Literal["pack", "spread"] = "pack"
