import pytest

from muster.kube.quantity import in_units, thousandths


@pytest.mark.parametrize(
    ("resource", "spellings", "units"),
    [
        ("cpu", ["0.5", ".5", "500m", "+500m", "5e-1", 0.5, "500000u", "499000001n"], 500),
        ("memory", ["1M", "1e6", "1E6", "1000k", 1_000_000, "999999001m", "1000000."], 10**6),
        ("memory", ["1.5Gi", "1536Mi"], 3 * 2**29),
        ("memory", ["1E", "1e18"], 10**18),
        ("memory", ["512m"], 1),
    ],
)
def test_spellings(resource, spellings, units):
    assert {in_units(resource, thousandths(spelling)) for spelling in spellings} == {units}


@pytest.mark.parametrize("text", ["", "1GB", "1K", "1 Gi", "-1", "1gi", "1e", "Mi", "1,5"])
def test_what_kubernetes_refuses_is_refused(text):
    with pytest.raises(ValueError, match="expected a quantity"):
        thousandths(text)
