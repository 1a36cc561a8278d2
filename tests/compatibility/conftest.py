import pytest

from tests.compatibility.recorded import all_releases


@pytest.fixture(scope="module", params=all_releases(), ids=str)
def release(request):
    """What one release has recorded."""
    return request.param
