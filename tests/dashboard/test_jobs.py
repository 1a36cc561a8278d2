"""Finding a job, what its page says, and what its owner can do there."""

import json

from playwright.sync_api import expect

from tests.support.browser import act, region, sign_in, visit
from tests.support.cluster import eventually


def test_only_those_whose_role_allows_it_scale_and_stop(cluster, page):
    cluster.apply({"name": "web", "kind": "service", "command": "sleep 600"})
    sign_in(cluster, page, "jobs", env={"MUSTER_TOKEN": cluster.token("user", "--user", "ann")})
    page.get_by_label("Only mine").uncheck()
    page.get_by_role("link", name="web").click()
    expect(page.get_by_text("or an admin can change this job")).to_be_visible()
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


def names(page):
    return page.locator("[data-label=Name]")


def test_jobs_are_found_and_the_address_holds_the_search(cluster, page):
    ann = {"MUSTER_TOKEN": cluster.token("user", "--user", "ann")}
    stuck = {"command": "true", "resources": {"cpu": 99}}
    hers = [stuck | {"name": f"Sweep-{n}", "labels": {"odd": str(n % 2)}} for n in range(55)]
    cluster.muster("apply", "-", stdin=json.dumps(hers).encode(), env=ann)
    cluster.apply(stuck | {"name": "sweep-of-mine"})
    cluster.muster("stop", "Sweep-13", env=ann)
    sign_in(cluster, page, "jobs", env=ann)
    expect(page.get_by_role("status")).to_have_text("55 jobs")
    page.get_by_role("button", name="Next").click()
    page.reload()
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    expect(names(page)).to_have_count(5)
    page.get_by_label("Name").press_sequentially("sweep-1")
    page.get_by_label("Label").fill("odd=1")
    page.get_by_label("State").select_option("stopped")
    expect(names(page)).to_have_text(["Sweep-13"])
    page.get_by_role("link", name="Sweep-13").click()
    page.go_back()
    page.go_back()
    expect(names(page)).to_have_count(6)
    expect(page.get_by_label("Name")).to_have_value("sweep-1")
    page.get_by_label("State").select_option("pending")
    page.get_by_label("Name").fill("other")
    page.go_back()
    expect(page.get_by_label("Name")).to_have_value("sweep-1")
    page.get_by_label("Label").fill("odd in (")
    expect(page.locator("section .error")).to_contain_text("label")
    visit(cluster, page, f"jobs?name=sweep&owner={cluster.json('show', 'sweep-of-mine')['owner']}")
    expect(names(page)).to_have_text(["sweep-of-mine"])
    cluster.muster("stop", "--user", "ann")


def test_a_new_row_takes_no_focus(cluster, page):
    cluster.detach("older", "true")
    sign_in(cluster, page, "jobs")
    page.get_by_role("link", name="older").focus()
    cluster.detach("newer", "true")
    expect(page.get_by_role("link", name="newer")).to_be_visible()
    expect(page.get_by_role("link", name="older")).to_be_focused()


def test_an_arrays_failures_are_a_click_away_and_can_be_run_again(cluster, page):
    script = "echo I am $MUSTER_INDEX; [ -e mended ] || [ $MUSTER_INDEX != 1442 ]"
    cluster.detach("array", script, "--indexes", "1001-1450")
    cluster.muster("wait", "array", status=1)
    sign_in(cluster, page, "jobs/array?index=1001")
    expect(page.locator(".blocks [data-state=failed]")).to_have_count(1)
    page.locator(".failures").get_by_role("link", name="1442").click()
    expect(page.get_by_role("log")).to_have_text("I am 1442")
    expect(page.get_by_role("log")).to_be_in_viewport()
    expect(page.get_by_text("Page 9 of 9")).to_be_visible()
    (cluster.work / "mended").touch()
    act(page, "Rerun failures")
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    expect(page.get_by_role("log")).to_have_text("I am 1442")
    page.get_by_role("link", name="1001").click()
    expect(region(page, "Output")).to_contain_text("did not run again")
    region(page, "Output").get_by_role("link").click()
    expect(page.get_by_role("link", name="a later job")).to_be_visible()


