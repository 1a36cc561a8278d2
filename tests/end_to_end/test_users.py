"""A root agent runs each job as its owner, who reaches nothing of anyone else's."""

import json
import os
from contextlib import closing

import pytest

from tests.support.cluster import eventually, is_alive
from tests.support.people import LAB, UIDS, Lab


@pytest.fixture(scope="module")
def lab():
    with closing(Lab()) as lab:
        lab.open()
        yield lab


def sh(lab, user, script, *flags, **options):
    return lab.by(user, "run", "--cpu", "0.01", *flags, "--", "sh", "-c", script, **options)


def test_a_job_has_its_owners_identity_groups_and_home(lab):
    said = sh(lab, "ann", "id -u; id -G; echo $USER $HOME > /dev/stdout; touch made").stdout
    assert said.splitlines() == ["61001", f"61001 {LAB}", f"ann {lab.work / 'ann'}"]
    assert (lab.work / "ann" / "made").stat().st_uid == UIDS["ann"]
    assert sh(lab, ".", "id -u").stdout == "0\n"


@pytest.mark.parametrize(("user", "words"), [("root", "only an admin's"), ("cy", "no account")])
def test_nobody_else_gets_root(lab, user, words):
    env = {"MUSTER_TOKEN": lab.token("user", "--user", user)}
    assert words in lab.muster("run", "--", "true", env=env, status=125).stderr


def test_no_path_link_or_signal_reaches_anothers_job_or_the_agent(lab):
    lab.by("ann", "volume", "create", "hers", "--size", "1M")
    flags = ("-d", "--name", "private", "--volume", "hers", "--env", "SECRET=s3")
    sh(lab, "ann", "echo s3; echo s3 > $VOLUME_HERS/f; echo >> ready; exec sleep 600", *flags)
    lab.lines_of("ann/ready")
    (hers,) = lab.when("private", "running")
    state = lab.home / "agents" / "node"
    logs = state / "attempts" / hers["job_id"] / hers["attempt_id"]
    paths = [
        state / "state.db",
        lab.home / "token",
        lab.home / "server" / "store.db",
        logs / "log.0",
    ]
    paths += [lab.home / "volumes" / "node" / "hers" / "f", f"/proc/{hers['pid']}/environ"]
    assert all(map(os.path.exists, paths))
    paths += ["/proc/$PPID/cwd/status", "/proc/$PPID/environ", f"/proc/{lab.agent.pid}/environ"]
    tries = [f"cat {path} >/dev/null && echo {path}" for path in paths]
    tries += [f"kill {pid} && echo {pid}" for pid in (hers["pid"], lab.agent.pid, "$PPID")]
    tries += [f"echo s > {logs}/control && echo control", "ls /proc/self/fd | wc -l"]
    assert sh(lab, "bob", "; ".join(tries)).stdout == "4\n"
    (lab.work / "bob" / "link").symlink_to(state)
    for workdir in (state, "link", lab.work / "ann"):
        assert "Permission denied" in sh(lab, "bob", "ls", "--workdir", workdir, status=125).stderr
    assert "belongs to ann" in sh(lab, "bob", "ls", "--volume", "hers", status=1).stderr
    for verb in ("stop", "logs", "delete"):
        assert "belongs to ann" in lab.by("bob", verb, "private", status=1).stderr
    assert is_alive(hers["pid"])


def test_a_health_check_runs_as_the_owner_too_after_the_agent_restarts(lab):
    health = {"command": "id -u >> checks", "interval": "50ms"}
    job = {"name": "web", "kind": "service", "command": "sleep 600", "health": health}
    lab.by("bob", "apply", "-", stdin=json.dumps(job).encode())
    lab.lines_of("bob/checks")
    lab.agent.kill()
    eventually(lambda: not lab.json("nodes")[0]["connected"])
    before = len(lab.lines_of("bob/checks"))
    lab.start_lab_agent()
    assert set(lab.lines_of("bob/checks", before + 3)) == {"61002"}
    lab.by("bob", "stop", "web")


def test_others_see_that_a_job_failed_and_not_what_it_printed(lab):
    sh(lab, "ann", "echo hunter2; exit 127", "--name", "leaky", status=127)
    for words in ("jobs", "ps leaky", "ps --all", "why leaky"):
        seen = {user: lab.by(user, *words.split(), "-o", "json").stdout for user in UIDS}
        assert ("hunter2" in seen["ann"], "hunter2" in seen["bob"]) == (True, False)
        assert "exited with code 127" in seen["bob"]


def test_an_upload_is_its_owners_and_clearing_it_follows_no_link(lab):
    (code := lab.work / "ann" / "code").mkdir()
    (code / "main").write_text("hello\n")
    (lab.work / "precious").mkdir()
    (lab.work / "precious" / "main").touch()
    (code / "way-out").symlink_to(lab.work / "precious")
    script = "cat main; stat -c '%u %a' .; mv ../work ../x || mkdir ../x || ln -s way-out kept"
    done = sh(lab, "ann", script, "--upload", cwd=code)
    assert done.stdout == "hello\n61001 700\n"
    assert [path.name for path in lab.scratch.glob("*/work/*")] == ["kept"]
    assert "the files that it wrote are in" in done.stderr
    assert (lab.work / "precious").stat().st_uid == 0
    assert (lab.work / "precious" / "main").exists()
