"""Tells the variables that Muster gave a job from its own, so that it passes none of them on.

A job that submits a job with its whole environment would otherwise hand down its rank, its ports
and its thread count. `MUSTER_GIVEN` lists each with a checksum of its value: one that the job has
changed since is its own.
"""

import zlib
from collections.abc import Collection, Mapping

_LIST = "MUSTER_GIVEN"
SECRETS_LIST = "MUSTER_SECRETS"  # The names of the variables that hold a job's secrets.
_SHORTEST_SOUGHT = 8  # A shorter value may be part of another by chance.


def with_list_of_given(env: Mapping[str, str], own: Collection[str]) -> dict[str, str]:
    given = [_entry(name, value) for name, value in env.items() if name not in own]
    return {**env, _LIST: ",".join(given)}


def without_given(env: Mapping[str, str]) -> dict[str, str]:
    given = set(env.get(_LIST, "").split(","))
    return {
        name: value
        for name, value in env.items()
        # Its PATH is the one that it was submitted with.
        if name == "PATH" or (name != _LIST and _entry(name, value) not in given)
    }


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Leaves out MUSTER_TOKEN and a job's secrets, and any variable that holds one's value."""
    names = {"MUSTER_TOKEN", *env.get(SECRETS_LIST, "").split(",")}
    values = [env[name].strip() for name in names if name in env]
    sought = [value for value in values if len(value) >= _SHORTEST_SOUGHT]
    return {
        name: value
        for name, value in env.items()
        if name not in (*names, SECRETS_LIST) and not any(secret in value for secret in sought)
    }


def exportable(env: Mapping[str, str]) -> dict[str, str]:
    """What a job inherits when its submitter passes on all of their variables."""
    stale = ("PWD", "OLDPWD", "SHLVL", "_")  # A shell sets these, and they would be false there.
    return {k: v for k, v in without_given(without_secrets(env)).items() if k not in stale}


def _entry(name: str, value: str) -> str:
    return f"{name}:{zlib.crc32(value.encode(errors='surrogateescape')):x}"
