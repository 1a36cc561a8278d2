"""A quick tour of whatever depends on how Python was built: processes, archives, TLS and SQLite.

CI also runs this file on conda-forge's oldest and newest Python, with little but Muster and pytest
installed, so it needs no other package or program.
"""

import ssl
from contextlib import closing
from http.client import HTTPSConnection

from tests.support.cluster import Cluster
from tests.support.everyday import Everyday


def test_the_first_command_starts_a_cluster_and_runs(fresh):
    assert fresh.muster("run", "--", "echo", "hello").stdout == "hello\n"


def test_everyday_work(cluster):
    Everyday(cluster).do_all()


def test_an_agent_a_client_and_another_program_speak_tls(fresh):
    """Muster uses plain HTTP only within one home, so a second home speaks TLS on loopback."""
    fresh.start_server()
    with closing(Cluster()) as other:
        joining = ["--join", fresh.address, "--token", fresh.token("node")]
        agent = fresh.start_agent("node", *joining, env={"MUSTER_HOME": str(other.home)})
        other.muster("login", fresh.address, stdin=fresh.token("admin").encode())
        Everyday(other).upload()
        agent.terminate()  # Before its home is removed.
        agent.wait()
    context = ssl.create_default_context(cafile=fresh.home / "server" / "ca.pem")
    with closing(HTTPSConnection(fresh.address, context=context)) as connection:
        connection.request("GET", "/v1/health")
        assert connection.getresponse().status == 200


def test_a_backup_is_restored_in_another_home(cluster, fresh):
    cluster.muster("run", "--name", "kept", "--", "true")
    fresh.muster("restore", "-", stdin=cluster.muster("backup", "-", text=False).stdout)
    fresh.start_server()
    assert fresh.json("ps", "--all", "kept") == cluster.json("ps", "--all", "kept")
