"""The disk provider as a plug-in, so that it can be killed apart from its agent."""

import os
import sys
from pathlib import Path

from msgspec import json

from muster.agent.providers.disk import DiskProvider
from muster.model.wire.providers import Poll, ToProvider

disk = DiskProvider(sys.argv[1], 2**40, os.environ["MUSTER_PROVIDER_STATE"])
for first in (disk.start(), disk.handle(Poll(0))):
    print(json.encode(first).decode(), flush=True)
Path(sys.argv[2]).write_text(str(os.getpid()))
for line in sys.stdin:
    print(json.encode(disk.handle(json.decode(line, type=ToProvider))).decode(), flush=True)
