"""Secrets reach their jobs, and nothing else."""

import base64
import gzip
import json
import os
import shutil
import signal
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from muster.agent.run.containers import _PODMAN_VARIABLES
from muster.agent.state import AgentState
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from tests.support.cluster import Cluster, eventually, until_file
from tests.support.people import IMAGE, Lab

BINARY = bytes(range(256))


def new_value():
    return f"hf_{os.urandom(12).hex()}"


def put(cluster, name, value, **options):
    data = value if isinstance(value, bytes) else f"{value}\n".encode()
    return cluster.muster("secret", "set", name, stdin=data, **options)


def sh(cluster, script, *flags, **options):
    return cluster.muster("run", "--cpu", "0.01", *flags, "--", "sh", "-c", script, **options)


def service(**keys):
    command = 'echo "$TOKEN" >> seen; exec sleep 600'
    job = {"name": "web", "kind": "service", "command": command, "count": 2}
    return job | {"resources": {"cpu": 0.01}, "secrets": {"TOKEN": "token"}} | keys


def files_with(value, directory):
    forms = [value.encode(), base64.b64encode(value.encode())[:32]]
    found = []
    for folder, _, names in os.walk(directory):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):  # Each health check makes files, and removes them.
                if path.is_file() and any(form in path.read_bytes() for form in forms):
                    found.append(path)
    return found


@pytest.mark.parametrize("saved", ["{}", "{}\n", "{} \r\n \n", "\ufeff{}\r\n"])
def test_a_variable_has_the_value_however_it_was_saved(cluster, saved):
    (cluster.work / "saved").write_bytes(saved.format(" a\n$b \u00e9").encode())
    cluster.muster("secret", "set", "hf-token", "--file", "saved")
    assert sh(cluster, 'printf %s "$HF_TOKEN"', "--secret", "hf-token").stdout == " a\n$b \u00e9"


def test_a_file_has_the_exact_bytes_and_goes_with_the_attempt(anyones_cluster):
    put(cluster := anyones_cluster, "key", BINARY)
    script = 'cat "$K"; stat -c "%a %n" "$K" >&2'
    done = sh(cluster, script, "--secret", "K=file:key", text=False)
    mode, path = done.stderr.decode().split()
    assert (done.stdout, mode, Path(path).parent.exists()) == (BINARY, "400", False)
    assert "as file:key" in sh(cluster, "true", "--secret", "key", status=1).stderr


