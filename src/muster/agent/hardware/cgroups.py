"""One cgroup for each attempt, under `muster-<node id>` in the agent's cgroup or one it is given.

Where the v1 `cpu` or `memory` hierarchy is mounted it is used, since a controller that is bound to
v1 is absent from v2. Otherwise it is v2. Nothing here is needed to run or stop work.
"""

import contextlib
import os
import re
from collections.abc import Collection, Container, Iterable
from functools import partial
from pathlib import Path

from msgspec import Struct

from muster.agent.hardware import fence
from muster.daemon.mounts import mounts
from muster.errors import BadInput
from muster.model.hardware import id_ranges
from muster.model.node import CPU, MEMORY, Enforcement
from muster.model.wire.attempts import ID_PATTERN, Grant

_CONTROLLERS = ("cpu", "memory", "cpuset", "pids")
_LIMIT_NAMES = {"cpu": "CPU shares", "pids": "process limits", "memory": "memory limits"}
_SHARED_CPUSET = "shared"
_AGENT_LEAF = "agent"
_HOLDER_LEAF = "holder"
_DELEGATE = "start the agent with `systemd-run --scope -p Delegate=yes muster agent`"


class Roots(Struct, frozen=True, omit_defaults=True):
    """The agent's subtree in each hierarchy. Under v2 those that are set are one directory."""

    unified: str | None = None
    cpu: str | None = None
    memory: str | None = None
    cpuset: str | None = None
    cpuacct: str | None = None  # Under v1.
    pids: str | None = None
    devices: str | None = None  # Under v1, and only where cards are fenced.

    @property
    def directories(self) -> list[str]:
        paths = (
            self.unified,
            self.cpu,
            self.memory,
            self.cpuset,
            self.cpuacct,
            self.pids,
            self.devices,
        )
        return sorted({path for path in paths if path})


class Use(Struct, frozen=True):
    """What a cgroup has counted."""

    peak_bytes: int | None = None  # With the cache of files.
    oom_kills: int = 0
    reached_limit: bool = False  # Of its memory. If not, a kill was for the whole node's sake.
    process_limit_reached: int | None = None
    cpu_s: float | None = None


