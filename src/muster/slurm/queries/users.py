"""Users' ids and groups. Muster knows only names, so the rest is as this machine has it."""

import grp
import pwd
from functools import cache
from typing import NamedTuple


class Account(NamedTuple):
    uid: str = "N/A"
    gid: str = "N/A"
    group: str = "N/A"


@cache
def account_of(user: str) -> Account:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        return Account()
    try:
        group = grp.getgrgid(entry.pw_gid).gr_name
    except KeyError:
        group = str(entry.pw_gid)
    return Account(str(entry.pw_uid), str(entry.pw_gid), group)


def has_account(user: str) -> bool:
    return account_of(name_of(user)) != Account()


def name_of(user: str) -> str:
    """Takes a name or a uid."""
    try:
        return pwd.getpwuid(int(user)).pw_name
    except (KeyError, ValueError, OverflowError):
        return user