def test_muster_keeps_and_says_no_value_and_a_restart_brings_the_new_one(fresh):
    fresh.start_server("--log-level", "debug")
    agent = fresh.start_agent("node", "--log-level", "debug")
    old, new = new_value(), new_value()
    put(fresh, "token", old)
    fresh.apply(service(health={"command": 'test -n "$TOKEN"', "interval": "100ms"}))
    fresh.muster("wait", "web")
    before = {one["attempt_id"] for one in fresh.instances("web")}
    put(fresh, "token", old)
    assert fresh.json("show", "web")["old_secrets"] == {}
    put(fresh, "token", new)
    assert fresh.json("show", "web")["old_secrets"] == {"token": [0, 1]}
    assert "token has changed since index 0, 1 started" in fresh.muster("show", "web").stdout
    agent.kill()
    agent.wait()
    fresh.start_agent("node")
    inside = ("exec", "web", "--index", 0, "--", "printenv", "TOKEN")
    assert fresh.muster(*inside).stdout == f"{old}\n"
    assert {one["attempt_id"] for one in fresh.instances("web")} == before

    fresh.muster("restart", "web")
    fresh.muster("wait", "web")
    assert fresh.lines_of("seen", 4) == [old, old, new, new]
    assert fresh.json("show", "web")["old_secrets"] == {}
    same = service(health={"command": 'test -n "$TOKEN"', "interval": "100ms"})
    assert "unchanged" in fresh.apply(same).stdout

    fresh.muster("backup", "backup.gz")
    (fresh.work / "backup").write_bytes(gzip.decompress((fresh.work / "backup.gz").read_bytes()))
    asked = (("show", "web"), ("events",), ("why", "web"), ("ps", "--all"), ("secret", "list"))
    said = [fresh.json(*words) for words in asked]
    said += [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
    for value in (old, new):
        assert value not in json.dumps(said)
        assert files_with(value, fresh.work) == [fresh.work / "seen"]
    assert (fresh.home / "secrets.key").read_text() not in (fresh.work / "backup").read_text()
    assert (fresh.home / "secrets.key").stat().st_mode & 0o777 == 0o600


def test_a_job_hands_none_of_its_secrets_on(cluster):
    put(cluster, "inner", value := new_value())
    cluster.muster("slurm", "install", cluster.work / "bin")
    script = """export COPY="Bearer $INNER" PLAIN=kept
        muster run -d --name child --export-all -- true
        bin/sbatch --parsable --hold --wrap true
        muster run -d --env INNER -- true"""
    flags = ("--secret", "inner", "--secret", "F=file:inner", "--credential")
    done = sh(cluster, script, *flags, status=2)
    assert "a secret, which no job inherits" in done.stderr
    for child in done.stdout.split():
        env = cluster.json("show", child)["spec"]["env"]
        assert (env["PLAIN"], env.keys() & {"INNER", "COPY", "F"}) == ("kept", set())
    assert files_with(value, cluster.home) == []


def test_a_secret_takes_the_place_of_an_exported_variable(cluster):
    put(cluster, "both", "stored")
    flags = ("--export-all", "--secret", "both")
    assert sh(cluster, "echo $BOTH", *flags, env={"BOTH": "typed"}).stdout == "stored\n"


def test_a_missing_secret_is_refused_and_one_in_use_stays(cluster):
    value = new_value()
    refused = cluster.apply(service(name="other", secrets=None), service(), status=1)
    assert "web needs the secret token" in refused.stderr
    assert "other" not in {job["name"] for job in cluster.json("jobs")}
    put(cluster, "token", value)
    cluster.apply(service(count=0))
    assert "web uses token" in cluster.muster("secret", "delete", "token", status=1).stderr
    assert "not UTF-8 text" in put(cluster, "token", BINARY, status=1).stderr
    cluster.muster("stop", "web")
    cluster.muster("secret", "delete", "token")
    assert "needs the secret" in cluster.muster("rerun", "web", status=1).stderr


def test_bad_input_changes_nothing_and_is_not_repeated(cluster):
    put(cluster, "kept", "first")
    assert "empty" in put(cluster, "kept", b"\n", status=2).stderr
    assert "at most 64 KiB" in put(cluster, "kept", b"x" * 2**20, status=2).stderr
    for words in (["kept", "hunter2"], ["kept=hunter2"]):
        said = cluster.muster("secret", "set", *words, stdin=b"x", status=2).stderr
        assert "hunter2" not in said
    assert sh(cluster, "echo $KEPT", "--secret", "kept").stdout == "first\n"


@pytest.mark.parametrize("variable", sorted({*_PODMAN_VARIABLES, "MUSTER_ATTEMPT_ID"}))
def test_a_variable_that_would_be_on_podmans_command_line_or_is_musters_is_refused(variable):
    with pytest.raises(BadValue, match="cannot hold a secret"):
        read_job({"name": "a", "command": "true", "secrets": {variable: "s"}})


def test_a_node_gets_only_the_secrets_of_what_it_is_starting(fresh):
    fresh.start_server()
    agents = [fresh.start_agent(name) for name in "ab"]
    put(fresh, "token", "value")
    for agent in agents:
        agent.send_signal(signal.SIGSTOP)
    try:
        fresh.detach("job", until_file("go"), "--secret", "token", "--nodes", "node=a")
        path = f"/v1/agent/secrets/{fresh.when('job', 'starting')[0]['attempt_id']}"
        own, other = (AgentState(fresh.home / "agents" / name).credential for name in "ab")
        assert [fresh.api("GET", path, token=t)[0] for t in (own, other)] == [200, 404]
    finally:
        for agent in agents:
            agent.send_signal(signal.SIGCONT)
    fresh.when("job", "running")
    assert fresh.api("GET", path, token=own)[0] == 404


def test_without_the_key_all_else_opens_and_jobs_wait_for_it(fresh):
    fresh.muster("up")
    put(fresh, "token", "value")
    fresh.muster("backup", "backup.gz")
    fresh.muster("down")
    with closing(Cluster()) as new:
        new.muster("restore", fresh.work / "backup.gz")
        new.start_server("--secrets-key", new.work / "key")
        new.start_agent("new")
        assert sh(new, "echo fine", "--nodes", "node=new").stdout == "fine\n"
        assert "jobs with secrets cannot start" in (new.work / "server.log").read_text()
        assert "the server lacks its key" in new.muster("secret", "list").stdout
        assert "An admin must put it there" in put(new, "second", "x", status=1).stderr
        new.detach("job", "echo $TOKEN", "--secret", "token", "--nodes", "node=new")
        eventually(lambda: "needs the key to the secrets" in new.instances("job")[0]["message"])
        shutil.copy(fresh.home / "secrets.key", new.work / "key")
        new.muster("wait", "job")
        assert new.muster("logs", "job").stdout == "value\n"

        (new.work / "key").write_text(os.urandom(32).hex())  # The first is lost for good.
        assert [one["readable"] for one in new.json("secret", "list")] == [False]
        put(new, "token", "again")
        assert (
            sh(new, "echo $TOKEN", "--secret", "token", "--nodes", "node=new").stdout == "again\n"
        )


def test_users_are_kept_apart_in_containers_too():
    with closing(Lab()) as lab:
        lab.import_image()
        lab.open()
        value = new_value()
        lab.by("ann", "secret", "set", "token", stdin=value.encode())
        flags = ("--cpu", "0.01", "--secret", "token", "--secret", "F=file:token")
        script = f"echo $TOKEN $(cat $F) $F >> seen; {until_file('go')}"
        for name, image in (("plain", ()), ("contained", ("--image", IMAGE))):
            lab.by("ann", "run", "-d", "--name", name, *flags, *image, "--", "sh", "-c", script)
        for variable, content, path in map(str.split, lab.lines_of("ann/seen", 2)):
            assert variable == content == value
            peek = f"cat {path} {Path(path).parent}/variables.json"
            said = lab.by("bob", "run", "--", "sh", "-c", peek, status=1).stderr
            assert said.count("Permission denied") == 2
        assert value not in str([p.info["cmdline"] for p in psutil.process_iter(["cmdline"])])
        assert (
            "which bob does not have" in lab.by("bob", "run", *flags, "--", "true", status=1).stderr
        )
        assert json.loads(lab.by("bob", "secret", "list", "-o", "json").stdout) == []
        for verb in ("set", "delete"):
            said = lab.by("bob", "secret", verb, "ann/token", stdin=b"x", status=1).stderr
            assert "only ann or an admin" in said
        assert (
            "secrets" in json.loads(lab.by("bob", "show", "plain", "-o", "json").stdout)["hidden"]
        )
        (lab.work / "ann" / "go").touch()
        lab.muster("wait", "plain", "contained")
        assert not list(Path(f"/proc/{lab.agent.pid}/root/run").glob("muster-secrets-*"))
        left = files_with(value, lab.work)  # podman's own database may keep a variable's bytes.
        assert [path.name for path in left if "libpod" not in path.parts] == ["seen"]
        lab.muster("secret", "delete", "ann/token")
