import os
import subprocess

import pytest

from muster.agent.providers.disk import DiskProvider
from muster.agent.providers.supervisor import Fault
from muster.model.wire.providers import Acknowledge, Apply, Poll
from tests.support import needs


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "precious").touch()
    return tmp_path / "root"


def started(root):
    disk = DiskProvider(str(root), 100, str(root.parent))
    disk.start()
    return disk


def outcome(disk, verb, name="data", size=10):
    version, parameters = disk.handle(Poll(0)).version, {"name": name, "size_bytes": str(size)}
    (status,) = disk.handle(Apply(1, "op", f"{verb}_volume", version, parameters, {})).operations
    disk.handle(Acknowledge(2, "op"))
    return status.reason or status.state


@pytest.mark.parametrize("name", ["../outside/x", "..", ".muster", "/x", ""])
def test_no_name_leads_outside_the_root(root, name):
    disk = started(root)
    assert [outcome(disk, verb, name) for verb in ("create", "delete")] == ["bad_input"] * 2


def test_no_link_leads_outside_the_root(root):
    disk, outside = started(root), root.parent / "outside"
    (root / "planted").symlink_to(outside)
    assert [outcome(disk, verb, "planted") for verb in ("create", "delete")] == [
        "name_in_use",
        "finished",
    ]
    for name in ("holds", "swapped"):
        outcome(disk, "create", name)
    (root / "holds" / "link").symlink_to(outside)
    (root / "swapped").rmdir()
    (root / "swapped").symlink_to(outside)
    assert "no longer a directory" in disk.handle(Poll(0)).volumes[1].problem
    assert [outcome(disk, "delete", name) for name in ("holds", "swapped")] == ["finished"] * 2
    assert (os.listdir(outside), sorted(os.listdir(root))) == (["precious"], [".muster", "planted"])
    assert sorted(os.listdir(root / ".muster")) == ["ballast", "journal.json"]


def test_another_disk_in_the_same_place_is_not_taken_for_it(root):
    started(root)
    other = root.parent / "outside" / "root"
    other.mkdir()
    started(other)
    root.rename(root.parent / "gone")
    other.rename(root)
    with pytest.raises(Fault, match="is not the one that was there"):
        started(root)


def test_on_a_full_disk_a_volume_can_still_be_deleted_but_not_through_a_mount(root):
    needs.root("mount a small file system")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "small", root], check=True)
    try:
        disk = started(root)
        outcome(disk, "create")
        (root / "data" / "inner").mkdir()
        subprocess.run(
            ["mount", "--bind", root.parent / "outside", root / "data/inner"], check=True
        )
        assert outcome(disk, "delete") == "volume_in_use"
        subprocess.run(["umount", root / "data/inner"], check=True)
        with pytest.raises(OSError, match="No space"):
            (root / "data" / "filler").write_bytes(bytes(2**22))
        assert (outcome(disk, "delete"), outcome(disk, "create")) == ("finished", "finished")
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)
