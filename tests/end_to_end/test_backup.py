"""`backup`, `restore`, `release`, and the retention of finished jobs."""

from tests.support.cluster import eventually, is_alive, until_file


def stop(server):
    server.terminate()
    server.wait()


def test_the_way_from_sqlite_to_postgres_disturbs_nothing(fresh, postgres):
    server, url = fresh.start_server(), postgres.new_database()
    fresh.start_agent("node", "--cpu", "1")
    fresh.muster("run", "--name", "done", "--", "echo", "kept")
    fresh.detach("first", until_file("go"), "--cpu", "1")
    fresh.detach("second", "true", "--cpu", "1")
    fresh.when("first", "running")
    before, user = fresh.json("ps", "--all"), {"MUSTER_TOKEN": fresh.token("user")}
    stop(server)
    assert "no server is running" in fresh.muster("backup", "saved").stderr
    assert (fresh.work / "saved").stat().st_mode & 0o777 == 0o600
    fresh.muster("restore", "saved", "--store", url)
    stop(fresh.start_server("--store", url))
    for words in (("server",), ("backup", "stale")):
        assert "last used PostgreSQL" in fresh.muster(*words, status=2).stderr
    assert "expected postgresql://" in fresh.muster("server", "--store", url[13:], status=2).stderr
    fresh.start_server("--store", url)
    eventually(lambda: fresh.json("nodes")[0]["connected"])
    assert (fresh.json("ps", "--all"), fresh.muster("logs", "done").stdout) == (before, "kept\n")
    (fresh.work / "go").touch()
    fresh.muster("wait", "first", "second", env=user)
    elsewhere = {"MUSTER_HOME": str(fresh.work / "elsewhere")}
    flags = ("--store", url, "--force")
    assert (
        "a server is using"
        in fresh.muster("restore", "saved", *flags, env=elsewhere, status=1).stderr
    )
    piped = fresh.muster("backup", "-", text=False).stdout
    assert "restored" in fresh.muster("restore", "-", stdin=piped, env=elsewhere).stderr


def test_an_old_backup_kills_nothing_and_holds_what_may_have_run(fresh):
    server = fresh.start_server()
    fresh.start_agent("node", "--cpu", "1")
    fresh.detach("first", until_file("go"), "--cpu", "1")
    fresh.detach("second", "echo ran >> runs", "--cpu", "0.5")
    fresh.when("first", "running")
    fresh.muster("backup", "saved")
    (fresh.work / "go").touch()
    fresh.muster("wait", "second")
    fresh.detach("later", "sleep 600")
    (later,) = fresh.when("later", "running")
    assert "already running" in fresh.muster("restore", "saved", status=1).stderr
    stop(server)
    assert "--force" in fresh.muster("restore", "saved", status=1).stderr
    (fresh.work / "short").write_bytes((fresh.work / "saved").read_bytes()[:-20])
    assert "cut short" in fresh.muster("restore", "short", "--force", status=2).stderr
    fresh.muster("restore", "saved", "--force")
    fresh.start_server()
    expected = {"second": "held", "later": "orphan"}
    eventually(lambda: {one["job"]: one["reason"] for one in fresh.json("ps")} == expected)
    assert "record_rolled_back" in [event["kind"] for event in fresh.json("events")]
    assert (is_alive(later["pid"]), fresh.lines_of("runs")) == (True, ["ran"])
    assert fresh.muster("release", "--all").stdout == "second released\n"
    assert fresh.lines_of("runs", 2) == ["ran", "ran"]
    fresh.muster("roll-call", "--stop-orphans")
    eventually(lambda: not is_alive(later["pid"]))


def test_a_backup_that_fails_leaves_the_one_before(fresh):
    (fresh.work / "saved").write_text("the one before")
    assert "no cluster is running" in fresh.muster("backup", "saved", status=1).stderr
    assert "does not exist" in fresh.muster("backup", "saved", "--store", "no.db", status=2).stderr
    assert [path.read_text() for path in fresh.work.iterdir()] == ["the one before"]


def test_finished_jobs_leave_the_record_and_live_ones_stay(fresh):
    fresh.start_server("--keep-finished", "1s")
    fresh.start_agent()
    fresh.detach("long", "sleep 600")
    fresh.detach("short", "true", "--count", "3")
    eventually(lambda: [job["name"] for job in fresh.json("jobs")] == ["long"])
    assert [one["job"] for one in fresh.json("ps", "--all")] == ["long"]
