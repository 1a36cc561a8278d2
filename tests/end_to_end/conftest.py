from contextlib import closing

import pytest

from tests.support import needs
from tests.support.cluster import Cluster


@pytest.fixture
def fresh():
    """A home in which nothing has been started."""
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.muster("up")
        yield cluster


@pytest.fixture(scope="module", params=["root", "ordinary"])
def anyones_cluster(request):
    """With cgroups and without."""
    if request.param == "root":
        needs.root("make cgroups")
    with closing(Cluster(ordinary=request.param == "ordinary")) as cluster:
        cluster.muster("up")
        yield cluster
