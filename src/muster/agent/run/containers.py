"""Runs an `image` through podman, as the job's own user, so that it can do no more than they can.

podman is the keeper's child, and the container shares the node's network and process ids. So ports,
output, signals and exit codes work as for any command, and it stays in the attempt's cgroup.
"""

import asyncio
import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable

from muster.agent.run.accounts import Account
from muster.errors import MusterError
from muster.model.hardware import CUDA_VARIABLE
from muster.model.states import Reason
from muster.model.wire.attempts import Order

HELPERS = (b"podman", b"conmon")  # They end when the container has.
_OLDEST_PODMAN = 4  # The first with the `passthrough` log driver.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "all_proxy")
_PULL_TIMEOUT_S = 1800.0
_COMMAND_TIMEOUT_S = 60.0
_FROM_THE_AGENT = ("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF")
# podman acts on these itself, so a job's values for them go only to the container.
_PODMAN_VARIABLES = {
    *("HOME", "PATH", "USER", "TMPDIR", "LD_PRELOAD", "LD_LIBRARY_PATH", *_FROM_THE_AGENT),
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "STORAGE_DRIVER", "STORAGE_OPTS"),
    *("CONTAINER_HOST", "CONTAINER_CONNECTION"),
}


def find_podman() -> str | None:
    return shutil.which("podman")


