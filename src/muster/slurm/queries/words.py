"""Times, sizes and text, as Slurm's commands write them."""

import os
import re
import sys
from collections.abc import Iterable
from datetime import datetime

NULL = "(null)"
UNITS = "KMGTP"
MIB = 2**20


def printable(text: str) -> str:
    """Escapes control characters, so that nobody's text can forge a line or move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def complain(text: str) -> None:
    """For the messages that Slurm writes without the command's name."""
    sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def write_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def short_time(seconds: float | None) -> str:
    """As in `5:00`, `1:05:00` and `2-01:05:00`."""
    if seconds is None or seconds >= 86_400:
        return long_time(seconds)
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def long_time(seconds: float | None) -> str:
    """As in `00:05:00` and `2-01:05:00`."""
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(int(seconds), 86_400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def moment(at: datetime | None, otherwise: str = "Unknown") -> str:
    """In local time. `SLURM_TIME_FORMAT` may hold a format for `strftime`."""
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    form = form if "%" in form else "%Y-%m-%dT%H:%M:%S"
    return at.astimezone().strftime(form) if at else otherwise


def size(size_bytes: int, unit: str = "") -> str:
    """In this unit, or else in the largest that gives a whole number."""
    if not size_bytes:
        return "0"
    if unit:
        amount = size_bytes / 1024 ** (UNITS.index(unit) + 1)
        return f"{amount:.0f}{unit}" if amount.is_integer() else f"{amount:.2f}{unit}"
    amount, power = -(-size_bytes // 1024), 0
    while amount % 1024 == 0 and power < len(UNITS) - 1:
        amount, power = amount // 1024, power + 1
    return f"{amount}{UNITS[power]}"


def tres(
    cpus: int,
    memory_bytes: int,
    nodes: int,
    gpus: float,
    *,
    is_billed: bool = False,
    unit: str = "",
) -> list[str]:
    """Resources as in `cpu=2`. What there is none of is left out."""
    amounts = {
        "cpu": cpus,
        "mem": memory_bytes and size(memory_bytes, unit),
        "node": nodes,
        "billing": cpus * is_billed,
        "gres/gpu": gpus and f"{gpus:g}",
    }
    return [f"{name}={amount}" for name, amount in amounts.items() if amount]


def natural_order(name: str) -> list[str | int]:
    """A key that puts `n9` before `n10`."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]
