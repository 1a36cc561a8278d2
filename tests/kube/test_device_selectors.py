import msgspec
import pytest

from muster.kube import objects
from muster.kube.claims import selectors

DRIVER = "gpu.nvidia.com"
OF, MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"
A100 = {
    "name": "gpu-0",
    "attributes": {
        "type": {"string": "gpu"},
        "index": {"int": 0},
        "nvlink": {"bool": False},
        f"{DRIVER}/productName": {"string": "NVIDIA A100-SXM4-40GB"},
        "driverVersion": {"version": "550.54.15"},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0"},
    },
    "capacity": {"memory": {"value": "40Gi"}},
}


@pytest.fixture
def evaluate():
    pytest.importorskip("cel_expr_python")
    device = msgspec.convert(A100, objects.Device)
    return lambda expression: selectors.evaluate(expression, DRIVER, device)


@pytest.mark.parametrize(
    ("expression", "verdict"),
    [
        (f"device.driver == '{DRIVER}' && {OF}.type == 'gpu'", True),
        (f"{OF}.index == 0 || {OF}.index == 2", True),
        (f"{OF}.index == 1 || {OF}.nvlink", False),
        (f"{OF}.productName.lowerAscii().matches('^.*a100.*$')", True),
        (f"{OF}.productName.matches('a100')", False),
        (f"cel.bind(gpu, {OF}, gpu.index < 2 && gpu.type != 'mig')", True),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'", True),
        ("has(device.attributes['unknown.example.com'].model)", False),
        (f"{OF}.?absent.orValue(true)", True),
        (f"{MEMORY} == quantity('40960Mi')", True),
        (f"{MEMORY}.compareTo(quantity('43G')) >= 0", False),
        (f"{OF}.driverVersion.isLessThan(semver('550.100.0'))", True),
    ],
)
def test_a_selector_judges_a_device(evaluate, expression, verdict):
    assert evaluate(expression) is verdict


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f"{OF}.absent == 1", "absent"),
        (f"{OF}.index", "neither true nor false"),
        (f"{MEMORY}.isLessThan(quantity('40GB'))", "expected a quantity"),
        (f"{OF}.index ==", "Syntax error"),
    ],
)
def test_a_failure_comes_as_words(evaluate, expression, words):
    assert words in evaluate(expression)
