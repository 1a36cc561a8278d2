"""Real machines' sysfs, against hwloc's counts."""

import csv
import tarfile
from functools import cache

import pytest

from muster.agent.hardware.topology import numa_node_of_device, read_topology
from muster.agent.run.pinning import CpuPool
from muster.errors import BadInput
from muster.model.hardware import NO_NUMA_NODE
from muster.model.wire.attempts import Grant
from tests.support import needs


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    @cache
    def machine(name):
        directory = tmp_path_factory.mktemp("dump")
        with tarfile.open(needs.shared(f"data/topologies/sysfs/{name}.tar.bz2")) as archive:
            archive.extractall(directory, [member for member in archive if member.isfile()])
        (root,) = directory.iterdir()
        return read_topology(root)

    return machine


def test_every_dump_gives_hwloc_s_counts(machine):
    with needs.shared("data/topologies/expected_counts.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["format"] == "sysfs"]
    assert len(rows) == 14
    for row in rows:
        hardware = machine(row["name"])
        caches = {core.l3 for core in hardware.cores} - {-1}
        counts = [
            len(part) for part in (hardware.numa_nodes, hardware.cores, hardware.cpu_ids, caches)
        ]
        expected = [int(row[key]) for key in ("numa_nodes", "cores", "threads", "l3_caches")]
        if "cgroup2" in row["name"]:
            expected[3] = 2  # hwloc also counts the caches of four nodes whose CPUs are not ours.
        assert counts == expected, row["name"]


def test_distances_go_by_position_among_sparse_ids(machine):
    nodes = machine("48amd64-4pa2n6c-sparse").numa_nodes
    assert [node.id for node in nodes] == [0, 1, 2, 33, 34, 45, 72, 73]
    assert all(dict(node.distances)[node.id] == 10 for node in nodes)


def test_oddities(machine):
    assert sum(core.numa_node == NO_NUMA_NODE for core in machine("offline-cpu0-node0").cores) == 9
    assert machine("8em64t-2s2ca2c-buggynuma").numa_nodes[0].memory_bytes > 15 * 2**30
    assert [node.id for node in machine("nvidiagpunumanodes").numa_nodes] == [0, 8]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_no_numa_directory_is_one_node_and_a_core_that_is_partly_ours_is_not_whole(tmp_path):
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    write(tmp_path, {siblings.format(cpu): f"{cpu % 2},{cpu % 2 + 2}" for cpu in range(4)})
    write(
        tmp_path,
        {"proc/meminfo": "MemTotal: 1024 kB", "proc/self/status": "Cpus_allowed_list:\t1-3"},
    )
    hardware = read_topology(tmp_path)
    assert [(node.id, node.memory_bytes) for node in hardware.numa_nodes] == [(0, 2**20)]
    assert [(core.cpu_ids, core.whole) for core in hardware.cores] == [
        ((1, 3), True),
        ((2,), False),
    ]


def test_a_card_s_numa_node(tmp_path):
    devices = "sys/bus/pci/devices/0000:{}:00.0/numa_node"
    write(tmp_path, {devices.format("3b"): 1, devices.format("af"): -1})
    assert [numa_node_of_device(tmp_path, f"00000000:{bus}:00.0") for bus in ("3B", "AF")] == [
        1,
        None,
    ]


def test_a_root_that_is_no_sysfs_is_refused(tmp_path):
    with pytest.raises(BadInput, match="shows no CPU"):
        read_topology(tmp_path)


def test_a_jobs_cpuset_has_the_memory_nodes_of_the_cards(machine):
    pool = CpuPool(machine("nvidiagpunumanodes"), [])
    of_cards = (250, 251, 252, 253, 254, 255)
    assert pool.confinement(Grant(1000)).numa_nodes == (0, 8, *of_cards)
    assert pool.confinement(Grant(1000, numa_nodes=(8,))).numa_nodes == (8, *of_cards)
