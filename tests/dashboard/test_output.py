"""A job's output."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import MARKUP, region, sign_in, visit
from tests.support.cluster import eventually, until_file


def lines_of(page):
    return page.locator(".log div")


def test_output_is_live_and_as_a_terminal_shows_it(cluster, page):
    bar = r"for n in 1 2 3; do printf '\r%s/3\033[K' $n >&2; done; echo >&2"
    link = r"\033]8;;http://example.com\033\\link\033]8;;\033\\"
    first = rf"printf '\033[31mred\033(B\033[m {link} {MARKUP}\n'"
    cluster.detach("bar", f"{first}; {until_file('go')}; {bar}; sleep 600")
    sign_in(cluster, page, "jobs/bar")
    expect(lines_of(page)).to_have_text([f"red link {MARKUP}"])
    expect(page.locator(".log span").first).to_have_css("color", "rgb(244, 114, 107)")
    (cluster.work / "go").touch()
    expect(lines_of(page)).to_have_text([f"red link {MARKUP}", "3/3"])
    assert page.locator(".log a, .log img, .log b").count() == 0


def test_no_printed_text_is_lost_to_a_bar_a_clear_or_a_full_screen(cluster, page):
    steps = r"for n in 1 2 3; do printf '\r%0300d' $n >&2; echo epoch $n; sleep 0.05; done"
    cluster.detach("mixed", rf"{steps}; printf '\033[H\033[2J\033[3Jcleared\n\033[?1049hend\n'")
    sign_in(cluster, page, "jobs/mixed")
    printed = ["epoch 1", "epoch 2", "epoch 3", "cleared", "end", f"{3:0300}"]
    expect(lines_of(page).filter(has_text=re.compile("."))).to_have_text(printed)


def test_lines_that_are_being_read_stay_where_they_are(cluster, page):
    cluster.detach("chatty", f"seq 2000; {until_file('more')}; seq 2001 2300; sleep 600")
    sign_in(cluster, page, "jobs/chatty")
    line = page.get_by_role("log").get_by_text("1500", exact=True)
    expect(lines_of(page).last).to_have_text("2000")
    line.scroll_into_view_if_needed()
    (cluster.work / "more").touch()
    expect(lines_of(page).last).to_have_text("2300")
    expect(line).to_be_in_viewport()
    page.get_by_role("button", name="Show earlier").click()
    expect(lines_of(page)).to_have_count(2300)
    expect(line).to_be_in_viewport()


def test_earlier_output_search_and_download(cluster, page):
    printed = cluster.muster("run", "--name", "many", "--", "seq", "3000").stdout
    sign_in(cluster, page, "jobs/many")
    expect(page.get_by_text("Only the last 1,000 lines")).to_be_visible()
    expect(lines_of(page).first).to_have_text("2001")
    page.get_by_role("button", name="Show earlier").click()
    expect(lines_of(page)).to_have_count(3000)
    page.get_by_label("Search").fill("777")
    page.reload()
    expect(lines_of(page)).to_have_text(["777", "1777", "2777"])
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download").click()
    assert Path(saved.value.path()).read_text() == printed


def test_only_the_end_of_a_long_progress_bar_is_fetched(cluster, page):
    bar = r"seq -f 'step %g' 400000 | tr '\n' '\r'"  # Over 4 MiB, on one line.
    cluster.detach(
        "endless", f"{bar}; echo > drawn; {until_file('on')}; printf '\\ndone'; sleep 600"
    )
    cluster.lines_of("drawn")
    eventually(lambda: "step 400000" in cluster.muster("logs", "endless").stdout)
    paths = []
    page.on("request", lambda one: "/logs?" in one.url and paths.append(one.url.split("/", 3)[3]))
    sign_in(cluster, page, "jobs/endless")
    expect(lines_of(page)).to_have_text(["step 400000"])
    assert sum(len(cluster.api("GET", f"/{path}")[1]) for path in list(paths)) < 2**20
    expect(page.get_by_text("Only the last 500 KiB or so")).to_be_visible()
    (cluster.work / "on").touch()
    expect(lines_of(page)).to_have_text(["step 400000", "done"])
    page.get_by_role("button", name="Show earlier").click()
    expect(page.get_by_text("Only the last")).to_be_hidden()


def test_a_large_log_of_lines_begins_with_a_whole_one(cluster, page):
    cluster.muster("run", "--name", "broad", "--", "seq", "-f", "%0900g", "2000")
    cluster.muster("run", "--name", "long", "--", "seq", "200000")
    sign_in(cluster, page, "jobs/broad")
    expect(lines_of(page).last).to_have_text(f"{2000:0900}")
    assert {len(line) for line in lines_of(page).all_text_contents()} == {900}
    visit(cluster, page, "jobs/long")
    expect(lines_of(page).last).to_have_text("200000")
    expect(page.get_by_text("Only the last 1,000 lines")).to_be_visible()


def test_each_attempt_has_a_mark_and_can_be_chosen(cluster, page):
    cluster.detach("twice", "echo try $MUSTER_ATTEMPT; [ $MUSTER_ATTEMPT = 2 ]", "--retries", "1")
    sign_in(cluster, page, "jobs/twice")
    expect(page.locator(".end")).to_contain_text(["attempt 1: failed", "attempt 2: succeeded"])
    page.get_by_label("Attempt").select_option("1")
    expect(lines_of(page)).to_have_text(["try 1"])
    page.go_back()
    expect(lines_of(page)).to_have_text(["try 1", "try 2"])


def test_many_tabs_on_a_running_job_all_stay_live(cluster, page):
    cluster.detach("watched", f"echo one; {until_file('two')}; echo two; sleep 600")
    sign_in(cluster, page)
    tabs = [page.context.new_page() for _ in range(7)]
    for tab in tabs:
        visit(cluster, tab, "jobs/watched")
        expect(lines_of(tab)).to_have_text(["one"])
    (cluster.work / "two").touch()
    for tab in tabs:
        expect(lines_of(tab)).to_have_text(["one", "two"])


def test_output_on_a_node_that_is_away_is_not_called_empty(fresh, page):
    fresh.start_server()
    fresh.start_agent()
    fresh.muster("run", "--name", "far", "--", "echo", "hello")
    fresh.kill("agent")
    sign_in(fresh, page, "jobs/far")
    expect(region(page, "Output")).to_contain_text("its log is on node, which is not connected")
    assert page.get_by_text("Nothing has been printed").count() == 0
    fresh.start_agent()
    expect(lines_of(page)).to_have_text(["hello"])


def test_an_offset_needs_an_attempt(cluster):
    cluster.muster("run", "--name", "brief", "--", "echo", "abcdef")
    assert cluster.api("GET", "/v1/jobs/brief/logs?offset=2")[0] == 400
    _, lines = cluster.api("GET", "/v1/jobs/brief/logs?index=0&attempt=1&offset=3")
    assert json.loads(lines.splitlines()[1])["data"] == "ZGVmCg=="  # "def" and a newline.
