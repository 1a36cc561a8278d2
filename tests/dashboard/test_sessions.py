"""Signing in and out, the ways to reach the server, and a server that does not answer."""

import signal
from contextlib import closing
from urllib.request import urlopen

from playwright.sync_api import expect

from muster.server.net import certificates
from tests.support.browser import act, sign_in, visit
from tests.support.cluster import Cluster, eventually, until_file
from tests.support.failover import Pair


def test_a_link_works_once_and_a_session_ends_with_its_token(cluster, page):
    env = {"MUSTER_TOKEN": cluster.token("viewer", "--name", "looker")}
    ticket = cluster.muster("ui", env=env).stdout.strip().partition("=")[2]
    assert cluster.api("GET", "/v1/jobs", token=ticket)[0] == 401
    link = sign_in(cluster, page, env=env)
    assert ("ticket" in page.url, page.context.cookies()) == (False, [])
    assert cluster.api("POST", "/v1/sessions", token=link.partition("=")[2])[0] == 401
    assert cluster.api("POST", "/v1/tickets", token=page.evaluate("localStorage.session"))[0] == 403
    cluster.muster("token", "revoke", "looker")
    page.get_by_label("Token").fill((cluster.home / "token").read_text())
    page.keyboard.press("Enter")
    expect(page.locator("#me")).to_contain_text("admin")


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


def test_a_new_tab_is_signed_in_and_a_used_link_signs_nobody_out(cluster, page):
    link, other = sign_in(cluster, page), page.context.new_page()
    visit(cluster, other, "queue")
    expect(other.get_by_role("heading", name="Queue")).to_be_visible()
    page.goto(link)
    expect(page.locator("#problem")).to_contain_text("has been used")
    expect(page.locator(".map a")).to_have_count(2)
    session = page.evaluate("localStorage.session")
    page.get_by_role("button", name="Sign out").click()
    expect(other.get_by_label("Token")).to_be_visible()
    assert cluster.api("GET", "/v1/jobs", token=session)[0] == 401


def test_any_sign_in_lands_on_the_page_that_was_asked_for(cluster, page):
    visit(cluster, page, "nodes/b")
    for role, words in (("node", "cannot sign in"), ("viewer", "NUMA node")):
        page.get_by_label("Token").fill(token := cluster.token(role))
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(words)
    assert token not in page.evaluate("JSON.stringify(localStorage)")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    (opened := page.context.new_page()).goto(cluster.muster("ui").stdout.strip())
    for tab in (opened, page):
        expect(tab.get_by_role("heading", level=1)).to_have_text("b")


def test_a_server_that_hangs_is_seen_and_nothing_is_claimed_of_it(fresh, page):
    server = fresh.start_server()
    fresh.detach("waits", "true")
    # So that the test need not wait out the whole time limit.
    page.add_init_script(
        "{ const t = AbortSignal.timeout; AbortSignal.timeout = (ms) => t(window.patience ?? ms); }"
    )
    sign_in(fresh, page, "jobs/waits")
    page.set_viewport_size({"width": 800, "height": 300})
    page.get_by_role("button", name="Stop").click()
    server.send_signal(signal.SIGSTOP)
    try:
        page.evaluate("window.patience = 2000")
        page.locator("dialog .primary").click()
        expect(page.locator("dialog")).to_contain_text("may still carry it out")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        page.get_by_role("button", name="Close").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#problem")).to_contain_text("may still be valid")
        page.mouse.wheel(0, 5000)
        expect(page.get_by_text("This page is as of")).to_be_in_viewport()
    finally:
        server.send_signal(signal.SIGCONT)


def hold_request(page, button, url):
    """Presses a button and confirms. Returns its request, which has not reached the server."""
    held = []

    def hold(route):
        held.append(route)

    page.route(url, hold, times=1)
    page.get_by_role("button", name=button).click()
    page.locator("dialog .primary").click()
    eventually(lambda: page.title() and held)  # Playwright runs handlers only during its calls.
    return held[0]


def test_a_request_shows_its_wait_and_asking_again_acts_once(cluster, page):
    cluster.muster("run", "--name", "once", "--", "true")
    sign_in(cluster, page, "jobs/once")
    held = hold_request(page, "Rerun", "**/rerun")
    expect(page.locator("dialog")).to_contain_text("It cannot be called back")
    held.fetch()  # The server carries it out, and its answer is lost.
    held.abort()
    page.get_by_role("button", name="Ask again").click()
    expect(page.locator("dialog")).to_be_hidden()
    assert len(cluster.json("jobs", "--all", "--name", "once")) == 2


def test_a_late_outcome_is_told_on_whatever_page_is_open(cluster, page):
    cluster.detach("late", "sleep 600")
    sign_in(cluster, page, "jobs/late")
    held = hold_request(page, "Stop", "**/stop")
    page.get_by_role("button", name="Close").click()
    page.get_by_role("link", name="Queue").click()
    expect(page.get_by_role("heading", name="Queue")).to_be_visible()
    held.continue_()
    expect(page.locator("#problem")).to_contain_text("has now carried out your request: Stop late")


def test_with_the_sites_own_certificate(fresh, page):
    theirs = certificates.make(["localhost"], "", "")
    for name in ("certificate", "key"):
        (fresh.work / name).write_text(theirs[name])
    fresh.start_server("--tls-cert", "certificate", "--tls-key", "key")
    page.goto(f"https://{fresh.address}/#/queue")
    page.get_by_label("Token").fill(fresh.token("viewer"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing waits")).to_be_visible()


def test_a_relayed_page_and_its_output_go_on_across_a_failover(postgres, page):
    with Pair(postgres) as pair:
        node = pair.node
        node.detach("long", f"echo before; {until_file('more')}; echo after; sleep 600")
        link = node.start("ui").stdout.readline().decode()
        page.goto(link)
        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("link", name="long").click()
        expect(page.get_by_role("log")).to_have_text("before")
        pair.strike("kill the leader")
        (node.work / "more").touch()
        expect(page.locator(".log div")).to_have_text(["before", "after"])
        act(page, "Stop")
        expect(page.locator(".heading .badge")).to_have_text("stopped")


def test_a_part_that_could_not_be_fetched_says_that_a_reload_mends_it(cluster, page):
    page.route("**/pages/queue.js", lambda route: route.abort())
    sign_in(cluster, page, "queue")
    expect(page.locator("#problem")).to_contain_text("Reload the page")
    page.unroute("**/pages/queue.js")
    page.reload()
    expect(page.get_by_role("heading", name="Queue")).to_be_visible()
