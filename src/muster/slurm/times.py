"""Time limits and points in time, as Slurm's commands take them. Both raise ValueError."""

import re
from datetime import datetime, timedelta

_UNITS_S = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
# Times beyond these mean the same in practice, and Muster does not take all of them.
_EARLIEST, _LATEST = datetime(1970, 1, 2), datetime(2999, 1, 1)


def parse_limit(text: str) -> int | None:
    """A time limit in seconds, rounded up to whole minutes. None is no limit."""
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return None
    found = re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not found:
        raise ValueError("expected MINUTES, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS")
    numbers = [int(number) for number in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(numbers) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86_400 + sum(map(int.__mul__, numbers, units))
    return -(-seconds // 60) * 60 or None


def parse_moment(text: str, now: datetime, *, is_past: bool = False) -> datetime:
    """A local time. A time of day is the next such, or with `is_past` that of today."""
    text, today = text.strip().lower(), now.replace(hour=0, minute=0, second=0, microsecond=0)
    if found := re.fullmatch(r"now(?:([-+])([0-9]{1,9})([a-z]*))?", text):
        units = [s for name, s in _UNITS_S.items() if name.startswith(found[3] or "seconds")]
        if units and abs(seconds := int(f"{found[1] or ''}{found[2] or 0}") * units[0]) < 10**10:
            return max(now + timedelta(seconds=seconds), _EARLIEST)
    date, clock = _split(text, today)
    if date is None and clock is None:
        raise ValueError("expected a time such as 16:00, now+1hour or 2030-01-31T18:00")
    moment = min(max((date or today) + (clock or timedelta()), _EARLIEST), _LATEST)
    return moment + timedelta(days=1) if date is None and moment < now and not is_past else moment


def _split(text: str, today: datetime) -> tuple[datetime | None, timedelta | None]:
    date_forms = r"today|tomorrow|[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{2}([/.]?)[0-9]{2}(?:\2[0-9]{2})?"
    clock_forms = "|".join([*_HOURS, r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?\s*(?:[ap]m)?"])
    found = re.fullmatch(rf"({date_forms})?[-t\s]?({clock_forms})?", text)
    if not found:
        return None, None
    return _date(found[1], today) if found[1] else None, _clock(found[3]) if found[3] else None


def _date(text: str, today: datetime) -> datetime:
    if text in ("today", "tomorrow"):
        return today + timedelta(days=text == "tomorrow")
    if "-" in text:
        return datetime.fromisoformat(text)
    month, day, *year = map(int, re.findall("[0-9]{2}", text))
    return datetime(2000 + year[0] if year else today.year, month, day)


def _clock(text: str) -> timedelta:
    if text in _HOURS:
        return timedelta(hours=_HOURS[text])
    hours, minutes, seconds, *_ = [*map(int, re.findall("[0-9]+", text)), 0]
    if text.endswith("m") and hours <= 12:
        hours = hours % 12 + 12 * text.endswith("pm")
    if hours > 23 or minutes > 59 or seconds > 59:
        raise ValueError("expected a time of day")
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)
