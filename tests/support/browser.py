"""Steps that the dashboard's tests share."""

from playwright.sync_api import expect

from tests.support.cluster import PATIENCE_S

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
expect.set_options(timeout=PATIENCE_S * 1000)


def sign_in(cluster, page, place="", **options):
    link = cluster.muster("ui", **options).stdout.strip()
    page.goto(link)
    expect(page.get_by_role("heading", name="Cluster")).to_be_visible()
    if place:
        visit(cluster, page, place)
    return link


def visit(cluster, page, place):
    page.goto(f"http://{cluster.address}/#/{place}")


def act(page, button, **fields):
    """Presses a button, fills its dialog, and waits until that has been carried out."""
    page.get_by_role("button", name=button, exact=True).click()
    for name, text in fields.items():
        page.locator(f"dialog [name={name}]").fill(text)
    page.locator("dialog .primary").click()
    expect(page.locator("dialog")).to_be_hidden()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def assert_nothing_overflows(page):
    for width in (360, 900, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
