"""A real Chromium, and a cluster of two nodes for it to look at."""

import json
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs
from tests.support.browser import MARKUP
from tests.support.cluster import PATIENCE_S, Cluster


@pytest.fixture(scope="module")
def browser():
    program = needs.program("chromium")
    # It is to look nothing up, and so reach nothing but loopback.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.start_server()
        (cluster.work / "gpus.json").write_text(json.dumps([{"model": "A100", "count": 2}]))
        cluster.start_agent(
            "a", "--cpu", "4", "--devices", "gpus.json", "--label", f"note={MARKUP}"
        )
        cluster.start_agent("b", "--cpu", "4")
        yield cluster


@pytest.fixture
def fresh():
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def page(browser):
    """In any tab, no script fails, no policy is broken, and nothing comes from elsewhere."""
    troubles = []
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        context.on("weberror", lambda failure: troubles.append(failure.error))
        context.on("dialog", troubles.append)
        context.on(
            "console", lambda line: "Failed to load" in line.text or troubles.append(line.text)
        )
        context.on("request", lambda one: "//127.0.0.1:" in one.url or troubles.append(one.url))
        yield context.new_page()
    assert not troubles
