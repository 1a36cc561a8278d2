"""Stored events, as users see them."""

from datetime import UTC, datetime

from msgspec.structs import asdict

from muster.control.users.access import NOBODY, Caller
from muster.model.api.events import EventView
from muster.model.records import Event
from muster.model.wording import with_quote


def event_view(number: int, event: Event, reader: Caller = NOBODY) -> EventView:
    """An event does not say whose job it quotes, so only an admin sees the quote."""
    fields = asdict(event)
    time, quote = datetime.fromtimestamp(fields.pop("at"), UTC), fields.pop("quote")
    fields["message"] = with_quote(event.message, quote if reader.admin else "")
    return EventView(number=number, time=time, **fields)
