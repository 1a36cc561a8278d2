import pytest

from tests.support.world import World


@pytest.fixture
def world():
    """One node, `a`, with 4 threads and 8 GiB."""
    world = World()
    world.add_node()
    return world
