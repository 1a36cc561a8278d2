"""Records what an installation of Muster writes and answers, in a folder named for its version.

    python -m tests.compatibility.recording.record /path/to/venv/bin/muster

Run it once for each release, as root and with PostgreSQL installed, and commit the folder. It works
in namespaces of its own, with a made-up host name and boot id, so that nothing of the machine is
recorded and no process is left. Its daemons run as `nobody`.
"""

import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path

from tests.compatibility.recorded import FOLDER, Release, ask, metric_names
from tests.compatibility.recording.scenario import REPEATED_REQUEST, Scenario, stop
from tests.support.cluster import Cluster
from tests.support.needs import REPOSITORY
from tests.support.postgres import Postgres

WORK = Path("/tmp/muster-fixture")
# A recording is opened this long after it was made: every back-off has ended by then, so answers
# stand still, and the answer to a repeated request is still kept.
LATER_S = 120
LISTS = ["jobs --all", "ps", "ps --all", "nodes", "volumes", "operations", "events"]
LISTS += ["quota list", "token list", "usage", "usage --by job", "why no-room", "history alpha"]


def main(program):
    if os.getpid() != 1:
        namespaces = ["--uts", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *namespaces, *sys.orig_argv])
    socket.sethostname("fixture")
    version = subprocess.check_output([program, "--version"], text=True).split()[-1]
    (folder := FOLDER / version).mkdir(parents=True)
    _record_in_python(program, folder)
    answers = {}
    with Postgres() as postgres:
        for store in ("sqlite", "postgres"):
            scenario = _record_store(program, folder, store, postgres)
            at = time.time() + LATER_S
            for name in (store, "backup") if store == "sqlite" else (store,):
                with Release(folder).opened(name, at, postgres, program) as cluster:
                    answers[name] = {"time": at, "tokens": scenario.tokens}
                    answers[name] |= _record_answers(cluster, scenario)
            if store == "sqlite":
                answers["logs"] = scenario.logs
    _write_packed(folder / "answers.json.gz", json.dumps(answers, indent=1).encode())


def _record_in_python(program, folder):
    surface = "from tests.compatibility.surface import facts; print(*facts(), sep='\\n')"
    python, frames = Path(program).with_name("python"), "tests.compatibility.recording.frames"
    output_of = partial(subprocess.check_output, cwd=REPOSITORY)
    _write_packed(folder / "surface.txt.gz", output_of([python, "-c", surface]))
    (folder / "frames.jsonl").write_bytes(output_of([python, "-m", frames]))


def _record_store(program, folder, store, postgres):
    WORK.mkdir()
    try:
        (WORK / "boot_id").write_text("00000000-0000-4000-8000-000000000000\n")
        subprocess.check_call(["mount", "-B", WORK / "boot_id", "/proc/sys/kernel/random/boot_id"])
        cluster = Cluster(ordinary=True, work=WORK)
        cluster.command[-1], cluster.env["PATH"] = program, "/usr/bin:/bin"
        url = postgres.new_database() if store == "postgres" else None
        scenario = Scenario(cluster, *(["--store", url] if url else []))
        scenario.play()
        if url:
            stop(scenario.server)
            stop(scenario.alpha)
            _write_packed(folder / "postgres.sql.gz", _dump(postgres, url))
        else:
            scenario.logs = _logs(cluster)
            cluster.muster("backup", "backup.gz")
            shutil.copyfile(WORK / "backup.gz", folder / "backup.gz")
            scenario.end_two_tasks_unheard()
            _archive(folder / "agent.tar.gz", "home/agents/alpha", "disk-alpha")
        _archive(folder / f"{store}-home.tar.gz", "home/server", "home/token")
        return scenario
    finally:
        subprocess.check_call(["umount", "/proc/sys/kernel/random/boot_id"])
        shutil.rmtree(WORK)


def _logs(cluster):
    """Of each job on alpha that prints no more, by id: its stdout and its stderr."""
    names = ["done", "failed", "twice", "gang-done", "stopped", "uploaded", "everything", "web"]
    jobs = [one["id"] for one in cluster.json("jobs", "--all") if one["name"] in names]
    printed = {one: cluster.muster("logs", "--attempt", "1", one) for one in jobs}
    return {key: [one.stdout, one.stderr] for key, one in printed.items()}


def _dump(postgres, url):
    """Plain SQL, without the settings and psql commands that differ between versions."""
    flags = ["--no-owner", "--rows-per-insert=1000"]
    lines = subprocess.check_output([postgres.bin / "pg_dump", *flags, url]).splitlines()
    others = (b"--", b"\\", b"SET ", b"SELECT ")
    return b"".join(line + b"\n" for line in lines if line and not line.startswith(others))


def _record_answers(cluster, scenario):
    def get(path, user="admin"):
        return {"as": user, "method": "GET", "path": f"/v1/{path}"}

    questions = [get("whoami", user) for user in scenario.tokens]
    everyones = ["jobs?all=true", "instances", "attempts", "events", "queue"]
    questions += [get(path, user) for user in ("admin", "viewer") for path in everyones]
    questions += map(get, ["health", "overview", "operations/renewal", "jobs/deleted"])
    questions += [get("attempts?job=failed", "ann"), get("jobs/failed/logs", "bob")]
    for one in cluster.json("jobs", "--all"):
        questions.append(get(f"jobs/{one['id']}/why"))
        if one["kind"] == "service":
            questions.append(get(f"jobs/{one['name']}/endpoints"))
    questions += [get("jobs/rolled-back/why", "viewer"), get("jobs/updating/why", "viewer")]
    for one in cluster.json("nodes"):
        questions += [get(f"nodes/{one['name']}{end}") for end in ("", "/history", "/topology")]
    questions += [{"as": "admin", "words": words.split()} for words in LISTS]
    questions.append({"as": "bob"} | REPEATED_REQUEST)
    asked = [{"question": one, "answer": ask(cluster, scenario.tokens, one)} for one in questions]
    files = {user: list(jobs.values()) for user, jobs in scenario.files.items()}
    for user, jobs in files.items():
        applied = ask(
            cluster, scenario.tokens, {"as": user, "words": ["apply", "-"], "stdin": jobs}
        )
        assert {one["action"] for one in applied} == {"unchanged"}, applied
    return {"asked": asked, "files": files, "metrics": metric_names(cluster)}


def _archive(path, *names):
    def without_ballast(member):  # It is half a megabyte of noise, and is made again.
        return None if member.name.endswith("/ballast") else member

    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            archive.add(WORK / name, name, filter=without_ballast)


def _write_packed(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
