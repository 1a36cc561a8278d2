"""Turns decoded values into plain ones, and finds what one lacks of another."""

import enum
import json

import msgspec


def plain(value):
    """A decoded value as JSON would hold it, by its names on the wire and with every default."""
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        fields = {
            field.encode_name: plain(getattr(value, field.name))
            for field in msgspec.structs.fields(value)
        }
        if config.array_like:  # Only the places count.
            return {str(place): one for place, one in enumerate(fields.values())}
        return fields | ({config.tag_field: config.tag} if config.tag else {})
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    if isinstance(value, msgspec.Raw):
        return json.loads(bytes(value))
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, int) and type(value) not in (int, bool):  # A quantity, such as 512Mi.
        return str(value)
    return value


def losses(old, new, where="", *, varying=()):
    """Yields a line for each thing in `old` that `new` lacks or has changed. It may have more keys.

    A key in `varying` may have another value, as long as an empty one stays empty and a full one
    full.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{where}.{key} is gone"
            elif key not in varying or bool(value) != bool(new[key]):
                yield from losses(value, new[key], f"{where}.{key}", varying=varying)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{where}[{place}]", varying=varying)
    elif isinstance(old, list) and isinstance(new, dict) and "0" in new:  # Stored by its places.
        yield from losses({str(place): one for place, one in enumerate(old)}, new, where)
    elif isinstance(old, list) and isinstance(new, list):
        yield f"{where} had {len(old)} entries and has {len(new)}"
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{where} was {old!r:.200} and is {new!r:.200}"
