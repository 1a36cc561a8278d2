"""The dashboard, in a real Chromium."""

import json
from contextlib import closing
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs
from tests.support.cluster import PATIENCE_S, Cluster, until_file

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
expect.set_options(timeout=PATIENCE_S * 1000)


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
def page(browser):
    """No script fails, no policy is broken, and nothing comes from elsewhere."""
    with browser.new_context() as context:
        page, troubles = context.new_page(), []
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda line: "Failed to load" in line.text or troubles.append(line.text))
        page.on("request", lambda one: "//127.0.0.1:" in one.url or troubles.append(one.url))
        yield page
    assert not troubles


def sign_in(cluster, page, place="", **options):
    link = cluster.muster("ui", **options).stdout.strip()
    page.goto(link)
    expect(page.get_by_role("heading", name="Cluster")).to_be_visible()
    if place:
        page.goto(f"http://{cluster.address}/#/{place}")
    return link


def test_a_link_works_once_and_a_session_ends_with_its_token(cluster, page):
    env = {"MUSTER_TOKEN": cluster.token("viewer", "--name", "looker")}
    ticket = cluster.muster("ui", env=env).stdout.strip().partition("=")[2]
    assert cluster.api("GET", "/v1/jobs", token=ticket)[0] == 401
    link = sign_in(cluster, page, env=env)
    assert ("ticket" in page.url, page.context.cookies()) == (False, [])
    assert cluster.api("POST", "/v1/sessions", token=link.partition("=")[2])[0] == 401
    assert cluster.api("POST", "/v1/tickets", token=page.evaluate("sessionStorage.token"))[0] == 403
    cluster.muster("token", "revoke", "looker")
    page.get_by_label("Token").fill((cluster.home / "token").read_text())
    page.keyboard.press("Enter")
    expect(page.locator("#me")).to_contain_text("admin")


def test_a_node_is_reached_drained_and_opened_by_keyboard_alone(cluster, page):
    sign_in(cluster, page)
    for key in ("Tab", "Tab", "Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    for button, condition in (("Drain", "cordoned"), ("Uncordon", "open")):
        page.get_by_role("button", name=button).focus()
        page.keyboard.press("Enter")
        page.locator("dialog .primary").press("Enter")
        expect(page.locator("dialog")).to_be_hidden()
        assert cluster.api("GET", "/v1/nodes/b")[1]["scheduling"] == condition
    expect(page.get_by_role("cell", name="open to new work")).to_be_visible()
    page.get_by_role("link", name="Repairs").click()
    expect(page.get_by_role("cell", name="drain_finished")).to_be_visible()


def test_a_job_is_live_and_its_words_stay_text(cluster, page):
    script = f"echo '{MARKUP}'; {until_file('more')}; echo é; sleep 600"
    cluster.detach("train", script, "--gpu", "2")
    cluster.detach("next", "true", "--gpu", "1")
    sign_in(cluster, page, "jobs/train")
    expect(page.get_by_role("log")).to_have_text(MARKUP)
    (cluster.work / "more").touch()
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP} é")
    page.get_by_role("link", name="a", exact=True).first.click()
    expect(page.locator(".card").first).to_contain_text("train[0]")
    expect(page.get_by_text(f"note={MARKUP}", exact=True)).to_be_visible()
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Queue").click()
    page.get_by_role("link", name="next").click()
    expect(page.locator(".why")).to_contain_text("held by train")
    cluster.muster("stop", "train")
    expect(page.locator(".heading .badge")).to_have_text("succeeded")


def test_only_those_whose_role_allows_it_scale_and_stop(cluster, page):
    cluster.apply({"name": "web", "kind": "service", "command": "sleep 600"})
    sign_in(cluster, page, "jobs", env={"MUSTER_TOKEN": cluster.token("user", "--user", "ann")})
    page.get_by_role("link", name="web").click()
    expect(page.get_by_text("Only its owner or an admin")).to_be_visible()
    assert page.get_by_role("button", name="Stop").count() == 0
    sign_in(cluster, page, "jobs/web")
    page.get_by_role("button", name="Scale").click()
    for count, outcome in (("9999999", "expected"), ("2", "2/2 healthy")):
        page.get_by_label("Count").fill(count)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(outcome)
    page.get_by_role("button", name="Stop").click()
    page.locator("dialog .primary").click()
    expect(page.locator(".heading .badge")).to_have_text("stopped")


def test_signing_out_ends_the_session_and_a_new_row_takes_no_focus(cluster, page):
    cluster.detach("older", "true")
    sign_in(cluster, page, "jobs")
    page.get_by_role("link", name="older").focus()
    cluster.detach("newer", "true")
    expect(page.get_by_role("link", name="newer")).to_be_visible()
    expect(page.get_by_role("link", name="older")).to_be_focused()
    session = page.evaluate("sessionStorage.token")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert cluster.api("GET", "/v1/jobs", token=session)[0] == 401


def test_no_other_site_can_frame_it_or_call_the_api(cluster):
    with urlopen(f"http://{cluster.address}/") as response:
        policy = response.headers["Content-Security-Policy"]
        assert not any(name.startswith("Access-Control") for name in response.headers)
    assert ("frame-ancestors 'none'" in policy, "unsafe" in policy) == (True, False)
    assert cluster.api("OPTIONS", "/v1/jobs", token="", headers={"Origin": "http://x"})[0] == 401
    assert cluster.api("GET", "/ui/..%2Fmain.py", token="")[0] in (401, 404)


def test_from_another_home_it_is_relayed_over_tls(cluster, page):
    with closing(Cluster()) as far:
        relay = far.start("ui", "--address", cluster.address, "--token", cluster.token("viewer"))
        link = relay.stdout.readline().decode()
        assert cluster.address not in link
        page.goto(link)
        expect(page.locator(".map a")).to_have_count(2)