class Cgroup:
    def __init__(
        self, roots: Roots, attempt_id: str, grant: Grant, *, may_nest: bool = False
    ) -> None:
        """`may_nest` if it is to have cgroups below it, as a container does."""
        self.version = "v2" if roots.unified else "v1" if roots.directories else None
        self._may_nest = may_nest
        self._v2 = roots.unified is not None
        self._cpuset = roots.cpuset and f"{roots.cpuset}/{attempt_id}"
        own = roots.directories
        # Under v1 a new cpuset can rebuild the scheduling domains, so plain jobs share one.
        is_plain = not (grant.cpu_ids or grant.numa_nodes or may_nest)
        if is_plain and roots.cpuset not in (None, roots.unified, roots.cpu, roots.memory):
            self._cpuset = f"{roots.cpuset}/{_SHARED_CPUSET}"
            own = [root for root in own if root != roots.cpuset]
        self._directories = [f"{root}/{attempt_id}" for root in own]
        self._cpu = roots.cpu and f"{roots.cpu}/{attempt_id}"
        self._cpuacct = f"{roots.unified or roots.cpuacct or roots.cpu}/{attempt_id}"
        self._memory = roots.memory and f"{roots.memory}/{attempt_id}"
        self._pids = roots.pids and f"{roots.pids}/{attempt_id}"
        self._devices = roots.devices and f"{roots.devices}/{attempt_id}"
        self.memory_stat_file = self._memory and f"{self._memory}/memory.stat"
        # A thread that moves itself through `tasks` skips a system-wide lock of some milliseconds.
        join = "cgroup.procs" if self._v2 else "tasks"
        self.join_files = [
            f"{directory}/{join}" for directory in {*self._directories, self._cpuset} if directory
        ]

    def confine(self, cpu_ids: Iterable[int], numa_nodes: Iterable[int]) -> bool:
        """Limits the attempt to these CPUs and memory nodes. False if there is no cpuset."""
        if not self._cpuset:
            return False
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._cpuset)
        if self._may_nest and not self._v2:  # There a cpuset cannot lose what one below it has.
            cpu_ids, had = list(cpu_ids), _read(f"{self._cpuset}/cpuset.cpus")
            _write(f"{self._cpuset}/cpuset.cpus", ",".join([*had, id_ranges(cpu_ids)]))
            for below in Path(self._cpuset).glob("*/cpuset.cpus"):
                _write(str(below), id_ranges(cpu_ids))
        _write(f"{self._cpuset}/cpuset.cpus", id_ranges(cpu_ids))
        _write(f"{self._cpuset}/cpuset.mems", id_ranges(numa_nodes))
        return True

    @property
    def kill_file(self) -> str | None:
        """The file that kills all its processes at once. Only v2 has it, from Linux 5.14."""
        path = f"{self._directories[0]}/cgroup.kill" if self._v2 else ""
        return path if os.path.exists(path) else None

    def create(self, grant: Grant, most_processes: int) -> None:
        for directory in self._directories:
            os.mkdir(directory)
        if self._cpu and self._v2:
            _write(f"{self._cpu}/cpu.weight", min(max(grant.cpu_milli // 10, 1), 10_000))
        elif self._cpu:
            _write(f"{self._cpu}/cpu.shares", min(max(grant.cpu_milli * 1024 // 1000, 2), 262_144))
        if self._pids:
            _write(f"{self._pids}/pids.max", most_processes)
        if self._memory and grant.memory_bytes:
            limit = "memory.max" if self._v2 else "memory.limit_in_bytes"
            _write(f"{self._memory}/{limit}", grant.memory_bytes)
            # Swap would turn the limit into a slowdown. The file is absent where it is not counted.
            with contextlib.suppress(FileNotFoundError):
                if self._v2:
                    _write(f"{self._memory}/memory.swap.max", 0)
                else:
                    _write(f"{self._memory}/memory.memsw.limit_in_bytes", grant.memory_bytes)

    def deny(self, devices: Collection[fence.Device]) -> None:
        if self._devices:
            fence.deny_under_v1(self._devices, devices)
        elif devices:
            fence.deny_under_v2(self._directories[0], devices)

    def use(self) -> Use:
        was_refused = self._pids and _counts(f"{self._pids}/pids.events").get("max")
        limit = _read(f"{self._pids}/pids.max") if was_refused else []
        most_processes = int(limit[0]) if limit and limit[0].isdigit() else None
        if not self._memory:
            return Use(process_limit_reached=most_processes, cpu_s=self.cpu_used_s())
        peak = _read(f"{self._memory}/memory.{'peak' if self._v2 else 'max_usage_in_bytes'}")
        events = _counts(f"{self._memory}/memory.{'events' if self._v2 else 'oom_control'}")
        kills, reached_limit = events.get("oom_kill", 0), bool(events.get("oom"))
        if not self._v2 and (kills or self._may_nest):
            files = (f"{self._memory}/memory.{name}failcnt" for name in ("", "memsw."))
            reached_limit = any(int(count) for file in files for count in _read(file))
        return Use(
            int(peak[0]) if peak else None, kills, reached_limit, most_processes, self.cpu_used_s()
        )

    def cpu_used_s(self) -> float | None:
        if self._v2:
            words = _read(f"{self._cpuacct}/cpu.stat")
            return int(words[words.index("usage_usec") + 1]) / 1e6 if words else None
        words = _read(f"{self._cpuacct}/cpuacct.usage")
        return int(words[0]) / 1e9 if words else None

    def pids(self) -> set[int]:
        if self._pids and _read(f"{self._pids}/pids.current") == ["0"]:
            return set()  # One read for all the hierarchies.
        paths = self._directories
        if self._may_nest:
            paths = [path for top in paths for path, _, _ in os.walk(top)]
        return {int(pid) for path in paths for pid in _read(f"{path}/cgroup.procs")}

    def remove(self) -> None:
        for directory in self._directories:
            _remove_tree(directory)


def claim_subtree(
    node_id: str, given_path: str | None = None, *, fence_cards: bool = False
) -> tuple[Roots, Enforcement]:
    """Makes the agent's subtree in each hierarchy, and says what it can enforce.

    `given_path` names a cgroup to use instead of the agent's, as /proc/PID/cgroup would.
    """
    given = _given_directories(given_path) if given_path else {}
    own = _own_directories() | given
    name = f"muster-{node_id}"
    made: dict[str, str] = {}
    problem = "no cgroup file system is mounted"
    try:
        if "cpu" in own or "memory" in own:
            problem = "its v1 hierarchy is not mounted"
            for controller in filter(
                own.__contains__, (*_CONTROLLERS, "cpuacct", *["devices"] * fence_cards)
            ):
                (own[controller] / name).mkdir(exist_ok=True)
                if controller == "cpuset":  # It starts with no CPU and no memory to hand down.
                    for kind in ("cpus", "mems"):
                        ours = _read(f"{own[controller]}/cpuset.effective_{kind}")
                        _write(f"{own[controller] / name}/cpuset.{kind}", "".join(ours))
                made[controller] = str(own[controller] / name)
        elif "unified" in own:
            problem = _claim_unified(own["unified"], name, made, is_given="unified" in given)
    except OSError as error:
        problem = f"no right to make cgroups here ({error.strerror}); run the agent as root"
    missing = [limit for key, limit in _LIMIT_NAMES.items() if key not in made]
    lacking = " and ".join(filter(None, [", ".join(missing[:-1]), *missing[-1:]]))
    return Roots(**made), Enforcement(
        cgroups="v2" if "unified" in made else "v1" if made else "none",
        cpu="cpu" in made,
        memory="memory" in made,
        cores="cpuset" if "cpuset" in made else "affinity",
        message=f"{lacking} are not enforced: {problem}" if missing else "",
        gpus=fence_cards and ("devices" in made or ("unified" in made and fence.works_under_v2())),
    )


def populated(roots: Roots, known: Container[str]) -> set[str]:
    """The attempts, other than the known ones, whose cgroups have processes."""
    return {
        name
        for root in roots.directories
        for name in os.listdir(root)
        if name not in known and re.match(ID_PATTERN, name)
        if Cgroup(roots, name, Grant(0), may_nest=True).pids()
    }


def remove_unused(roots: Roots, attempt_ids: Collection[str]) -> None:
    """Removes the cgroups of other attempts. The kernel refuses any that still holds a process."""
    for root in roots.directories:
        with contextlib.suppress(OSError):
            for entry in os.scandir(root):
                if entry.is_dir() and entry.name not in attempt_ids:
                    _remove_tree(entry.path)


def release_subtree(roots: Roots, *, but: Roots | None = None) -> None:
    """Removes the subtree where it is empty, `but` for what it shares with these other roots."""
    for root in set(roots.directories).difference(but.directories if but else ()):
        for directory in (f"{root}/{_SHARED_CPUSET}", root):
            with contextlib.suppress(OSError):
                os.rmdir(directory)


def own_limits() -> dict[str, int]:
    """The tightest CPU quota and memory limit from this process's cgroup up."""
    limits: dict[str, int] = {}
    for own in _own_directories().values():
        for path in (own, *own.parents):
            quota = _read(f"{path}/cpu.max") or [
                word for name in ("quota", "period") for word in _read(f"{path}/cpu.cfs_{name}_us")
            ]
            size = _read(f"{path}/memory.max") or _read(f"{path}/memory.limit_in_bytes")
            found = {MEMORY: int(size[0])} if size and size[0].isdigit() else {}
            if quota and quota[0].isdigit():
                found[CPU] = 1000 * int(quota[0]) // int(quota[1])
            for resource, amount in found.items():
                limits[resource] = min(amount, limits.get(resource, amount))
    return limits


def process_limits(roots: Roots) -> dict[Path, int]:
    """The cgroups that limit the processes of the agent or of all its jobs, with their limits."""
    own = _own_directories()
    starts = map(Path, filter(None, [own.get("pids") or own.get("unified"), roots.pids]))
    found = {
        path: _read(f"{path}/pids.max") for start in starts for path in (start, *start.parents)
    }
    return {path: int(words[0]) for path, words in found.items() if words and words[0].isdigit()}


def _claim_unified(own: Path, name: str, made: dict[str, str], is_given: bool) -> str:
    """Makes the v2 subtree and notes it in `made`. Returns why a controller would be missing."""
    # Moving a process needs the right to write at the common ancestor.
    ancestor = os.path.commonpath([own, _own_directories().get("unified", own)])
    os.close(os.open(f"{ancestor}/cgroup.procs", os.O_WRONLY))
    root = own / name
    root.mkdir(exist_ok=True)
    made["unified"] = str(root)
    available = [name for name in _CONTROLLERS if name in _read(f"{own}/cgroup.controllers")]
    enable = " ".join(f"+{controller}" for controller in available)
    if available:
        # Only the real root, which has no type, may hold processes and hand controllers down.
        must_be_empty = (own / "cgroup.type").exists()
        if must_be_empty and is_given:
            _move_holders_down(own)
        elif must_be_empty:
            if _read(f"{own}/cgroup.procs") != [str(os.getpid())]:
                return f"the agent shares its cgroup with other programs; {_DELEGATE}"
            (root / _AGENT_LEAF).mkdir(exist_ok=True)
            _write(f"{root}/{_AGENT_LEAF}/cgroup.procs", 0)
        _write(f"{own}/cgroup.subtree_control", enable)
        _write(f"{root}/cgroup.subtree_control", enable)
        made.update(dict.fromkeys(available, str(root)))
    if is_given:
        return f"the controller is not delegated to {own}"
    return f"the controller is not delegated to the agent's cgroup; {_DELEGATE}"


def _move_holders_down(directory: Path) -> None:
    """Empties the cgroup into a leaf. systemd needs a process in a unit, and starts it on top."""
    for pid in _read(f"{directory}/cgroup.procs"):
        (directory / _HOLDER_LEAF).mkdir(exist_ok=True)
        with contextlib.suppress(ProcessLookupError):
            _write(f"{directory}/{_HOLDER_LEAF}/cgroup.procs", pid)


def _given_directories(path: str) -> dict[str, Path]:
    """Finds `path` in each hierarchy that has it. systemd makes nothing in the v1 `cpuset`."""
    given = {key: found for key, found in _own_directories(path).items() if found.is_dir()}
    if not given:
        raise BadInput(
            "--cgroup: expected a cgroup that exists, named as in /proc/PID/cgroup, such as "
            f"/muster.slice/muster-work.service, got {path!r}"
        )
    return given


def _own_directories(instead: str | None = None) -> dict[str, Path]:
    """This process's cgroup, or `instead`, by v1 controller, and as `unified` for v2."""
    table = mounts()
    own = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        path = instead or path
        for controller in controllers.split(","):
            for mount in table:
                if controller:
                    serves = mount.kind == "cgroup" and controller in mount.options
                else:
                    serves = mount.kind == "cgroup2"
                if serves and Path(path).is_relative_to(mount.subtree) and "/.." not in path:
                    inside = Path(path).relative_to(mount.subtree)
                    own[controller or "unified"] = mount.point / inside
    return own


def _remove_tree(directory: str) -> None:
    try:
        os.rmdir(directory)
    except FileNotFoundError:
        pass
    except OSError:
        for path, _, _ in os.walk(directory, topdown=False):  # The job made cgroups of its own.
            with contextlib.suppress(OSError):
                os.rmdir(path)


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _read(path: str) -> list[str]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return []
    try:
        return b"".join(iter(partial(os.read, descriptor, 8192), b"")).decode().split()
    finally:
        os.close(descriptor)


def _counts(path: str) -> dict[str, int]:
    words = _read(path)
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))
