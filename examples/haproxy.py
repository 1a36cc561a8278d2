#!/usr/bin/env python3
"""Runs HAProxy in front of a service, and reloads it when the service's endpoints change.

    python3 examples/haproxy.py ann/web http 0.0.0.0:8080

It needs `haproxy` 2.5 or later and `muster` on PATH, and a viewer's token. Edit SETTINGS to suit.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = """
global
    stats socket {socket} expose-fd listeners   # The next HAProxy takes the port over from here.

defaults
    mode http
    balance leastconn
    retries 3
    option redispatch 1             # After a refusal, another instance is tried.
    option idle-close-on-response   # A reload then closes no connection that a client may reuse.
    timeout connect 2s
    timeout client 10m
    timeout server 10m

listen service
    bind {listen}
"""


def main(job, port, listen):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    command = ["muster", "endpoints", "--follow", "-o", "json", job]
    follower = subprocess.Popen(command, stdout=subprocess.PIPE)
    with tempfile.TemporaryDirectory() as directory:
        settings, socket, pid = (Path(directory, name) for name in ("settings", "socket", "pid"))
        try:
            for line in follower.stdout:
                servers = [
                    f"    server {one['attempt_id']} {one['addresses'][port]}\n"
                    for one in json.loads(line)
                ]
                head = SETTINGS.format(listen=listen, socket=socket)
                settings.write_text(head + "".join(servers))
                # The last HAProxy finishes its requests, and then exits.
                take_over = ["-x", socket, "-sf", pid.read_text().strip()] if pid.exists() else []
                subprocess.run(["haproxy", "-D", "-f", settings, "-p", pid, *take_over], check=True)
        finally:
            follower.terminate()
            if pid.exists():
                os.kill(int(pid.read_text()), signal.SIGUSR1)
    sys.exit(follower.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])
