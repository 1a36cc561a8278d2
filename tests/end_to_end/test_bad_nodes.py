"""Real agents: a node that lacks something, the site's check, and a job at its time limit."""

from tests.support import needs
from tests.support.cluster import eventually


def test_a_node_without_the_shared_directory_costs_an_array_and_a_gang_nothing(fresh):
    needs.root("hide a directory from one agent")
    (shared := fresh.work / "nfs" / "project").mkdir(parents=True)
    fresh.start_server()
    hide = f'mount -t tmpfs none {shared.parent}; exec "$@"'
    plain, fresh.command = (
        fresh.command,
        [needs.program("unshare"), "-m", "sh", "-ec", hide, "-", *fresh.command],
    )
    fresh.start_agent("a", "--cpu", "2")
    fresh.command = plain
    for name in "bc":
        fresh.start_agent(name, "--cpu", "2")
    note = ("sh", "-c", "echo $MUSTER_JOB $MUSTER_INDEX >> ../../starts")
    fresh.muster("run", "--name", "sweep", "--count", "40", *note, cwd=shared)
    fresh.muster("run", "--name", "gang", "--gang", "--count", "2", "--cpu", "2", *note, cwd=shared)
    assert "command not found" in fresh.muster("run", "nope", status=127).stderr
    assert len(fresh.lines_of("starts")) == len(set(fresh.lines_of("starts"))) == 42
    assert fresh.json("nodes")[0]["closed_by"] is None
    fresh.muster("run", "--count", "2", "--cpu", "2", "true", cwd=shared)
    node = fresh.json("nodes")[0]
    assert (node["scheduling"], node["closed_by"]) == ("cordoned", "failures")
    assert "cannot enter the working directory" in node["message"]


def test_the_sites_check_runs_at_the_start_and_after_a_failure(fresh):
    (broken := fresh.work / "broken").touch()
    check = "test ! -e broken || { echo looking; echo /data is not mounted >&2; exit 1; }"
    fresh.start_server()
    agent = fresh.start_agent("node", "--check", check, "--check-interval", "1s")
    eventually(lambda: "its check fails: /data is not mounted" in fresh.json("nodes")[0]["message"])
    broken.unlink()
    fresh.muster("run", "true")
    agent.terminate()
    eventually(lambda: not fresh.json("nodes")[0]["connected"])
    fresh.start_agent("node", "--check", check, "--check-interval", "1h")
    fresh.muster("run", "sh", "-c", "touch broken; exit 1", status=1)
    eventually(lambda: fresh.json("nodes")[0]["closed_by"] == "check")
    assert "is still closed" in fresh.muster("uncordon", fresh.json("nodes")[0]["name"]).stdout


def test_a_job_is_warned_of_its_limit_and_goes_on_in_a_new_attempt(cluster):
    """Its children get no signal, or this one's loop would end."""
    script = "test $MUSTER_ATTEMPT = 2 && exit; trap 'echo saved' USR1; "
    script += "while sleep 0.1; do :; done; exit 9"
    flags = ("--time", "4s", "--warn", "USR1@1s", "--continuations", "3")
    done = cluster.muster("run", "--name", "long", *flags, "sh", "-c", script)
    assert [one["reason"] for one in cluster.json("ps", "--all", "long")] == ["time_limit", None]
    assert done.stdout == "saved\n"
    unready = cluster.muster(
        "run", "--time", "1h", "--warn", "USR1@59m59s", "sleep", "600", status=124
    )
    assert "killed by the `warn` signal" in unready.stderr
    assert (
        "less than the time limit"
        in cluster.muster("run", "--time", "1m", "--warn", "USR1@2m", "true", status=2).stderr
    )
