import pytest
from structlog.testing import capture_logs

from muster.daemon.state_lock import claim_for_host
from muster.errors import MusterError


def test_state_on_a_network_file_system_is_warned_of_and_belongs_to_one_host(tmp_path):
    with capture_logs() as logs:
        claim_for_host(str(tmp_path), "nfs4", "first")
    assert "network file system" in logs[0]["event"]
    with pytest.raises(MusterError, match="belongs to the host first"):
        claim_for_host(str(tmp_path), "nfs4", "second")


def test_state_on_a_local_disk_follows_a_renamed_host(tmp_path):
    for host in ("first", "second"):
        claim_for_host(str(tmp_path), "ext4", host)
    assert (tmp_path / "host").read_text() == "second\n"
