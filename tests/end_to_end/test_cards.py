"""GPUs: a stand-in for NVML under its real bindings, and stand-in device files."""

import json
import os
import stat
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cluster import eventually, until_file
from tests.support.people import Lab

CARDS = ["--", "printenv", "CUDA_VISIBLE_DEVICES"]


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


def befall(nvml, words):
    Path(nvml["NVML_FAULTS"]).write_text(words)


def node_of(cluster):
    return cluster.api("GET", "/v1/nodes")[1]["items"][0]


def start(cluster, env):
    cluster.start_server()
    cluster.start_agent("node", "--cpu", "8", env=env)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("xid 79", "XID error 79"),
        ("fabric", "Fabric Manager"),
        ("denied", "Insufficient Permissions"),
        ("xid 13", ""),
        ("name", ""),
    ],
)
def test_a_card_that_cannot_run_cuda_is_shown_with_its_fault(fresh, nvml, fault, words):
    befall(nvml, fault)
    first, *rest = [card["problem"] for card in cards(fresh, nvml)]
    assert (words in first, bool(first), rest) == (True, bool(words), ["", ""])


@pytest.mark.parametrize(
    ("fault", "env"), [("hidden", {}), ("lost", {"CUDA_VISIBLE_DEVICES": "GPU-5e,GPU-af"})]
)
def test_uuids_serve_when_a_card_that_is_not_ours_would_shift_the_numbers(fresh, nvml, fault, env):
    befall(nvml, fault)
    start(fresh, nvml | env)
    eventually(lambda: node_of(fresh)["total"]["gpu"] == 2)
    assert set(fresh.muster("run", "--gpu", "2", *CARDS).stdout.strip().split(",")) == {
        "GPU-5e",
        "GPU-af",
    }


@pytest.mark.parametrize(
    ("fault", "words"), [("hang", "does not answer"), ("crash", "has crashed")]
)
def test_a_driver_that_hangs_or_crashes_costs_only_the_cards(fresh, nvml, fault, words):
    befall(nvml, fault)
    start(fresh, nvml)
    fresh.muster("run", "true")
    eventually(lambda: words in " ".join(node_of(fresh)["problems"]))
    befall(nvml, "")
    eventually(lambda: node_of(fresh)["total"]["gpu"] == 3)


def test_a_job_that_crashes_of_a_faulty_card_resumes_and_the_card_is_free_to_be_reset(fresh, nvml):
    start(fresh, nvml)
    eventually(lambda: node_of(fresh)["total"]["gpu"] == 3)
    crash = f"test $MUSTER_ATTEMPT = 2 || {{ echo xid 48 > {nvml['NVML_FAULTS']}; exit 1; }}"
    done = fresh.muster(
        "run", "--gpu", "2", "--requeue", "sh", "-c", f"echo $CUDA_VISIBLE_DEVICES; {crash}"
    )
    assert done.stdout.split() == ["0,2", "GPU-5e,GPU-af"]
    fresh.detach("holder", "exec sleep 600", "--gpu", "1")
    eventually(lambda: Path(nvml["NVML_FAULTS"] + ".open").read_text() == "0")
    waiting = fresh.muster("run", "-d", "-o", "json", "--gpu", "3", "true")
    job = json.loads(waiting.stdout)
    assert (job["reason"], "out of use" in job["message"]) == ("no_room", True)


def test_a_strangers_card_is_avoided_and_the_stranger_is_named(fresh, nvml):
    befall(nvml, f"used {os.getpid()} 79 100")
    start(fresh, nvml)
    eventually(lambda: node_of(fresh)["total"]["gpu"] == 2)
    assert f"outside Muster, by process {os.getpid()} (" in fresh.muster("nodes").stdout
    assert fresh.muster("run", "--gpu", "2", *CARDS).stdout == "1,2\n"
    befall(nvml, "")
    fresh.muster("run", "--gpu", "3", "true")


def test_load_and_memory_are_measured_and_an_overrun_share_is_flagged(fresh, nvml):
    start(fresh, nvml | {"CUDA_VISIBLE_DEVICES": "0"})
    fresh.detach(
        "half", f"echo used $$ 60 80 > {nvml['NVML_FAULTS']}; {until_file('end')}", "--gpu", "0.5"
    )
    eventually(lambda: fresh.json("show", "half")["used"]["gpu_memory_bytes"] == 60 * 2**30)
    for listing in ("ps", "jobs"):
        assert (
            "takes 60Gi of its GPU's memory, and its share is 40Gi" in fresh.muster(listing).stdout
        )
    assert b"muster_gpus_busy 0.4" in fresh.api("GET", "/metrics")[1]
    (fresh.work / "end").touch()
    fresh.muster("wait", "half")
    used, (row,) = fresh.json("show", "half")["used"], fresh.json("usage")
    assert (0 < used["gpu_load"] <= 0.8, used["peak_gpu_memory_bytes"]) == (True, 60 * 2**30)
    assert row["used_gpu_hours"] == pytest.approx(row["gpu_hours"] * used["gpu_load"], abs=2e-6)


def test_under_a_root_agent_a_job_can_open_only_its_own_cards():
    """The stand-ins are devices that the kernel has anyway: zero, full and urandom."""
    with closing(Lab()) as lab:
        for number, minor in enumerate((5, 7, 9)):
            os.mknod(lab.work / f"card{number}", stat.S_IFCHR, os.makedev(1, minor))
            (lab.work / f"card{number}").chmod(0o666)
        devices = [{"model": f"M{n}", "device": f"{lab.work}/card{n}"} for n in range(3)]
        (lab.work / "devices").write_text(json.dumps(devices))
        lab.start_server()
        lab.tokens["ann"] = lab.token("user", "--user", "ann")
        lab.start_lab_agent(cards=lab.work / "devices")
        each = f"for n in 0 1 2; do true 2>/dev/null < {lab.work}/card$n && echo $n; done"
        script = 'echo "[${CUDA_VISIBLE_DEVICES-all}]"; export CUDA_VISIBLE_DEVICES=0,1,2'
        look = ("sh", "-c", f"{script}; {each} 2>&-; true")

        def opened(user, *flags):
            return lab.by(user, "run", *flags, *look, cwd="/").stdout.split()

        assert lab.json("nodes")[0]["enforcement"]["gpus"] is True
        assert (opened("ann", "--gpu", "1", "--gpu-model", "M2"), opened("ann")) == (
            ["[0]", "2"],
            ["[]"],
        )
        assert opened("root", "--see-all-gpus") == ["[all]", "0", "1", "2"]
        assert "only an admin" in lab.by("ann", "run", "--see-all-gpus", "true", status=1).stderr
        lab.by(
            "ann", "run", "-d", "--name", "held", "--gpu", "1", "--gpu-model", "M1", "sleep", "600"
        )
        lab.when("held", "running")
        lab.kill("agent")
        eventually(lambda: not lab.json("nodes")[0]["connected"])
        lab.start_lab_agent("--no-gpu-fence", cards=lab.work / "devices")
        assert lab.by("ann", "exec", "held", "--", *look).stdout.split() == ["[0]", "1"]
        assert opened("ann", "--gpu", "1", "--gpu-model", "M2") == ["[2]", "0", "1", "2"]
        assert "can open GPUs that are not its own" in lab.muster("nodes").stdout
