import pytest

from muster.model.selectors import (
    matches,
    parse_selector,
    parse_taint,
    parse_toleration,
    selector_text,
)

LABELS = {"zone": "a", "generation": "04", "blank": ""}


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("zone=a", True),
        ("zone == b", False),
        ("zone != b, disk != ssd", True),
        ("zone in (b, a),generation", True),
        ("zone notin (a,b)", False),
        ("zone not in (b)", True),
        ("!disk, blank=", True),
        ("generation>3, generation < 5", True),
        ("zone>0", False),
    ],
)
def test_a_selector_means_what_it_does_to_kubectl_and_prints_as_it_reads(text, verdict):
    selector = parse_selector(text)
    assert matches(selector, LABELS) == verdict
    assert parse_selector(selector_text(selector)) == selector


@pytest.mark.parametrize(
    "text", ["", "a=b,", "a b", "a=b c=d", "a>b", "a>=3", "a in b", "a in (b c)", "a='b'", "a=b|c"]
)
def test_what_might_mean_something_else_is_refused(text):
    with pytest.raises(ValueError, match=r"such as|as in"):
        parse_selector(text)


@pytest.mark.parametrize(
    ("text", "covers"),
    [
        ("*", True),
        ("team", True),
        ("team=ml:NoSchedule", True),
        ("team=", False),
        ("team:NoExecute", False),
    ],
)
def test_a_toleration(text, covers):
    assert parse_toleration(text).covers(parse_taint("team=ml")) == covers
