import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from muster.model.hardware import id_ranges
from tests.support import needs
from tests.support.cluster import eventually

CARDS = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def nvml(tmp_path):
    source = Path(__file__).with_name("nvml_stand_in.c")
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(
        [needs.program("cc"), "-shared", "-fPIC", "-w", "-o", library, source], check=True
    )
    return {"LD_LIBRARY_PATH": str(tmp_path), "NVML_FAULTS": str(tmp_path / "faults")}


def cards(cluster, env):
    return json.loads(cluster.muster("topology", "-o", "json", env=env).stdout)["gpus"]


def test_cards_are_found_in_pci_order_with_their_links_and_faults(fresh, nvml):
    found = cards(fresh, nvml)
    assert [(one["uuid"], one["peers"]) for one in found] == [
        ("GPU-3b", [2]),
        ("GPU-5e", []),
        ("GPU-af", [0]),
    ]
    assert (found[0]["model"], found[0]["memory_bytes"]) == ("NVIDIA A100-SXM4-80GB", 80 * 2**30)
    Path(nvml["NVML_FAULTS"]).write_text("ecc")
    assert "not offered: uncorrected memory errors" in fresh.muster("topology", env=nvml).stdout


@pytest.mark.parametrize(
    ("listed", "indexes"), [("", []), ("2,0", [0, 2]), ("GPU-5", [1]), ("0,-1,1", [0])]
)
def test_only_the_visible_cards_are_offered(fresh, nvml, listed, indexes):
    assert [
        one["index"] for one in cards(fresh, nvml | {"CUDA_VISIBLE_DEVICES": listed})
    ] == indexes


def test_a_card_that_fails_leaves_the_total_and_nodes_says_why(fresh, nvml):
    fresh.start_server()
    fresh.start_agent(env=nvml)
    assert fresh.muster("run", "--gpu", "2", "--gpu-model", "A100", *CARDS).stdout == "0,2\n"
    Path(nvml["NVML_FAULTS"]).write_text("lost")
    eventually(lambda: fresh.api("GET", "/v1/nodes")[1]["items"][0]["total"]["gpu"] == 2)
    assert "GPU 0 is not offered: GPU is lost" in fresh.muster("nodes").stdout
    assert "gpu 3 -> 2" in fresh.muster("history", "node").stdout
    assert fresh.muster("run", "--gpu", "2", *CARDS).stdout == "GPU-5e,GPU-af\n"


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
    script = 'echo "$OMP_NUM_THREADS $ROCR_VISIBLE_DEVICES ($CUDA_VISIBLE_DEVICES)"'
    asked = ["--name", "train", "--cores", "8", "--gpu", "1", "--memory", "32G"]
    assert fresh.muster("run", *asked, "sh", "-c", script).stdout == "16 0 ()\n"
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
        (["--gpu", "1.5"], "--gpu: expected up to 64 whole cards, or a fraction of one"),
        (["--gpu", "1", "--gpu-model", ""], "--gpu-model: expected a model's name"),
        (["--gpu-model", "A100"], "--gpu-model: this needs 'gpu' too"),
    ],
)
def test_wrong_resources(fresh, flags, words):
    assert words in fresh.muster("run", *flags, "true", status=2).stderr
