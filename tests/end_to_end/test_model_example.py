"""The example that serves a real model, as it is written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.control_plane import free_port


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_real_model_is_updated_under_load_and_no_request_fails(fresh):
    needs.program("curl")
    python = Path(needs.program("transformers")).parent
    fresh.env["PATH"] = f"{python}:{fresh.env['PATH']}"
    # What the download needs, and the cache that spares the next one.
    fresh.env |= {k: v for k, v in os.environ.items() if re.match("HF_HUB_|SSL_|.*_CA_BUNDLE", k)}
    fresh.env["HOME"] = str(Path.home())
    script = needs.REPOSITORY / "examples" / "model" / "update_under_load.sh"
    said = subprocess.check_output(["sh", script, str(free_port())], env=fresh.env, text=True)
    answers = re.findall(r"^ *\d+ (.*) \[(\d+)\]$", said, re.MULTILINE)
    assert [status for _, status in answers] == ["200", "200"], said
    shorter, longer = sorted((text for text, _ in answers), key=len)
    assert longer.startswith(shorter)
    assert shorter.startswith("The cluster is ")
