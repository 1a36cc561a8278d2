"""A job's own token."""

from contextlib import closing

import pytest

from tests.support.cluster import Cluster, eventually, until_file


@pytest.fixture
def fresh():
    """Of an ordinary user, since only an admin's token may start a job as root."""
    with closing(Cluster(ordinary=True)) as cluster:
        yield cluster


def test_a_job_acts_for_its_owner_with_no_login_until_it_ends(fresh):
    fresh.muster("up")
    script = f"""
        export MUSTER_HOME=$PWD/nobody
        echo $MUSTER_TOKEN > token
        {until_file("restarted")}
        muster run --export-all --name child -- sh -c 'echo "[$MUSTER_TOKEN]"' > child
        muster token list 2> refused
        {until_file("end")}
    """
    fresh.detach("parent", script, "--credential")
    (token,) = fresh.lines_of("token")
    address = fresh.address
    fresh.kill("server")
    fresh.start_server("--listen", address)
    (fresh.work / "restarted").touch()
    assert fresh.lines_of("child") == ["[]"]
    assert "yours has the role user" in fresh.lines_of("refused")[0]
    parent, child = (fresh.json("show", name) for name in ("parent", "child"))
    assert child["owner"] == parent["owner"]
    assert token not in str(parent) + fresh.muster("token", "list").stdout

    assert fresh.api("GET", "/v1/jobs", token=token)[0] == 200
    (fresh.work / "end").touch()
    eventually(lambda: fresh.api("GET", "/v1/jobs", token=token)[0] == 401)
    stored = [path.read_bytes() for path in (fresh.home / "server").iterdir() if path.is_file()]
    assert not any(token.encode() in content for content in stored)


def test_each_attempt_has_another_token(cluster):
    script = "echo $MUSTER_TOKEN >> tokens; exit 1"
    cluster.muster("run", "--credential", "--retries", 1, "--", "sh", "-c", script, status=1)
    assert len(set(cluster.lines_of("tokens", 2))) == 2
