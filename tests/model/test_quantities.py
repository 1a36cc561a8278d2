import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.model.quantities import Cpu, Duration, Size

MIB = 2**20


@pytest.mark.parametrize(
    ("kind", "texts", "value"),
    [
        (Cpu, ["0.5", ".5", "500m", " 0.50 ", "5E-01"], 500),
        (Cpu, ["2", "2.", "2000m"], 2000),
        (Size, ["512m", "512M", "512 MB", "512Mi", "512MiB", "0.5g", "524288k"], 512 * MIB),
        (Size, ["100B"], 100),
        (Duration, ["1h30m", "90m", "1.5h", "01:30:00", "5400s", "1h 30m"], 5_400_000),
        (Duration, ["2-00:00:01", "2d1s", "48:00:01"], 172_801_000),
        (Duration, ["250ms", "0.25s"], 250),
    ],
)
def test_spellings(kind, texts, value):
    assert [kind.parse(text) for text in texts] == [value] * len(texts)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *[(Cpu, text) for text in ("0", "-1", "0,5", "1e30", "nan", "", "0.0001", "9" * 5000)],
        *[(Size, text) for text in ("512", "0M", "1,5G", "1Gs", "G", "2048P")],
        *[(Duration, text) for text in ("90", "10:00", "1h30", "1:99:00", "-1s", "5 min")],
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_an_example_or_a_range(kind, text):
    with pytest.raises(ValueError, match=r"such as|from|at most"):
        kind.parse(text)


@given(st.sampled_from([Cpu, Size, Duration]), st.integers(1, 10**9))
def test_a_quantity_reads_back_what_it_prints(kind, amount):
    assert kind.parse(str(kind(amount))) == amount
