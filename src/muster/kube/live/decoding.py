"""From the API server's JSON to objects, when the server may be newer than this program."""

from functools import cache
from typing import Any, TypeVar

import msgspec
import structlog

from muster.documents.convert import BadValue, Path
from muster.kube import objects
from muster.kube.lenient import convert_leniently

log = structlog.get_logger()
T = TypeVar("T")
_decoder_for: Any = cache(msgspec.json.Decoder)
# An unknown field in or among these could bear on where a pod may go.
_PLACING = ("affinity", "topologySpreadConstraints", "tolerations")
_GROUPING = ("workloadRef", "schedulingGroup")


def decode(raw: msgspec.Raw, kind: type[T]) -> tuple[T, str]:
    """Decodes an object, and names any unread part that bears on placement. Raises BadValue."""
    try:
        return _decoder_for(kind).decode(raw), ""
    except msgspec.ValidationError:
        document: dict[str, Any] = msgspec.json.decode(raw)
    unread = []

    def on_unknown(path: Path, hint: str) -> None:
        name = ".".join(step for step in path if isinstance(step, str))
        if path[0] == "spec" and (path[1] in (*_PLACING, *_GROUPING) or "resources" in path):
            unread.append(name)
        else:
            _warn_once(kind.__name__, name)

    try:
        return convert_leniently(document, kind, on_unknown), next(iter(unread), "")
    except BadValue as error:
        if kind is not objects.Pod or len(error.path) < 2 or error.path[1] not in _PLACING:
            raise
        for key in _PLACING:  # What it takes from its node must be counted all the same.
            document["spec"].pop(key, None)
        return convert_leniently(document, kind, on_unknown), f"a form of spec.{error.path[1]}"


@cache
def _warn_once(kind: str, field: str) -> None:
    log.warning("an unknown field is passed over", kind=kind, field=field)
