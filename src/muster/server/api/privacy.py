"""What a job printed is for its owner and admins, even where a message quotes it."""

import re
from typing import Any

from muster.control.users.access import Caller
from muster.model.api import InstanceView, JobView, Page
from muster.model.explanations import Why
from muster.model.operating import Events, EventView
from muster.model.overview import Queued

# Every message that quotes output does so right after these words.
_QUOTE = re.compile(r"(exited with code \d+(?:; [^:]*)?): .*", re.DOTALL)


def for_eyes_of(caller: Caller, body: Any) -> None:
    """Strikes out of an answer, in place, what they may not read."""
    if caller.admin:
        return
    match body:
        case list():
            for item in body:
                for_eyes_of(caller, item)
        case Queued():
            for_eyes_of(caller, body.job)
        case Page() | Events():
            for_eyes_of(caller, body.items)
        case InstanceView() | JobView() | Why() if body.owner == caller.user:
            pass
        case InstanceView() | JobView() | Why() | EventView():
            body.message = _QUOTE.sub(r"\1", body.message)
            if isinstance(body, InstanceView):
                body.output_tail = ""
            elif isinstance(body, Why):
                for_eyes_of(caller, body.attempts)
