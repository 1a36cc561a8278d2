"""Runs a case against whatever provides the eight commands."""

import contextlib
import os
import pwd
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tests.slurm.casefile import Result
from tests.slurm.normaliser import Normaliser

COMMANDS = ("sbatch", "srun", "salloc", "squeue", "scancel", "sacct", "sinfo", "scontrol")
_HELPERS = Path(__file__).parent / "helpers.sh"
_PATIENCE_S = 60
_SLOW_PATIENCE_S = 300


def run_case(case, path_with_the_commands, env, user=None, become=()):
    """Runs `case` in an empty directory, on a cluster that is otherwise idle.

    The case inherits nothing: `env` holds what the commands need to find their cluster. Root may
    name another `user`, of at most eight characters, and the command with which to `become` them.
    """
    account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
    patience_s = _SLOW_PATIENCE_S if case.slow else _PATIENCE_S
    tag = "tag" + "".join(secrets.choice("abcdefghijklmnop") for _ in range(12))
    with tempfile.TemporaryDirectory(prefix="case-", ignore_cleanup_errors=True) as name:
        top = Path(name).resolve()
        top.chmod(0o755)
        work, home = top / "work", top / "home"
        for folder in (work, home):
            folder.mkdir()
            os.chown(folder, account.pw_uid, -1)
        environment = {
            "PATH": f"{_install_helpers(top)}:{path_with_the_commands}:/usr/bin:/bin",
            "HOME": str(home),
            "USER": account.pw_name,
            "LOGNAME": account.pw_name,
            "SHELL": "/bin/sh",
            "LC_ALL": "C",
            "TZ": "UTC",
            "TAG": tag,
            "PATIENCE_S": str(patience_s),
            **env,
        }
        options = {"cwd": work, "env": environment, "umask": 0o022}
        try:
            exit_code, stdout, stderr = _shell(become, case.script, 2 * patience_s, options)
            raw = Result(exit_code, stdout, stderr, _written(work))
        finally:
            failed, _, complaint = _shell(become, "cancel_leftovers", 2 * patience_s, options)
        if failed:
            raise RuntimeError(f"{case.id} left jobs behind: {complaint}")
    now = datetime.now(UTC).replace(tzinfo=None)
    return Normaliser(work, account.pw_name, tag, now).result(raw)


def _install_helpers(top):
    """Each function becomes a program, so that batch scripts and tasks can call it too."""
    library = Path(shutil.copyfile(_HELPERS, top / _HELPERS.name))
    library.chmod(0o644)
    folder = top / "bin"
    folder.mkdir()
    folder.chmod(0o755)
    for function in re.findall(r"^(\w+)\(\) ", library.read_text(), flags=re.M):
        (folder / function).write_text(f'#!/bin/sh\n. "{library}"\n{function} "$@"\n')
        (folder / function).chmod(0o755)
    return folder


def _shell(become, script, timeout_s, options):
    # Files and not pipes, which something left in the background would hold open.
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:
        process = subprocess.Popen(
            [*become, "/bin/sh", "-c", script, "case"],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            **options,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout_s)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return process.wait(), _decode(stdout.read()), _decode(stderr.read())


def _written(work):
    """Leaves out the case's own scripts, and hidden files, which are its markers and scratch."""
    return {
        str(path.relative_to(work)): _decode(path.read_bytes())
        for path in work.rglob("*")
        if path.is_file() and path.suffix != ".sh" and "/." not in f"/{path.relative_to(work)}"
    }


def _decode(data):
    return data.decode(errors="backslashreplace")
