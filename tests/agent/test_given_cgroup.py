import pytest

from muster.agent.hardware.cgroups import claim_subtree
from muster.errors import BadInput


@pytest.mark.parametrize("path", ["/no-such.slice", "system.slice", "/..", "/cgroup.procs"])
def test_a_path_that_names_no_cgroup_is_refused(path):
    with pytest.raises(BadInput, match="--cgroup: expected a cgroup that exists"):
        claim_subtree("node", path)
