"""Whom an attempt runs as. An agent that is not root runs everything as itself."""

import os
import pwd
import stat
from pathlib import Path
from typing import NamedTuple

from muster.agent.hardware import shortages
from muster.errors import MusterError
from muster.model.states import Reason
from muster.model.wire.attempts import Order


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def may_need_account(order: Order) -> bool:
    return os.geteuid() == 0 and not (order.by_admin and order.user in ("root", "0"))


def account_for(order: Order, node: str) -> Account | None:
    """Looks up the job's user, or None to run as the agent. It may block on a directory service."""
    if not may_need_account(order):
        return None
    try:
        entry = pwd.getpwnam(order.user)
    except KeyError:
        shortages.check_files()  # With none to spare, the C library finds nobody.
        raise MusterError(
            Reason.BAD_USER,
            f"its owner {order.user} has no account on {node}. Make one, or use a token whose "
            "--user has.",
        ) from None
    if entry.pw_uid == 0 and not order.by_admin:
        raise MusterError(
            Reason.BAD_USER,
            f"its owner {order.user} is root on {node}, and only an admin's job runs as root. Use "
            "a token from `muster token create --role user --user NAME`.",
        )
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def hand_over(volume: str, account: Account) -> None:
    """Gives a volume, which root made, to its owner when they first use it."""
    descriptor = os.open(volume, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid == 0:
            os.fchown(descriptor, account.uid, account.gid)
    finally:
        os.close(descriptor)


def open_way_to(volume: str, home: str) -> None:
    """Lets anyone pass through the agent's home to a volume in it. Its other files stay private."""
    for directory in Path(volume).parents:
        if directory.is_relative_to(home):
            directory.chmod(stat.S_IMODE(directory.stat().st_mode) | 0o011)
