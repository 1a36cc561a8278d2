"""The map, a node's page, and the page of use and trouble."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import MARKUP, assert_nothing_overflows, region, sign_in, visit

LONG = "n" * 62


def tile(page, name):
    return page.locator(f".map [data-name={name}]")


def test_a_node_is_reached_drained_and_opened_by_keyboard_alone(cluster, page):
    sign_in(cluster, page)
    expect(page.locator("main")).to_be_focused()
    for key in ("Tab", "Tab", "Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Drain").focus()
    for scheduling, word in (("cordoned", "closed"), ("open", "ready")):
        page.keyboard.press("Enter")
        page.locator("dialog .primary").press("Enter")
        expect(page.locator(".heading .badge")).to_have_text(word)
        assert cluster.api("GET", "/v1/nodes/b")[1]["scheduling"] == scheduling
        expect(page.locator(".heading button:focus")).to_have_count(1)
        page.locator(".heading button").last.focus()
    page.get_by_role("link", name="Repairs").click()
    expect(page.get_by_role("cell", name="drain_finished")).to_be_visible()
    assert_nothing_overflows(page)


def test_a_dialog_is_open_before_the_next_key_can_arrive(cluster, page):
    sign_in(cluster, page, "nodes/a")
    press = "async (button) => { button.click(); await null; return document.activeElement.name; }"
    assert page.get_by_role("button", name="Drain").evaluate(press) == "deadline"


def test_the_map_the_page_and_the_command_agree_on_what_is_taken(cluster, page):
    cluster.muster("reserve", "a", "--user", "ann", "--gpu", "1")
    cluster.detach("part", "sleep 600", "--cpu", "2.41", "--nodes", "node=a")
    cluster.when("part", "running")
    assert cluster.json("nodes")[0]["free"]["gpu"] == 1
    sign_in(cluster, page)
    expect(tile(page, "a")).to_have_attribute("title", re.compile("CPU 61%.*GPUs 50%"))
    expect(page.locator(".figure", has_text="GPUs")).to_contain_text("50%")
    tile(page, "a").click()
    expect(page.locator(".figure strong")).to_contain_text(["61%", "50%"])
    expect(page.locator(".holders")).to_have_text(["free", "reserved for ann"])
    expect(page.get_by_text(f"note={MARKUP}", exact=True)).to_be_visible()
    cluster.muster("unreserve", "a", "--user", "ann")
    cluster.muster("stop", "part")


def test_a_job_keeps_its_colour_and_long_names_push_nothing_out_of_view(cluster, page):
    for name in (f"{LONG}1", f"{LONG}2"):
        cluster.detach(name, "sleep 600", "--gpu", "1")
    sign_in(cluster, page, "nodes/a")
    holder = page.locator(".holders span", has_text=f"{LONG}2")
    colour = holder.get_attribute("data-colour")
    assert_nothing_overflows(page)
    cluster.muster("stop", f"{LONG}1")
    expect(page.locator(".holders span")).to_have_count(1)
    assert holder.get_attribute("data-colour") == colour
    for place, shown in (
        (f"jobs/{LONG}2", ".why"),
        ("jobs", "[data-label=Name]"),
        ("use", "[data-label=User]"),
    ):
        visit(cluster, page, place)
        expect(page.locator(shown).first).to_be_visible()
        assert_nothing_overflows(page)
    cluster.muster("stop", f"{LONG}2")


def test_a_crowded_node_is_paged_and_its_cards_still_show_their_holders(cluster, page):
    cluster.detach("crowd", "exec sleep 600", "--count", "105", "--nodes", "node=a")
    cluster.detach("last", "sleep 600", "--gpu", "2")
    sign_in(cluster, page, "nodes/a")
    expect(page.get_by_text("100 of 106")).to_be_visible()
    expect(page.locator(".holders")).to_have_text(["last[0]"] * 2)
    page.get_by_role("button", name="Next").click()
    expect(page.locator("[data-label=Job]").last).to_have_text("last[0]")
    cluster.muster("stop", "crowd", "last")


def test_trouble_is_seen_on_the_map_found_by_its_words_and_listed(fresh, nvml, page):
    fresh.start_server()
    fresh.start_agent("gpu", env=nvml)
    fresh.detach("train", "sleep 600", "--gpu", "3")
    fresh.apply({"name": "nightly", "command": "true", "schedule": "0 3 * * *"})
    fresh.when("train", "running")
    sign_in(fresh, page)
    tile(page, "gpu").focus()
    fresh.start_agent("Early")
    expect(tile(page, "Early")).to_be_visible()
    expect(tile(page, "gpu")).to_be_focused()
    fresh.muster("cordon", "Early", "--reason", "a fan is loud")
    Path(nvml["NVML_FAULTS"]).write_text("ecc")
    expect(page.locator(".figure").first).to_contain_text("1 closed, 1 with a faulty GPU")
    for words, name in (("Faulty", "gpu"), ("EAR", "Early"), ("gp", "gpu"), ("closed", "Early")):
        page.get_by_label("Find").fill(words)
        expect(page.locator(".map b")).to_have_text([name])
    page.get_by_label("Colour by").select_option("memory")
    page.reload()
    expect(page.get_by_label("Colour by")).to_have_value("memory")
    expect(page.locator(".map b")).to_have_text(["Early"])
    page.get_by_role("link", name="Use").click()
    expect(region(page, "Nodes that take no work")).to_contain_text("a fan is loud")
    expect(region(page, "Schedules")).to_contain_text("nightly")
    expect(region(page, "By user")).to_contain_text("of 3")
    expect(region(page, "The last day").get_by_role("img")).to_have_count(3)
    region(page, "Faulty GPUs").get_by_role("link").first.click()
    expect(page.locator(".card", has_text="uncorrected").first).to_contain_text("train[0]")
