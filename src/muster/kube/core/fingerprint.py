"""The fingerprint, version v001, by which a topology report says which pods it covers."""

import struct
from collections.abc import Iterable

from xxhash import xxh64_hexdigest, xxh64_intdigest

PREFIX = "pfp0v001"


def hash_of(namespace: str, name: str) -> int:
    return xxh64_intdigest(name.encode(), seed=xxh64_intdigest(namespace.encode()))


def fingerprint(hashes: Iterable[int]) -> str:
    ordered = sorted(hashes)
    return PREFIX + xxh64_hexdigest(struct.pack(f"<{len(ordered)}Q", *ordered))
