import os
import signal
import subprocess

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# A background job or `nohup` ignores these, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """Leaves out slow tests unless they are asked for. They are not skipped, which CI forbids."""
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(
            items=[one for one in items if one.get_closest_marker("slow")]
        )
        items[:] = [one for one in items if not one.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so a skip there is a test that silently stopped running."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="module")
def postgres():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture
def nvml(tmp_path):
    """Variables with which an agent finds three stand-in cards, and a file that breaks them."""
    from tests.support import needs

    source = needs.REPOSITORY / "tests" / "support" / "nvml_stand_in.c"
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(
        [needs.program("cc"), "-shared", "-fPIC", "-w", "-o", library, source], check=True
    )
    return {"LD_LIBRARY_PATH": str(tmp_path), "NVML_FAULTS": str(tmp_path / "faults")}
