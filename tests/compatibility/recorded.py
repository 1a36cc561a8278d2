"""Opens what a release has recorded, and asks a server the questions that the release was asked."""

import gzip
import json
import os
import shutil
import tarfile
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tests.support.cluster import Cluster

FOLDER = Path(__file__).parent / "releases"
# Nodes that are not there must not become unreachable while a slow test looks at them.
SERVER_FLAGS = ("--listen", "127.0.0.1:0", "--unreachable-after", "1d")


class Release:
    def __init__(self, folder):
        self.folder = folder

    def __str__(self):
        return self.folder.name

    def text(self, name):
        data = (self.folder / name).read_bytes()
        return (gzip.decompress(data) if name.endswith(".gz") else data).decode()

    @cached_property
    def answers(self):
        """For `sqlite`, `postgres` and `backup`: the `time`, the `tokens`, and what was `asked`."""
        return json.loads(self.text("answers.json.gz"))

    def unpack(self, name, cluster):
        with tarfile.open(self.folder / name) as archive:
            archive.extraction_filter = getattr(tarfile, "fully_trusted_filter", None)
            archive.extractall(cluster.work)
        for path in cluster.work.rglob("*"):
            os.chown(path, cluster.work.stat().st_uid, -1)

    @contextmanager
    def opened(self, store, at, postgres=None, program=None):
        """A cluster whose server has started on the recorded store, with its clock set to `at`."""
        cluster, flags = Cluster(ordinary=True), list(SERVER_FLAGS)
        cluster.command[-1] = program or cluster.command[-1]
        cluster.env["PYTHONPATH"] = str(Path(__file__).with_name("clock"))
        cluster.env["MUSTER_TEST_CLOCK_SHIFT_S"] = str(at - time.time())
        try:
            self.unpack(f"{'sqlite' if store == 'backup' else store}-home.tar.gz", cluster)
            if store == "backup":  # Only the home's admin token is left.
                shutil.rmtree(cluster.home / "server")
                cluster.muster("restore", "-", stdin=(self.folder / "backup.gz").read_bytes())
            if store == "postgres":
                flags += ["--store", url := postgres.new_database()]
                postgres.execute(self.text("postgres.sql.gz"), url)
            cluster.start_server(*flags)
            yield cluster
        finally:
            if cluster.pid_of("server"):  # Or `close` would wait for jobs that have no node.
                cluster.kill("server")
            cluster.close()


def all_releases():
    return [Release(folder) for folder in sorted(FOLDER.iterdir())]


def ask(cluster, tokens, question):
    """Puts a question `as` someone: a command's `words` and `stdin`, or else a request."""
    question = dict(question)
    token = tokens[question.pop("as")]
    if "words" in question:
        stdin = json.dumps(question.get("stdin")).encode()
        return cluster.json(*question["words"], stdin=stdin, env={"MUSTER_TOKEN": token})
    status, body = cluster.api(**question, token=token)
    return {"status": status, "body": body}


def metric_names(cluster):
    lines = cluster.api("GET", "/metrics")[1].decode().splitlines()
    return sorted(line.removeprefix("# TYPE ") for line in lines if line.startswith("# TYPE "))


def rows_of(backup):
    """Each is a table, a key and a record."""
    return [json.loads(line) for line in gzip.decompress(backup).splitlines()[1:-1]]
