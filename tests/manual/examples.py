"""Runs the examples of one page of the manual, and compares what they print with what it shows.

    python -m tests.manual.examples PAGE    # Prints what the commands really print.

CONTRIBUTING.md says how an example is written.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.cluster import NOBODY, PATIENCE_S, Cluster
from tests.support.needs import REPOSITORY

_PARTS = re.compile(
    r"^<!-- as: (?P<user>\w+) -->|^<!-- setup\n(?P<setup>.*?)^-->"
    r"|^```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.DOTALL | re.MULTILINE,
)
_FILE_NAME = re.compile(r"\A(?:#!.*\n)?# (\w[\w/-]*\.\w+)\n")
_VARIES = re.compile(
    r"\d{4}-\d\d-\d\d[\d:.+TZ-]*|\b[0-9a-f]{12,}\b|muster_[\w.-]+"  # A date; an id or a token.
    r"|\b\d[\d.,:]*(?: ?(?:[KMGT]i?B?|B|bytes|ms|[smhd](?:\d+[smh])*)\b|%)"  # With a unit.
    r"|\b\d+[.,:][\d.,:]*\d|\b\d{4,}"  # A fraction, a time of day or an address; a pid or a port.
)
_END = "end-of-example-command"


@dataclass
class Command:
    text: str
    user: str
    shown: list[str] = field(default_factory=list)
    is_hidden: bool = False
    printed: str = ""
    status: int | None = None  # None if it never ended.


def commands_in(page):
    """The page's `console` commands in order, with hidden ones for its set-up and its files."""
    commands, user = [], "admin" if page.parent.name == "cluster" else "ann"
    for part in _PARTS.finditer(page.read_text()):
        user = part["user"] or user
        if part["setup"]:
            commands.append(Command(f"(set -e\n{part['setup']})", user, is_hidden=True))
        elif part["language"] == "console":
            commands += _session(part["text"].splitlines(), user)
        elif name := _FILE_NAME.match(part["text"] or ""):
            write = f"install -D /dev/stdin {name[1]} <<'{_END}'\n{part['text']}{_END}"
            commands.append(Command(write, user, is_hidden=True))
    return commands if any(not one.is_hidden for one in commands) else []


def _session(lines, user):
    commands = []
    for line in lines:
        if line.startswith("$ "):
            commands.append(Command(line[2:], user))
        elif commands[-1].text.endswith("\\"):
            commands[-1].text += f"\n{line}"
        else:
            commands[-1].shown.append(line)
    return commands


def run(commands):
    """Types the commands into one shell on a fresh lab, and notes what came of each."""
    with closing(Cluster(ordinary=True)) as lab:
        users = _start_lab(lab, {one.user for one in commands})
        home = lab.work / "project"
        shutil.copytree(REPOSITORY / "examples", home / "examples")
        if os.geteuid() == 0:
            os.chown(home, NOBODY, NOBODY)
        script, user = "", None
        for one in commands:
            script += "" if one.user == user else users[user := one.user]
            script += f"{one.text}\nstatus=$?; printf '\\n{_END} %s\\n' $status; (exit $status)\n"
        transcript = _type(lab, script, home)
        if "laptop" in users:
            lab.muster("down", env={"MUSTER_HOME": str(lab.work / "laptop")}, status=None)
    transcript = transcript.replace(str(home), "/home/ann/project")
    transcript = transcript.replace(str(lab.work), "/srv/muster")
    pieces = iter(re.split(rf"\n{_END} (\d+)\n", transcript))
    for one in commands:
        one.printed, status = next(pieces, ""), next(pieces, None)
        one.status = status and int(status)


def _start_lab(lab, users):
    """Returns, for each user, the line of shell that becomes them."""
    become = {}
    if "laptop" in users:
        own_home = lab.work / "laptop"
        become["laptop"] = f"unset MUSTER_ADDRESS MUSTER_TOKEN; export MUSTER_HOME={own_home}\n"
    if users := users - {"laptop"}:
        lab.start_server()
        cards = [{"model": "A100", "count": 4, "memory": "80Gi"}]
        (lab.work / "cards.json").write_text(json.dumps(cards))
        (lab.work / "scratch").mkdir()
        (lab.work / "scratch").chmod(0o1777)
        flags = ("--cpu", "16", "--memory", "64Gi", "--scratch", lab.work / "scratch")
        lab.start_agent("cpu-1", *flags, "--label", "rack=b")
        for name in ("gpu-1", "gpu-2"):
            lab.start_agent(name, *flags, "--label", "rack=a", "--devices", "cards.json")
    for user in users:
        token = lab.token("admin" if user == "admin" else "user", "--user", user)
        become[user] = f"export MUSTER_HOME={lab.home} MUSTER_TOKEN={token}\n"
    return become


def _type(lab, script, directory):
    (lab.work / "script").write_text(script)
    with (lab.work / "transcript").open("w+") as transcript:
        shell = subprocess.Popen(
            [*lab.command[:-1], "bash", lab.work / "script"],
            cwd=directory,
            env=lab.env | {"TZ": "UTC", "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=transcript,
            stderr=transcript,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            shell.wait(2.5 * PATIENCE_S)
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # What the page left in the background.
        shell.wait()
        transcript.seek(0)
        return transcript.read()


def faults_in(commands):
    """How the commands, which have been run, differ from the page."""
    faults = []
    for one, following in zip(commands, [*commands[1:], None], strict=True):
        is_refusal = any(line.startswith("muster: ") for line in one.shown)
        may_fail = is_refusal or (following and following.text == "echo $?")
        if one.status is None:
            return [*faults, f"$ {one.text}\nnever ended, and printed:\n{one.printed}"]
        if one.status and not may_fail:
            faults.append(f"$ {one.text}\nexited with {one.status}, and printed:\n{one.printed}")
        elif missing := [line for line in one.shown if not is_printed(line, one.printed)]:
            faults.append(f"$ {one.text}\ndid not print {missing}, but:\n{one.printed}")
    return faults


def is_printed(shown, printed):
    """Whether some printed line is the one shown, but for spacing, `...` and values that vary."""
    pattern = ".*".join(re.escape(_steady(part)) for part in shown.split("..."))
    return not pattern or any(re.fullmatch(pattern, _steady(line)) for line in printed.splitlines())


def _steady(line):
    return " ".join(_VARIES.sub("#", line).split())


if __name__ == "__main__":
    run(typed := commands_in(Path(sys.argv[1]).resolve()))
    print(*(f"$ {one.text}\n{one.printed}" for one in typed if not one.is_hidden), sep="")
    sys.exit("\n".join(f"FAULT: {fault}" for fault in faults_in(typed)) or None)
