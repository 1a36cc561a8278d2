"""Which files an upload leaves out. git says, and where it is not installed, `pathspec` does."""

import codecs
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from pathspec import GitIgnoreSpec

from muster.errors import BadInput

# A git hook that calls Muster has these set, for a repository that may not be the one to upload.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_OF_PATHSPECS = "_PATHSPECS"  # Variables that end so would change how git reads our paths.


class Rules(Protocol):
    def ignored(self, paths: list[Path]) -> set[Path]:
        """Those to leave out. It is asked of a directory before it is asked of what is in it."""


def rules_for(directory: Path, stack: ExitStack) -> Rules:
    """The rules of the repository that has `directory`, unless they leave out all of it."""
    upwards = (directory, *directory.parents)
    root = next((path for path in upwards if (path / ".git").exists()), directory)

    def of(top: Path) -> Rules:
        return _Git(top, stack) if shutil.which("git") else _IgnoreFiles(top)

    rules = of(root)
    return of(directory) if root != directory and rules.ignored([directory]) else rules


def check_encoding(ignore_file: Path) -> None:
    """Refuses a file in UTF-16, as PowerShell writes them. git would silently ignore nothing."""
    with open(ignore_file, "rb") as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise BadInput(f"{ignore_file}: it is not in UTF-8")


class _Git:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        self._root = root
        self._env = {
            key: value
            for key, value in os.environ.items()
            if key not in _NOT_INHERITED and not key.endswith(_OF_PATHSPECS)
        }
        self._env["GIT_CEILING_DIRECTORIES"] = str(root.parent)
        listed = self._call("ls-files", "-z", "--cached")
        if listed.returncode:
            # It is no repository, or another user's, whose settings git will not trust. An empty
            # one beside it still gives the ignore files git's own meaning.
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            self._call("init", "--quiet", "--bare", "--template=", empty)
            os.symlink(root / ".git" / "info", f"{empty}/info")
            self._env |= {"GIT_DIR": empty, "GIT_WORK_TREE": str(root)}
        self._tracked: set[bytes] = set()  # With the directories that lead to them.
        names = set(listed.stdout.split(b"\0")) - {b""}
        while names:
            self._tracked |= names
            names = set(map(os.path.dirname, names)) - {b""}

    def ignored(self, paths: list[Path]) -> set[Path]:
        names = {os.fsencode(path.relative_to(self._root)): path for path in paths}
        # With the index, git would search all of it for each name. "./" keeps ":" from being magic.
        asked = b"".join(b"./%b\0" % name for name in names.keys() - self._tracked)
        done = self._call("check-ignore", "-z", "--stdin", "--no-index", stdin=asked)
        if done.returncode > 1:
            cause = done.stderr.decode(errors="replace").strip()
            raise BadInput(f"git cannot say which files of {self._root} to upload: {cause}")
        return {names[name.removeprefix(b"./")] for name in done.stdout.split(b"\0") if name}

    def _call(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command, env = ["git", *arguments], self._env
        return subprocess.run(
            command, input=stdin, cwd=self._root, env=env, capture_output=True, check=False
        )


class _IgnoreFiles:
    """Reads the tree's own ignore files. It knows nothing of tracked files or of git's settings."""

    def __init__(self, root: Path) -> None:
        self._by_directory = {
            root: _rules_in(root, ".git/info/exclude") + _rules_in(root, ".gitignore")
        }

    def ignored(self, paths: list[Path]) -> set[Path]:
        return set(filter(self._is_ignored, paths))

    def _is_ignored(self, path: Path) -> bool:
        """The nearest ignore file that mentions the path decides."""
        slash = "/" * (path.is_dir() and not path.is_symlink())
        for base, spec in reversed(self._in_force(path.parent)):
            verdict = spec.check_file(path.relative_to(base).as_posix() + slash).include
            if verdict is not None:
                return verdict
        return False

    def _in_force(self, directory: Path) -> list[tuple[Path, GitIgnoreSpec]]:
        if directory not in self._by_directory:
            above = self._in_force(directory.parent)
            self._by_directory[directory] = above + _rules_in(directory, ".gitignore")
        return self._by_directory[directory]


def _rules_in(directory: Path, name: str) -> list[tuple[Path, GitIgnoreSpec]]:
    if not (file := directory / name).is_file():
        return []
    try:
        return [(directory, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig").splitlines()))]
    except ValueError as error:
        raise BadInput(
            f"{file}: {error}. With git installed, it would be read as git does."
        ) from None
