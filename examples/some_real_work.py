"""Counts the primes in one slice of the first twenty million numbers.

muster run --count 20 -- python3 examples/some_real_work.py
"""

import os
from math import isqrt

LIMIT = 20_000_000


def count_primes(start: int, end: int) -> int:
    is_prime = bytearray([1]) * (end - start)
    for factor in range(2, isqrt(end) + 1):
        first = max(factor * factor, -(-start // factor) * factor)
        is_prime[first - start :: factor] = bytes(len(range(first, end, factor)))
    return sum(is_prime)


index, count = int(os.environ.get("MUSTER_INDEX", "0")), int(os.environ.get("MUSTER_COUNT", "1"))
start, end = max(LIMIT * index // count, 2), LIMIT * (index + 1) // count
print(f"{count_primes(start, end)} primes from {start} to {end - 1}")
