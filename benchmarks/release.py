"""The released commit, to measure beside today's code. It needs this repository's history."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

COMMIT = "6fab6b2"


@contextlib.contextmanager
def released_code() -> Iterator[dict[str, str]]:
    """Variables with which this Python, and its `muster` command, run the released code."""
    root = Path(__file__).resolve().parents[1]
    archive = subprocess.check_output(["git", "-C", root, "archive", COMMIT, "src", "benchmarks"])
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        yield {"PYTHONPATH": f"{directory}/src"}
