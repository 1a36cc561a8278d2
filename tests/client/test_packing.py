"""What an upload holds, against what git itself would commit."""

import io
import os
import subprocess
import tarfile

import pytest

from muster.client.packing import pack
from muster.errors import BadInput
from tests.support import needs

FILES = ["a.py", "a.txt", ".env", ":colon", "sp ace/é.py", "build/out", "src/data/loader.py"]
FILES += ["data/keep.txt", "data/big.bin", "data/in/more.py", "src/deep/er/b.py", "src/c.log"]


@pytest.fixture
def tree(tmp_path, monkeypatch):
    needs.program("git")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    make(tmp_path, {"config/git/ignore": ".env\n"})
    return make(tmp_path / "tree", dict.fromkeys(FILES, ""))


def make(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    return top


def git(tree, *words):
    settings = [
        "-c",
        "user.name=A",
        "-c",
        "user.email=a@example.org",
        "-c",
        "protocol.allow=always",
    ]
    done = subprocess.run(["git", *settings, *words], cwd=tree, check=True, capture_output=True)
    return done.stdout.decode()


def packed(tree, kind=tarfile.TarInfo.isfile):
    with tarfile.open(fileobj=io.BytesIO(pack(tree, tree / "nothing")[0])) as tar:
        return {member.name for member in tar if kind(member)}


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize(
    "rules",
    [
        "*\n!*/\n!*.py\n",
        "data/**\n!data/keep.txt\n",
        "data/\n!data/keep.txt\n",
        "build\\\n*.log\n",
        "\ufeff*.txt\r\n/build\r\n",
        "/*\n!/src\nsrc/**/er\n",
        "[a-\n!\n:colon\n",
    ],
)
def test_it_holds_the_files_that_git_would_add(tree, rules, is_repository):
    make(tree, {".gitignore": rules})
    if is_repository:
        git(tree, "init")
    found = packed(tree)
    git(tree, "init")
    git(tree, "add", "--all")
    assert found == set(git(tree, "ls-files", "-z").split("\0")[:-1])
    assert ".env" not in found


def test_a_tracked_file_goes_though_a_rule_names_it_and_a_deleted_one_does_not(tree, monkeypatch):
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    git(tree, "init")
    git(tree, "add", "src", "a.py")
    make(tree, {".gitignore": "data/\n", "src/data/cache": ""})
    (tree / "a.py").unlink()
    assert {name for name in packed(tree) if "data" in name} == {"src/data/loader.py"}
    assert "a.py" not in packed(tree)
    assert packed(tree / "src") == {"data/loader.py", "deep/er/b.py", "c.log"}


def test_a_submodule_follows_its_own_rules(tree, tmp_path):
    library = make(tmp_path / "library", {"x.txt": "", "kept.o": "", ".gitignore": "*.o\n"})
    for words in (["init"], ["add", "--force", "."], ["commit", "-m", "first"]):
        git(library, *words)
    git(tree, "init")
    git(tree, "submodule", "add", library, "lib")
    make(tree, {".gitignore": "*.txt\n", "lib/new.py": "", "lib/built.o": ""})
    inside = {name.removeprefix("lib/") for name in packed(tree) if name.startswith("lib/")}
    assert inside == {".gitignore", "x.txt", "kept.o", "new.py"}


def test_a_directory_that_its_repository_ignores_is_sent_whole(tree):
    git(tree, "init")
    make(tree, {".gitignore": "data/\n*.bin\n"})
    assert packed(tree / "data") == {"keep.txt", "big.bin", "in/more.py"}


def test_directories_with_nothing_to_send_are_still_there_for_the_job(tree):
    git(tree, "init")
    make(tree, {".gitignore": "*.log\nbuild/\n", "logs/old.log": ""})
    (tree / "empty" / "too").mkdir(parents=True)
    directories = packed(tree, tarfile.TarInfo.isdir)
    assert ({"logs", "empty/too"} <= directories, "build" in directories) == (True, False)


def test_without_git_the_ignore_files_still_count(tree, monkeypatch):
    make(tree, {".gitignore": "data/\n*.py\n", "src/.gitignore": "!b.py\n"})
    with_git = packed(tree)
    monkeypatch.setenv("PATH", "")
    assert packed(tree) == with_git | {".env"}


def test_an_ignore_file_in_utf_16_is_refused(tree):
    (tree / ".gitignore").write_text("data/\n", "utf-16")
    with pytest.raises(BadInput, match="not in UTF-8"):
        packed(tree)


def test_a_tree_that_is_too_deep_is_refused_by_name(tree):
    path = str(tree / "tower")
    for _ in range(250):
        os.mkdir(path)
        path += "/d"
    with pytest.raises(BadInput, match="tower is over an upload's limit of 199 levels"):
        packed(tree)
