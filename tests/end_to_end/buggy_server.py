"""`muster`, with bugs planted in its server. A reload waits while the file `slow` exists."""

import os
import time

from muster.__main__ import main
from muster.scheduler.engine import Engine
from muster.server import commit_loop
from muster.store import base

charge, load, encode = Engine.charge, commit_loop.load, base.encode


def charge_and_fail(self, node, request, *rest):
    charge(self, node, request, *rest)
    if ("fails", "placing") in request.affinity.labels:
        raise ZeroDivisionError("planted")


def restore_slowly(*arguments):
    while os.path.exists("slow"):
        time.sleep(0.02)
    return load(*arguments)


def encode_or_fail(record):
    if b'"fails":"storing"' in (data := encode(record)):
        raise ZeroDivisionError("planted")
    return data


Engine.charge, commit_loop.load, base.encode = charge_and_fail, restore_slowly, encode_or_fail
main()
