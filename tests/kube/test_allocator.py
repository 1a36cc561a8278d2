import msgspec
import pytest

from muster.kube import objects
from muster.kube.claims.allocation import Unusable, wanted_by
from muster.kube.claims.allocator import Lack, allocate
from muster.kube.claims.slices import Slices
from muster.scheduler.table import NodeTable, NodeTraits

SAME_ROOT = [{"matchAttribute": "gpus/root"}]


def pool(roots, generation=1, slices=1, **more):
    """A slice with a device for each letter, which is its attribute `root`. A dash has none."""
    devices = [
        {"name": str(n), "attributes": {} if root == "-" else {"root": {"string": root}}} | more
        for n, root in enumerate(roots)
    ]
    about = {"name": "pool", "generation": generation, "resourceSliceCount": slices}
    return {"driver": "gpus", "pool": about, "nodeName": "a", "devices": devices}


def ask(count=1, root=None, **more):
    size = {"allocationMode": "All"} if count == "all" else {"count": count}
    if root:
        pytest.importorskip("cel_expr_python")
        more["selectors"] = [{"cel": {"expression": f"device.attributes['gpus'].root == '{root}'"}}]
    return {"deviceClassName": "gpu"} | size | more


def claim(*asks, constraints=()):
    """A list among the asks is a `firstAvailable`."""
    requests = [
        {"name": f"r{n}", "firstAvailable": [e | {"name": f"c{m}"} for m, e in enumerate(one)]}
        if isinstance(one, list)
        else {"name": f"r{n}", "exactly": one}
        for n, one in enumerate(asks)
    ]
    spec = {"devices": {"requests": requests, "constraints": constraints}}
    source = msgspec.convert({"metadata": {}, "spec": spec}, objects.ResourceClaim)
    return wanted_by(source, {"gpu": objects.DeviceClassSpec()})


def given(pools, *claims, taken=""):
    """The names of each claim's devices, run together, or else what the node lacks."""
    slices = Slices(NodeTable())
    for number, spec in enumerate(pools):
        source = msgspec.convert({"metadata": {}, "spec": spec}, objects.ResourceSlice)
        slices.set_slice(str(number), source)
    found = allocate(claims, slices.at(NodeTraits("a", {})), {("gpus", "pool", n) for n in taken})
    if isinstance(found, Lack):
        return found.words
    return ["".join(pick.device.id[2] for pick in picks) for picks in found.picks]


def test_claims_get_free_devices_and_never_the_same():
    assert given([pool("aaaa")], claim(ask(2)), claim(ask()), taken="1") == ["02", "3"]
    assert "at once" in given([pool("aa")], claim(ask(2)), claim(ask()))


def test_too_few_free_is_told_from_too_few_in_all():
    assert "too few devices free" in given([pool("aa")], claim(ask(2)), taken="0")
    assert "too few devices in all" in given([pool("aa")], claim(ask(3)))


def test_a_wide_request_leaves_a_narrow_one_its_only_device():
    assert given([pool("ab")], claim(ask(), ask(root="a"))) == ["10"]


def test_match_attribute_takes_the_smallest_group_that_is_enough():
    assert given([pool("aaabbc")], claim(ask(2), constraints=SAME_ROOT)) == ["34"]
    assert "at once" in given([pool("ab--")], claim(ask(), ask(), constraints=SAME_ROOT))


def test_a_constraint_binds_only_the_requests_that_it_names():
    only_first = [SAME_ROOT[0] | {"requests": ["r0"]}]
    assert given([pool("abb")], claim(ask(2), ask(), constraints=only_first)) == ["120"]


def test_first_available_falls_back_only_when_it_must():
    assert given([pool("aaa")], claim([ask(3), ask(1)])) == ["012"]
    assert given([pool("aaa")], claim([ask(3), ask(1)]), taken="0") == ["1"]
    assert given([pool("aaa")], claim([ask(3), ask(1)], ask(2))) == ["012"]


def test_all_needs_some_devices_all_of_them_free_and_a_whole_pool():
    assert given([pool("aba")], claim(ask("all", "a")), taken="1") == ["02"]
    assert "needs all of them" in given([pool("aba")], claim(ask("all")), taken="1")
    assert "no device of the class" in given([], claim(ask("all")))
    assert "not completely published" in given([pool("a", slices=2)], claim(ask("all")))


def test_a_count_uses_the_latest_generation_even_if_it_is_incomplete():
    pools = [pool("aaa"), pool("a", generation=2, slices=2)]
    assert given(pools, claim(ask())) == ["0"]
    assert "too few" in given(pools, claim(ask(2)))


def test_admin_access_has_devices_that_are_in_use():
    assert given([pool("a")], claim(ask(adminAccess=True)), taken="0") == ["0"]


def test_what_is_not_implemented_is_named():
    assert "consumesCounters" in given([pool("a", consumesCounters=[{}])], claim(ask()))
    with pytest.raises(Unusable, match="distinctAttribute"):
        claim(ask(), constraints=[{"distinctAttribute": "gpus/root"}])
