"""The times that a cron expression means in a time zone. Import it only for a job that has one."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_EXPECTED = "cron's minute, hour, day, month and weekday, such as '0 3 * * *'"


class Timetable:
    def __init__(self, expression: str, timezone: str | None = None) -> None:
        """Raises ValueError with what was expected, as `parse_zone` does."""
        self._expression = _SHORTHANDS.get(expression.strip().lower(), expression)
        self._zone = parse_zone(timezone or "UTC")
        if len(self._expression.split()) != 5:  # The library would take a sixth for seconds.
            raise ValueError(_EXPECTED)
        try:
            next(CronSim(self._expression, datetime(2030, 1, 1)))
        except CronSimError as error:
            raise ValueError(f"{_EXPECTED} ({str(error).lower()})") from None
        except StopIteration:
            raise ValueError("a time that will come") from None

    def first_after(self, moment: float) -> float:
        """As Debian's cron has it, a fixed time comes once on the days when the clocks change."""
        times = (at.timestamp() for at in CronSim(self._expression, self.local(moment)))
        # In an hour that is repeated, the library may go back to the first pass.
        return next(at for at in times if at > moment)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self._zone)

    def in_words(self, moment: float) -> str:
        return f"{self.local(moment):%Y-%m-%d %H:%M %Z}"


def parse_zone(name: str) -> ZoneInfo:
    try:
        if name != "localtime":  # That would differ between servers.
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise ValueError("a time zone such as Europe/Berlin or UTC")
