"""Links as a Markdown viewer follows them. `make site` checks them as the site has them."""

import re

from tests.support.needs import REPOSITORY


def anchors_of(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_link_leads_somewhere():
    broken = []
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            if not linked.exists() or (anchor and anchor not in anchors_of(linked)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def test_the_first_page_and_the_menu_lead_to_every_page():
    docs = REPOSITORY / "docs"
    linked = set(re.findall(r"\]\(([^)#]*\.md)\)", (docs / "index.md").read_text()))
    in_menu = set(re.findall(r"\S+\.md", (REPOSITORY / "mkdocs.yml").read_text()))
    assert in_menu == linked | {"index.md"}
    assert in_menu == {str(page.relative_to(docs)) for page in docs.glob("**/*.md")}