def test_a_page_says_what_a_job_is_and_uses_and_links_to_what_it_waits_for(cluster, page):
    cluster.detach("train", "sleep 600", "--gpu", "2", "--memory", "64Mi", "--time", "1h")
    cluster.detach("next", "true", "--gpu", "1")
    cluster.detach("report", "true", "--after", "next")
    sign_in(cluster, page, "jobs/report")
    expect(page.get_by_text("Waited")).to_be_visible()
    assert page.locator(".figure").get_by_text("Ran").count() == 0
    region(page, "What it is").get_by_role("link", name="next").click()
    region(page, "Why").get_by_role("link", name="train").click()
    for words in ("sh -c 'sleep 600'", str(cluster.work), "64 MiB, 2 GPU", "1h"):
        expect(region(page, "What it is")).to_contain_text(words)
    granted = ["of 0.01 granted", "of 64 MiB granted", "2 granted, with no load measured"]
    expect(page.locator("figcaption")).to_contain_text(granted)
    act(page, "Update", time="2h")
    expect(page.get_by_text("2h", exact=True)).to_be_visible()
    cluster.muster("stop", "report", "next", "train")


def test_an_owner_holds_releases_and_stops_indexes(cluster, page):
    cluster.detach("slow", "sleep 600", "--count", "9", "--parallel", "1")
    sign_in(cluster, page, "jobs/slow")
    act(page, "Hold")
    expect(page.get_by_role("button", name="Release")).to_be_focused()
    act(page, "Stop indexes", indexes="0-2")
    eventually(lambda: cluster.json("show", "slow")["stopped"] == 3)
    assert cluster.json("show", "slow")["running"] == 0
    act(page, "Release")
    expect(page.locator(".blocks [data-state=running]")).to_have_attribute("title", "3: running")


def test_a_chosen_index_that_is_scaled_away_leaves_the_service(cluster, page):
    cluster.apply(
        {"name": "wide", "kind": "service", "command": "true", "count": 3, "resources": {"cpu": 99}}
    )
    sign_in(cluster, page, "jobs/wide?index=2")
    act(page, "Scale", count="1")
    expect(page.get_by_text("It has no index 2 now")).to_be_visible()
    expect(region(page, "Why")).to_contain_text("Index 0")


def test_an_update_that_waits_or_is_rolled_back_is_told_apart_from_what_runs(cluster, page):
    api = {"name": "api", "kind": "service", "command": "echo old; sleep 600"}
    cluster.apply(api)
    cluster.muster("wait", "api")
    cluster.apply(api | {"resources": {"cpu": 99}})
    sign_in(cluster, page, "jobs/api")
    expect(region(page, "Why")).to_contain_text("No node would take its replacement")
    cluster.apply(api | {"command": "echo broken; exit 1", "health": {"command": "false"}})
    eventually(lambda: cluster.json("show", "api")["reason"] == "rolled_back")
    region(page, "Ended attempts").get_by_role("link").first.click()
    expect(page.get_by_role("log")).to_have_text("broken")


def test_a_dependency_links_to_the_job_that_was_waited_for(cluster, page):
    for _ in range(2):
        cluster.muster("run", "--name", "fetch", "true")
    awaited = cluster.json("show", "fetch")["id"]
    cluster.muster("run", "--name", "digest", "--after", "fetch:any", "true")
    for _ in range(2):
        cluster.muster("run", "--name", "fetch", "true")
    sign_in(cluster, page, "jobs/digest")
    region(page, "What it is").get_by_role("link", name="fetch:any").click()
    expect(page.get_by_role("heading", name="fetch")).to_be_visible()
    assert page.url.endswith(awaited)


def test_a_dependency_that_is_gone_has_no_link(cluster, page):
    cluster.muster("run", "--name", "prepare", "true")
    cluster.muster("run", "--name", "consume", "--after", "prepare", "true")
    cluster.muster("delete", "prepare")
    cluster.muster("run", "--name", "prepare", "true")
    sign_in(cluster, page, "jobs/consume")
    expect(region(page, "What it is")).to_contain_text("prepare")
    assert page.get_by_role("link", name="prepare").count() == 0


def test_back_returns_to_the_same_place_in_a_list(cluster, page):
    stuck = {"command": "true", "resources": {"cpu": 99}}
    cluster.apply(*(stuck | {"name": f"row-{n:02}"} for n in range(55)))
    sign_in(cluster, page, "jobs?name=row-")
    row = page.get_by_role("link", name="row-15")
    row.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    assert top > 0
    row.click()
    expect(page.get_by_role("heading", name="row-15")).to_be_in_viewport()
    page.go_back()
    expect(row).to_be_in_viewport()
    assert page.evaluate("scrollY") == top
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("Page 2 of 2")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("Page 1 of 2")).to_be_in_viewport()
