"""Replaces what differs from run to run by placeholders that keep columns where they were."""

import re
from datetime import datetime, timedelta

from tests.slurm.casefile import Result

# Nothing tells job 2 from 2 CPUs, so a cluster under test must give ids of seven digits. They need
# not be consecutive. Zeros in front are the padding of a file pattern.
FIRST_JOB_ID = 1_000_001
_JOB_ID = re.compile(r"(?<!\d)(0*)([1-9]\d{6})(?!\d)")

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_DATE_LINE = re.compile(r"^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}$", re.M)
_UNDER_A_MINUTE = re.compile(r"(?<![\dT:-])00:00:\d\d(?![\d:])")
# Slurm says the first two only when it wins a race, and the third is of this one site.
_NOISE = re.compile(
    r"^(salloc: Job allocation \d+ has been revoked|srun: Force Terminated"
    r"|srun: cluster configuration lacks support for cpu binding).*\n",
    re.M,
)
_CONTROL = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_ME = "<me>"


class Normaliser:
    """Serves one result. Jobs are numbered in the order in which it first shows them."""

    def __init__(self, directory, user, tag, now):
        self._directory = str(directory)
        self._user = re.escape(user)
        self._tag = tag
        self._now = now
        self._jobs = {}

    def result(self, raw):
        stdout, stderr = self.text(raw.stdout), self.text(raw.stderr)
        files = sorted(raw.files.items(), key=lambda file: [self._known(part) for part in file])
        files = {self.text(name): self.text(content) for name, content in files}
        return Result(raw.exit_code, stdout, stderr, files)

    def text(self, text):
        text = text.replace(self._directory, "<DIR>").replace(self._tag, "<TAG>")
        text = _JOB_ID.sub(self._job, _NOISE.sub("", text))
        text = _STAMP.sub(self._stamp, text)
        text = _DATE_LINE.sub("Www Mmm DD hh:mm:ss YYYY", text)
        text = _UNDER_A_MINUTE.sub("00:00:ss", text)
        lines = [self._without_user(line) for line in _without_time_used(text.split("\n"))]
        return "\n".join(lines).translate(_CONTROL)

    def _known(self, text):
        """For an order of files that does not depend on the values of ids."""
        return _JOB_ID.sub(lambda found: self._jobs.get(found[2], "?"), text)

    def _job(self, found):
        return found[1] + self._jobs.setdefault(found[2], f"<JOB{len(self._jobs) + 1:02}>")

    def _stamp(self, found):
        """A date that is years away was written by the case, and is kept."""
        near = abs(datetime.fromisoformat(found[0]) - self._now) < timedelta(days=400)
        return "YYYY-MM-DDThh:mm:ss" if near else found[0]

    def _without_user(self, line):
        line = re.sub(r"\bGroupId=\S+", "GroupId=<group>(<gid>)", line)
        line = re.sub(rf"\b{self._user}\(\d+\)", f"{_ME}(<uid>)", line)
        if "  " in line:  # A table, in which cases align the user to the right.
            cell = rf" +{self._user}(?= |$)"
            line = re.sub(cell, lambda found: _ME.rjust(len(found[0])), line)
        return re.sub(rf"(?<![A-Za-z0-9]){self._user}(?![A-Za-z0-9])", _ME, line)


def _without_time_used(lines):
    """`0:15` is also an exit code, so it is a time only where it ends under the heading TIME."""
    end = None
    for line in lines:
        if heading := re.search(r" TIME(?= |$)", line):
            end = heading.end()
        elif end and re.search(r" 0:\d\d$", line[:end]) and len(line) >= end:
            yield f"{line[: end - 2]}ss{line[end:]}"
            continue
        else:
            end = None
        yield line
