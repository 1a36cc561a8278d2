"""CPU, sizes, durations and times as people type them. Each prints in a form that it reads back."""

import re
from datetime import UTC, datetime
from fractions import Fraction
from math import ceil
from typing import Self

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE_PREFIXES = "KMGTP"
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_TIME_PART = rf"{_NUMBER} ?(ms|d|h|m|s)(?![a-z]) ?"


class Quantity(int):
    """A whole number of some small unit."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with what was expected."""
        raise NotImplementedError


class Cpu(Quantity):
    """Thousandths of a hardware thread."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"({_NUMBER}(?:[eE][-+]?[0-9]{{1,2}})?) ?(m?)", text.strip())
        if not match:
            raise ValueError("a number of CPU threads, such as 2, 0.5 or 500m")
        milli = Fraction(match[1]) * (1 if match[3] else 1000)
        if not 1 <= milli <= 10**9:
            raise ValueError("from 0.001 to 1000000 CPU threads")
        return cls(ceil(milli))

    def __str__(self) -> str:
        return f"{self / 1000:.3f}".rstrip("0").rstrip(".")


class Cards(Cpu):
    """Thousandths of a GPU."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(_NUMBER, text.strip())
        milli = Fraction(match[1]) * 1000 if match else Fraction(-1)
        if not (0 <= milli < 1000 or (0 < milli <= 64_000 and milli % 1000 == 0)):
            raise ValueError("up to 64 whole GPUs, or a fraction of one such as 0.25")
        return cls(ceil(milli))


class Size(Quantity):
    """Bytes. Every unit is a power of 1024, as in Docker and Slurm."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"{_NUMBER} ?(?:([KMGTP])I?B?|B)", text.strip().upper())
        if not match:
            raise ValueError("a size with a unit, such as 512M or 1.5Gi")
        power = _SIZE_PREFIXES.index(match[2]) + 1 if match[2] else 0
        size = ceil(Fraction(match[1]) * 1024**power)
        if not 1 <= size <= 1024**5:
            raise ValueError("a size from 1B to 1Pi")
        return cls(size)

    def __str__(self) -> str:
        for power in range(len(_SIZE_PREFIXES), 0, -1):
            if self and self % 1024**power == 0:
                return f"{self // 1024**power}{_SIZE_PREFIXES[power - 1]}i"
        return f"{int(self)}B"


class Duration(Quantity):
    """Milliseconds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip().lower()
        clock = r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])"
        if match := re.fullmatch(clock, text):
            parts = list(zip(match.groups("0"), "dhms", strict=True))
        elif re.fullmatch(rf"(?:{_TIME_PART}){{1,5}}", text):
            parts = re.findall(_TIME_PART, text)
        else:
            raise ValueError("a duration with a unit, such as 90s, 1h30m or 01:30:00")
        total = ceil(sum(Fraction(number) * _UNIT_MS[unit] for number, unit in parts))
        if total > 3650 * _UNIT_MS["d"]:
            raise ValueError("a duration of at most 3650d")
        return cls(total)

    @property
    def seconds(self) -> float:
        return self / 1000

    def __str__(self) -> str:
        text, left = "", int(self)
        for unit, unit_ms in _UNIT_MS.items():
            whole, left = divmod(left, unit_ms)
            text += f"{whole}{unit}" if whole else ""
        return text or "0s"


class Moment(Quantity):
    """Milliseconds since 1970."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            at = datetime.fromisoformat(text.strip())
        except ValueError:
            at = datetime.min
        if at.tzinfo is None or not 1970 <= at.year <= 2999:
            raise ValueError("a date and time with its zone, such as 2030-01-31T18:00+01:00")
        return cls(round(at.timestamp() * 1000))

    @property
    def seconds(self) -> float:
        return self / 1000

    def __str__(self) -> str:
        return datetime.fromtimestamp(self.seconds, UTC).isoformat().replace("+00:00", "Z")
