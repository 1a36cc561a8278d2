#!/usr/bin/env python3
"""A provider that gives each job device files of its own, as they are plugged in and out.

muster agent --provider "examples/device_files.py serial '/dev/ttyUSB*'"
muster run --custom serial=1 -- sh -c 'stty -F $SERIAL_DEVICES'
"""

import contextlib
import glob
import json
import os
import sys
import time

resource, pattern = sys.argv[1:]


def describe(path):
    device = {"id": path, "env": {f"{resource.upper()}_DEVICES": path}}
    with contextlib.suppress(OSError):
        number = os.stat(path).st_rdev
        with open(f"/sys/dev/char/{os.major(number)}:{os.minor(number)}/device/numa_node") as file:
            if (numa_node := int(file.read())) >= 0:
                device["numa_node"] = numa_node
    return device


print(json.dumps({"type": "subscribe", "protocol": 1, "name": resource}))
while True:  # Saying the same again costs little: the agent passes on only what differs.
    offered = {"name": resource, "devices": [describe(path) for path in sorted(glob.glob(pattern))]}
    print(json.dumps({"type": "state", "resources": [offered]}), flush=True)
    time.sleep(0.1)
