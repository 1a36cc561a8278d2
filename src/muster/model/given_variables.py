"""Tells the variables that Muster gave a job from its own, so that it passes none of them on.

A job that submits a job with its whole environment would otherwise hand down its rank, its ports
and its thread count. `MUSTER_GIVEN` lists each with a checksum of its value: one that the job has
changed since is its own.
"""

import zlib
from collections.abc import Collection, Mapping

_LIST = "MUSTER_GIVEN"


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


def without_token(env: Mapping[str, str]) -> dict[str, str]:
    """Leaves out MUSTER_TOKEN, and any variable that holds its value."""
    token = env.get("MUSTER_TOKEN", "").strip()
    return {
        name: value
        for name, value in env.items()
        if not (token and token in value) and name != "MUSTER_TOKEN"
    }


def exportable(env: Mapping[str, str]) -> dict[str, str]:
    """What a job inherits when its submitter passes on all of their variables."""
    stale = ("PWD", "OLDPWD", "SHLVL", "_")  # A shell sets these, and they would be false there.
    return {k: v for k, v in without_given(without_token(env)).items() if k not in stale}


def _entry(name: str, value: str) -> str:
    return f"{name}:{zlib.crc32(value.encode(errors='surrogateescape')):x}"
