import os
import tarfile

import pytest

from muster.model.hardware import id_ranges
from tests.support import needs
from tests.support.cluster import eventually


def test_a_job_gets_cores_and_memory_next_to_its_card_on_a_real_two_socket_machine(fresh):
    with tarfile.open(
        needs.shared("data/topologies/sysfs/32intel64-2p8co2t+8ve.tar.bz2")
    ) as archive:
        archive.extractall(fresh.work / "dump", [one for one in archive if one.isfile()])
    devices = fresh.work / "devices.yaml"
    devices.write_text("{model: MI250, count: 2, numa_node: 1, variable: ROCR_VISIBLE_DEVICES}")
    flags = ["--sysfs", *(fresh.work / "dump").iterdir(), "--devices", devices]
    assert "├─ GPU 0: MI250" in fresh.muster("topology", *flags).stdout
    fresh.start_server()
    fresh.start_agent("node", *flags)
    script = 'echo "$OMP_NUM_THREADS $ROCR_VISIBLE_DEVICES (${CUDA_VISIBLE_DEVICES-unset})"'
    asked = ["--name", "train", "--cores", "8", "--gpu", "1", "--memory", "32G"]
    assert fresh.muster("run", *asked, "sh", "-c", script).stdout == "16 0 (unset)\n"
    (one,) = fresh.json("ps", "train")
    assert (one["cpu_ids"], one["numa_nodes"]) == ([*range(8, 16), *range(24, 32)], [1])
    assert one["gpus"] == [{"index": 0, "uuid": "card-0", "fraction": 1}]
    refused = fresh.muster("run", "--cores", "9", "--numa", "single", "true", status=1)
    assert "enough in total, but not within one NUMA node" in refused.stderr


def test_granted_cores_are_taken_from_running_shares_kept_across_a_restart_and_given_back(
    anyones_cluster,
):
    cluster, everything = anyones_cluster, os.sched_getaffinity(0)
    if cluster.json("nodes")[0]["total"]["cores"] < 2:
        pytest.skip("needs two whole cores")
    cluster.detach("share", "(setsid sleep 600 & echo $! > child); exec sleep 600")
    sharers = [cluster.when("share", "running")[0]["pid"], int(cluster.lines_of("child")[0])]
    cluster.muster("run", "-d", "--name", "pinned", "--cores", "1", "sleep", "600")
    (pinned,) = cluster.when("pinned", "running")
    granted = set(pinned["cpu_ids"])
    for _ in ("before the restart", "after it"):
        assert os.sched_getaffinity(pinned["pid"]) == granted
        assert [os.sched_getaffinity(pid) for pid in sharers] == [everything - granted] * 2
        newcomer = cluster.muster(
            "run", "--cpu", "0.1", "grep", "Cpus_allowed_list", "/proc/self/status"
        )
        assert newcomer.stdout.split()[1] == id_ranges(everything - granted)
        cluster.kill("agent", "server")
        cluster.muster("up")
        assert cluster.instances("pinned") == [pinned]
    cluster.muster("stop", "pinned")
    eventually(lambda: [os.sched_getaffinity(pid) for pid in sharers] == [everything] * 2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--cpu", "1", "--cores", "1"], "--cores: give 'cpu' for a share or 'cores'"),
        (["--gpu", "1.5"], "--gpu: expected up to 64 whole GPUs, or a fraction of one"),
        (["--gpu", "1", "--gpu-model", ""], "--gpu-model: expected a model's name"),
        (["--gpu-model", "A100"], "--gpu-model: this needs 'gpu' too"),
    ],
)
def test_wrong_resources(fresh, flags, words):
    assert words in fresh.muster("run", *flags, "true", status=2).stderr
