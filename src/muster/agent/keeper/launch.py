"""What a keeper is asked to run, and the steps between its fork and that program."""

import ctypes
import fcntl
import os
import resource
import signal
import termios

from muster.processes import family, own
from muster.processes.programs import exec_as_a_shell_would, find_and_exit
from muster.steps import runner

# The system call's numbers, since the C library has no wrapper for it.
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261, "ppc64": 261}
_MPOL_BIND = 2
MOST_REQUEST_BYTES = 16_384  # A longer `Launch` goes to a new keeper, and not to a spare.
_SIDE_LOG_CAP_BYTES = 1024 * 1024


class Launch:
    """What a keeper is to run. It travels as its `vars`, between two ends of the same release."""

    def __init__(
        self,
        *,
        directory: str,
        argv: list[bytes],
        env: dict[bytes, bytes],
        workdir: bytes,
        volumes: list[bytes],
        cgroup_join_files: list[str],
        cgroup_kill_file: str | None,
        grace_s: float,
        time_limit_s: float | None,
        log_cap_bytes: int,
        open_files: tuple[int, int],
        cpu_ids: tuple[int, ...],
        numa_nodes: tuple[int, ...],
        lease: tuple[str, int, float, float] | None,
        identity: tuple[int, int, tuple[int, ...]] | None,
        helpers: tuple[bytes, ...],
        memory_stat_file: str | None = None,
        oom_score: int = 0,
        users_processes: int | None = None,
        free_disk_bytes: int = 0,
        umask: int | None = None,
        log_file: bytes | None = None,
        input: tuple[bool, float] | None = None,
        warning: tuple[int, float] | None = None,
        is_rehearsal: bool = False,
        runs_step: bool = False,
        has_secrets: bool = False,
    ) -> None:
        self.directory = directory
        self.argv = argv
        self.env = env
        self.workdir = workdir
        self.volumes = volumes
        self.cgroup_join_files = cgroup_join_files
        self.cgroup_kill_file = cgroup_kill_file
        self.grace_s = grace_s
        self.time_limit_s = time_limit_s
        self.log_cap_bytes = log_cap_bytes
        self.open_files = open_files
        self.cpu_ids = cpu_ids  # Each is empty where nothing is to be set.
        self.numa_nodes = numa_nodes
        self.lease = lease  # The arguments of `lease.Watch`.
        self.identity = identity  # User, group and groups, if not the keeper's own.
        self.helpers = helpers  # Names of processes that are to be killed, but not asked to stop.
        self.memory_stat_file = memory_stat_file
        self.oom_score = oom_score  # Its `oom_score_adj`.
        self.users_processes = users_processes  # The most that its user may have on this node.
        self.free_disk_bytes = free_disk_bytes  # With less than this, its log does not grow.
        self.umask = umask
        self.log_file = log_file
        self.input = input  # Whether it is a terminal, and how long a client may be away.
        self.warning = warning  # A signal, and how long before its time limit it gets that.
        self.is_rehearsal = is_rehearsal  # It takes each step but the `exec`, and exits with 0.
        self.runs_step = runs_step  # In place of `argv`, it becomes the runner of a job's step.
        self.has_secrets = has_secrets  # Or a token, in `env`.

    @property
    def may_share_keeper(self) -> bool:
        """Whether its keeper may have served other attempts before it, and serve more after.

        A step's runner and a log file's writer stay copies of the keeper, and run as the user. They
        must not have what another's attempt has left in freed memory, and secrets must not be left
        there.
        """
        return not (self.runs_step or self.log_file or self.has_secrets)

    def make_side_command(self, name: str) -> None:
        """Takes away what only the attempt's own command has, and moves to a directory below."""
        self.directory += f"/{name}"
        self.cgroup_kill_file = self.lease = self.memory_stat_file = self.time_limit_s = None
        self.log_file = self.input = self.warning = None
        self.log_cap_bytes = _SIDE_LOG_CAP_BYTES


def become_command(launch: Launch, stdio: list[int], errors: int) -> None:
    """Sets up this process and execs the command. On failure, writes `STEP ERRNO` to `errors`.

    `stdio` are its standard input, output and error. For no input, the first is 0.
    """
    step = "setup"
    try:
        os.setsid()
        for number, descriptor in enumerate(stdio):
            if descriptor:
                os.dup2(descriptor, number)
                if launch.identity:  # Or it could not open /dev/stdout.
                    os.fchown(number, launch.identity[0], -1)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        resource.setrlimit(resource.RLIMIT_NOFILE, launch.open_files)
        _set_limits(launch)
        step = "cgroup"
        for path in launch.cgroup_join_files:
            os.write(os.open(path, os.O_WRONLY), b"0")
        step = "pinning"
        if launch.cpu_ids:
            os.sched_setaffinity(0, launch.cpu_ids)
        if launch.numa_nodes:
            _bind_memory(launch.numa_nodes)
        step = "user"
        become_user(launch)
        if launch.lease:  # With its keeper gone, nothing else would end it.
            own.die_with_parent()
        step = "volume"
        for volume in launch.volumes:  # Its disk may have gone since its provider last looked.
            os.close(os.open(volume, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW))
        step = "workdir"
        os.chdir(launch.workdir)
        if launch.runs_step:
            _become_runner(launch.env)
        step = "exec"
        (find_and_exit if launch.is_rehearsal else exec_as_a_shell_would)(launch.argv, launch.env)
    except OSError as error:
        if step == "exec" and os.path.isfile(launch.argv[0]):  # Only its user may ask that.
            step = "exec_of_file"
        os.write(errors, f"{step} {error.errno}".encode())
    finally:
        os._exit(125)


def _become_runner(env: dict[bytes, bytes]) -> None:
    """There is no exec, since the job's user may have no right to run our Python.

    So this closes the keeper's descriptors, which also tells it that we have started.
    """
    own.set_name(family.STEP_RUNNER)
    signal.set_wakeup_fd(-1)
    signal.pthread_sigmask(signal.SIG_BLOCK, runner.FORWARDED)  # Until it has its own handlers.
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    runner.main(env)


def become_user(launch: Launch) -> None:
    if launch.umask is not None:
        os.umask(launch.umask)
    if launch.identity:
        user, group, groups = launch.identity
        os.setgroups(groups)
        os.setgid(group)
        os.setuid(user)


def _set_limits(launch: Launch) -> None:
    most, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    if launch.users_processes and not 0 <= most <= launch.users_processes:
        resource.setrlimit(resource.RLIMIT_NPROC, (launch.users_processes, hard))
    try:  # noqa: SIM105
        os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"%d" % launch.oom_score)
    except OSError:
        pass  # It is higher already, and only root may lower it.


def _bind_memory(numa_nodes: tuple[int, ...]) -> None:
    """Binds memory to these nodes. Failure, as in most containers, is ignored: the job runs."""
    if number := _SET_MEMPOLICY.get(os.uname().machine):
        mask = (ctypes.c_ulong * (max(numa_nodes) // 64 + 1))()
        for node in numa_nodes:
            mask[node // 64] |= 1 << node % 64
        bits = ctypes.c_ulong(64 * len(mask) + 1)  # The kernel reads one fewer than it is told.
        ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.c_long(_MPOL_BIND), mask, bits)