@functools.cache
def problem_with_podman() -> str:
    """Why the podman that is installed cannot be used, if it cannot."""
    if not (podman := find_podman()):
        return ""
    try:
        said = subprocess.run(
            [podman, "--version"], capture_output=True, timeout=10, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"podman does not run: {error}"
    found = re.search(rb"version (([0-9]+)[0-9.]*)", said)
    if found and int(found[2]) < _OLDEST_PODMAN:
        return f"containers need podman {_OLDEST_PODMAN} or later, and it has {found[1].decode()}"
    return ""


class Container:
    def __init__(self, order: Order, account: Account | None, default_env: dict[str, str]) -> None:
        """`default_env` is what a job of that account gets by default."""
        self._order, self._account = order, account
        self._name = f"muster-{order.attempt_id}"
        self._uid = account.uid if account else os.geteuid()
        self._podman = [find_podman() or "podman", "--cgroup-manager=cgroupfs"]
        self._env = default_env | {k: os.environ[k] for k in _FROM_THE_AGENT if k in os.environ}

    async def pull(self, node: str) -> None:
        """Gets the image if need be. This also starts, outside any job, podman's pause process."""
        image = str(self._order.image)
        if self._account:
            _make_runtime_directory(self._account)
        proxies = {k: v for k, v in os.environ.items() if k.lower() in _PROXY_VARIABLES}
        if (await self._call(_COMMAND_TIMEOUT_S, "image", "exists", image))[0] != 0:
            code, error = await self._call(_PULL_TIMEOUT_S, "pull", "--quiet", image, **proxies)
            if code != 0:
                message = f"podman on {node} cannot get its image: {error}"
                raise MusterError(Reason.BAD_IMAGE, message)

    async def remove(self) -> None:
        """Removes the container, which stays in podman's list if its helpers were killed."""
        with contextlib.suppress(OSError):
            await self._call(_COMMAND_TIMEOUT_S, "rm", "--force", "--ignore", self._name)

    def run_command(
        self,
        argv: list[str],
        env: dict[str, str],
        workdir: str | None,
        shared: Iterable[str],
        cgroup: str | None,
    ) -> tuple[list[str], dict[str, str]]:
        """The argv and environment that start it. `cgroup` is "v1", "v2" or None."""
        cards = self._order.grant.gpus
        vendor = "nvidia.com" if env.get(CUDA_VARIABLE) else "amd.com"
        if cards:  # Inside, its own are the only ones.
            variable = CUDA_VARIABLE if env.get(CUDA_VARIABLE) else "ROCR_VISIBLE_DEVICES"
            env = env | {variable: ",".join(map(str, range(len(cards))))}
        flags = ["--rm", f"--name={self._name}", "--pull=never"]
        flags += ["--entrypoint=", "--sig-proxy=false"]
        flags += ["--network=host", "--pid=host", "--uts=host"]
        input = self._order.input
        # podman refuses to pass a terminal through.
        flags += (
            ["--tty", "--log-driver=none"] if input and input.tty else ["--log-driver=passthrough"]
        )
        flags += ["--interactive", "--detach-keys="] if input else []
        flags += [f"--umask={self._order.umask:04o}"] if self._order.umask is not None else []
        flags += ["--security-opt=label=disable", "--no-healthcheck", *self._cgroup_flags(cgroup)]
        flags += [
            f"--device={vendor}/gpu={c.uuid if c.uuid.startswith('GPU-') else c.index}"
            for c in cards
        ]
        if self._order.see_all_gpus and os.path.exists("/dev/nvidiactl"):
            flags.append("--device=nvidia.com/gpu=all")
        if self._uid != 0:  # Only crun heeds it.
            flags.append("--group-add=keep-groups")
        if workdir and workdir != "/":
            flags += [f"--workdir={workdir}", _mount(workdir)]
        flags += map(_mount, {"/dev/shm", *shared} - {workdir or ""})
        # A command line is for all to see, so values go through podman's environment.
        passed = {name: value for name, value in env.items() if name not in _PODMAN_VARIABLES}
        flags += [
            f"--env={name}" if name in passed else f"--env={name}={env[name]}" for name in env
        ]
        return [*self._podman, "run", *flags, str(self._order.image), *argv], passed | self._env

    def exec_command(
        self, argv: Iterable[str], *, stdin: bool, term: str | None
    ) -> tuple[list[str], dict[str, str]]:
        flags = ["--interactive", "--detach-keys="] if stdin or term else []
        flags += ["--tty", f"--env=TERM={term}"] if term else []
        return [*self._podman, "exec", *flags, self._name, *argv], self._env

    def _cgroup_flags(self, cgroup: str | None) -> list[str]:
        """Keeps the container in the attempt's cgroup, which a podman with rights would leave."""
        unlimited = ["--pids-limit=-1"] if self._uid == 0 else []
        if cgroup == "v2" and self._uid == os.geteuid():
            return ["--cgroups=split", *unlimited]
        if self._uid == 0:
            return ["--cgroups=no-conmon", "--cgroup-parent=.", *unlimited]
        return ["--cgroups=no-conmon"]

    async def _call(self, timeout_s: float, *arguments: str, **env: str) -> tuple[int, str]:
        """Runs podman as the job's user. Returns its status and its last line of errors."""
        account = self._account
        # Not a pipe: the pause process, which keeps the user's namespace, would hold that for good.
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [*self._podman, *arguments],
                env=self._env | env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
                user=account and account.uid,
                group=account and account.gid,
                extra_groups=account and account.groups,
            )
            try:
                async with asyncio.timeout(timeout_s):
                    while process.poll() is None:
                        await asyncio.sleep(0.01)
            except TimeoutError:
                return 1, f"it took over {timeout_s:.0f}s"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    await asyncio.to_thread(process.wait)
            errors.seek(max(errors.seek(0, os.SEEK_END) - 2000, 0))
            tail = errors.read().decode(errors="replace")
        return process.returncode, tail.strip().rpartition("\n")[2]


def _make_runtime_directory(account: Account) -> None:
    """podman remembers this place from its first use, and logind removes it at the last logout."""
    with contextlib.suppress(FileExistsError):
        os.makedirs("/run/user", 0o755, exist_ok=True)
        os.mkdir(path := f"/run/user/{account.uid}", 0o700)
        os.chown(path, account.uid, account.gid)
    with contextlib.suppress(OSError):
        os.chmod("/run/user", 0o755)  # If we made it, our umask has had its say.


def _mount(path: str) -> str:
    """The flag that binds `path` at the same place inside. podman reads it as CSV."""
    quoted = path.replace('"', '""')
    return f'--mount=type=bind,"src={quoted}","dst={quoted}"'
