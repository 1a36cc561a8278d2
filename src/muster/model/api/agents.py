"""The routes that only agents use. `model.wire` has what travels on the two WebSockets."""

from types import NoneType

from muster.model.api.base import Roles, Route
from muster.model.uploads import AGENT_PATH
from muster.model.wire.protocol import CONTROL_PATH, LOGS_PATH

_JOINED: Roles = ("agent",)
_JOINING: Roles = ("agent", "node", "admin")

CONTROL = Route(
    f"GET {CONTROL_PATH}",
    NoneType,
    bytes,
    "Orders and reports",
    _JOINING,
    status=101,
    internal=True,
)
LOGS = Route(f"GET {LOGS_PATH}", NoneType, bytes, "Logs", _JOINED, status=101, internal=True)
UPLOAD = Route(f"GET {AGENT_PATH}/{{key}}", NoneType, bytes, "An upload", _JOINED, internal=True)
SECRET_VALUES = Route(
    "GET /v1/agent/secrets/{attempt}",
    NoneType,
    dict[str, bytes],
    "An attempt's secrets, by their variables",
    _JOINED,
    internal=True,
)
