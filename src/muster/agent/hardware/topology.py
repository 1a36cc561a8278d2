"""Cores, caches and NUMA nodes from sysfs, within what this process may use.

The root is `/`, or a copy of another machine's `sys` and `proc`.
"""

import re
from pathlib import Path

from muster.errors import BadInput
from muster.model.hardware import NO_NUMA_NODE, Core, Hardware, NumaNode


def read_topology(root: Path) -> Hardware:
    system = sysfs_of(root) / "devices" / "system"
    online = _online_cpus(system / "cpu")
    allowed_cpus, allowed_nodes = _allowed(root)
    usable = online & allowed_cpus if allowed_cpus else online
    if not usable:
        raise BadInput(f"{root} shows no CPU; expected the directory that holds sys/devices/system")
    nodes, node_of = _numa_nodes(root, system / "node", online)
    cores: dict[frozenset[int], Core] = {}
    for cpu in sorted(usable):
        directory = system / "cpu" / f"cpu{cpu}"
        # Core ids repeat within a package on some machines, so a core is known by its threads.
        names = ("core_cpus_list", "thread_siblings_list", "core_cpus", "thread_siblings")
        siblings = frozenset(_cpu_set(directory / "topology", *names) & online | {cpu})
        if siblings not in cores:
            ours = tuple(sorted(siblings & usable))
            numa_node = node_of.get(cpu, NO_NUMA_NODE)
            cores[siblings] = Core(ours, numa_node, _l3_of(directory), siblings <= usable)
    ours_too = [node for node in nodes if not allowed_nodes or node.id in allowed_nodes]
    of_cards = _nodes_of_cards(root) - {node.id for node in nodes}
    online_too = [
        n for n in sorted(of_cards) if _memory_in(system / "node" / f"node{n}" / "meminfo")
    ]
    allowed_too = tuple(n for n in online_too if not allowed_nodes or n in allowed_nodes)
    return Hardware(tuple(ours_too or nodes), tuple(cores.values()), card_memory_nodes=allowed_too)


def sysfs_of(root: Path) -> Path:
    return root if (root / "devices" / "system").is_dir() else root / "sys"


def numa_node_of_device(root: Path, bus_id: str) -> int | None:
    """Looks up a card by NVML's bus id, whose PCI domain has eight digits to sysfs's four."""
    domain, _, rest = bus_id.lower().partition(":")
    text = _text(sysfs_of(root) / "bus/pci/devices" / f"{int(domain, 16):04x}:{rest}" / "numa_node")
    return int(text) if text.isdigit() else None


def _online_cpus(directory: Path) -> set[int]:
    listed = _ids(_text(directory / "online"))
    described = {
        number
        for number, path in _numbered(directory, "cpu").items()
        if (path / "topology").is_dir() and _text(path / "online") != "0"
    }
    return listed & described if listed and described else listed or described


def _numa_nodes(
    root: Path, directory: Path, cpus: set[int]
) -> tuple[list[NumaNode], dict[int, int]]:
    paths = _numbered(directory, "node")
    if not paths:
        return [NumaNode(0, _memory_in(root / "proc" / "meminfo"))], dict.fromkeys(cpus, 0)
    of_cards = _nodes_of_cards(root)
    memory: dict[int, int] = {}
    node_of: dict[int, int] = {}
    for number, path in paths.items():
        own = _cpu_set(path, "cpulist", "cpumap") & cpus
        if own or number not in of_cards:
            # Firmware that gives several nodes the same CPUs tells us nothing, so they are one.
            merged = min((node_of[cpu] for cpu in own if cpu in node_of), default=number)
            memory[merged] = memory.get(merged, 0) + _memory_in(path / "meminfo")
            node_of |= dict.fromkeys(own - node_of.keys(), merged)
    nodes = []
    for number, size in memory.items():
        row = list(map(int, _text(paths[number] / "distance").split()))  # By position, not by id.
        distances = zip(paths, row, strict=True) if len(row) == len(paths) else ()
        nodes.append(NumaNode(number, size, tuple(d for d in distances if d[0] not in of_cards)))
    return nodes, node_of


def _nodes_of_cards(root: Path) -> set[int]:
    statuses = "\n".join(map(_text, root.glob("proc/driver/nvidia/gpus/*/numa_status")))
    return set(map(int, re.findall(r"^Node:\s*([0-9]+)", statuses, re.MULTILINE)))


def _l3_of(cpu: Path) -> int:
    for cache in _numbered(cpu / "cache", "index").values():
        if _text(cache / "level") == "3":
            return min(_cpu_set(cache, "shared_cpu_list", "shared_cpu_map"), default=-1)
    return -1


def _allowed(root: Path) -> tuple[set[int], set[int]]:
    """The CPUs and memory nodes that this process may use. Empty where nothing limits them."""
    status = dict(
        re.findall(r"^(\w+)_allowed_list:\s*(\S+)", _text(root / "proc/self/status"), re.M)
    )
    if "Cpus" in status:
        return _ids(status["Cpus"]), _ids(status.get("Mems", ""))
    listed = re.findall(
        r"^[0-9]+:(?:[^:]*\bcpuset\b[^:]*|):(.*)", _text(root / "proc/self/cgroup"), re.M
    )
    own = _text(root / "proc/self/cpuset") or next(iter(listed), "")
    for line in _text(root / "proc/mounts").splitlines() if own else ():
        _, point, kind, *_ = [*line.split(), "", "", ""]
        directory = root / point.lstrip("/") / own.lstrip("/")
        is_cgroup = kind.startswith(("cgroup", "cpuset"))
        for form in ("cpuset.{}.effective", "cpuset.{}", "{}") if is_cgroup else ():
            if cpus := _ids(_text(directory / form.format("cpus"))):
                return cpus, _ids(_text(directory / form.format("mems")))
    return set(), set()


def _cpu_set(directory: Path, *names: str) -> set[int]:
    """Reads CPU ids from the first of these files that exists. Old kernels have only masks."""
    for name in names:
        if text := _text(directory / name):
            if name.endswith("list"):
                return _ids(text)
            mask = int(text.replace(",", ""), 16)
            return {bit for bit in range(mask.bit_length()) if mask >> bit & 1}
    return set()


def _ids(text: str) -> set[int]:
    spans = re.findall(r"([0-9]{1,6})(?:-([0-9]{1,6}))?", text)
    return {number for low, high in spans for number in range(int(low), int(high or low) + 1)}


def _memory_in(meminfo: Path) -> int:
    match = re.search(r"MemTotal:\s*([0-9]+) kB", _text(meminfo))
    return int(match[1]) * 1024 if match else 0


def _numbered(directory: Path, prefix: str) -> dict[int, Path]:
    suffixes = {path.name.removeprefix(prefix): path for path in directory.glob(f"{prefix}*")}
    return dict(
        sorted((int(suffix), path) for suffix, path in suffixes.items() if suffix.isdigit())
    )


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""
