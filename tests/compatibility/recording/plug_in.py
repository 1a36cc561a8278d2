"""A provider of licences and serial ports, whose one operation never ends."""

import json
import sys

devices = [{"id": f"tty{n}", "numa_node": 0, "env": {"TTY": f"tty{n}"}} for n in range(2)]
resources = [{"name": "matlab", "count": 4}, {"name": "serial", "devices": devices}]
state = {"type": "state", "version": "1", "resources": resources, "operations": []}
print(json.dumps({"type": "subscribe", "protocol": 1, "name": "licences", "kinds": ["renew"]}))
print(json.dumps(state), flush=True)
for line in map(json.loads, sys.stdin):
    if line["type"] == "apply":
        state["operations"].append({"id": line["id"], "state": "pending", "kind": line["kind"]})
    print(json.dumps(state | {"revision": line["revision"]}), flush=True)
