"""Kubernetes' quantities. Here `1M` is a million and `1m` a thousandth."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

from muster.model.node import CPU

Quantity = str | int | float
_LARGEST = 2**62  # Leaves room to subtract in 64 bits.
_FORM = re.compile(
    r"\+?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:[eE]([-+]?[0-9]{1,3})|(\w{0,2}))"
)
_SUFFIXES = (
    {suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", ""], -3)}
    | {suffix: Fraction(1000) ** power for power, suffix in enumerate("kMGTPE", 1)}
    | {f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)}
)


@lru_cache(maxsize=65536)
def thousandths(quantity: Quantity) -> int:
    """Parses a quantity, rounding up as the API server does. Raises ValueError."""
    match = _FORM.fullmatch(str(quantity).strip())
    if not match or (match[2] is None and match[3] not in _SUFFIXES):
        raise ValueError(
            f"expected a quantity such as 500m, 2 or 1.5Gi, got {str(quantity)[:80]!r}"
        )
    scale = _SUFFIXES[match[3]] if match[2] is None else Fraction(10) ** int(match[2])
    return ceil(Fraction(match[1]) * scale * 1000)


def in_units(resource: str, amount_thousandths: int) -> int:
    """Converts to the scheduler's units: thousandths for CPU, and otherwise whole, rounded up."""
    return min(amount_thousandths if resource == CPU else -(-amount_thousandths // 1000), _LARGEST)
