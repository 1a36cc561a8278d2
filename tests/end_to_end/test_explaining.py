import json
import re

from tests.support.needs import REPOSITORY


def test_why_and_history_on_a_cluster_with_labels_and_a_taint(fresh):
    fresh.start_server()
    fresh.start_agent("a", "--cpu", "4", "--label", "zone=a")
    fresh.start_agent("b", "--cpu", "4", "--label", "zone=b", "--taint", "team=ml")
    where = ["--", "printenv", "MUSTER_NODE"]
    assert (
        fresh.muster("run", "--tolerate", "team=ml", "--prefer", "zone=b", *where).stdout == "b\n"
    )
    refused = fresh.muster("run", "--nodes", "zone=b", *where, status=1).stderr
    assert "1 node with the taint team=ml:NoSchedule, which it does not tolerate" in refused

    fresh.detach("hog", "exec sleep 600", "--cpu", "3")
    fresh.detach("next", "true", "--cpu", "2")
    waiting = fresh.muster("why", "next").stdout
    for words in ("Not yet", "a: needs 2 cpu, but this node has 1 of 4 free", "held by hog ("):
        assert words in waiting
    assert "too little cpu free (needs 2, the best has 1)" in fresh.muster("ps").stdout

    fresh.muster("stop", "hog")
    fresh.muster("wait", "next")
    (answer,) = fresh.json("why", "next")
    generation = answer["decision"]["generation"]
    assert f"Placed at generation {generation}" in fresh.muster("why", "next").stdout
    assert fresh.json("ps", "next")[0]["generation"] == generation
    assert re.search(
        rf"event=placed generation={generation} ", (fresh.work / "server.log").read_text()
    )

    before = fresh.json("history", "a")
    fresh.kill("server")
    fresh.start_server()
    after = fresh.json("history", "a")
    assert after[: len(before)] == before
    assert after[len(before)]["generation"] > before[-1]["generation"]
    assert "hog[0] attempt 1 stopped" in fresh.muster("history", "a").stdout
    assert "there is no node" in fresh.muster("history", "c", status=1).stderr


def test_simulate_needs_no_cluster_and_gives_the_same_without_its_cache(fresh):
    example = REPOSITORY / "examples" / "capacity"
    report = fresh.muster("simulate", example)
    assert "passed over: 1 Service" in report.stderr
    assert re.search(r"cpu +\S+ +\S+ +[0-9.]+%", report.stdout)
    assert re.search(r"default/render +[0-9]+ +no_room", report.stdout)
    cached, uncached = (
        fresh.json("simulate", example),
        fresh.json("simulate", example, "--no-cache"),
    )
    assert cached["placements"] == uncached["placements"]
    assert (cached["cache"]["hits"] > 0, uncached["cache"]["hits"]) == (True, 0)
    piped = fresh.muster(
        "simulate", "-", "--feasible", "-o", "json", stdin=b"{name: x, command: y}"
    )
    assert json.loads(piped.stdout)["placements"][0]["feasible"] == []
    assert not fresh.home.exists()


def test_a_wait_points_to_the_nodes_only_for_a_cordon(fresh):
    fresh.muster("run", "-d", "--name", "huge", "--cpu", "9999", "true")
    (node,) = fresh.json("nodes")
    fresh.muster("cordon", node["name"])
    fresh.muster("run", "-d", "--name", "small", "true")
    for job, is_hinted in (("small", True), ("huge", False)):
        said = fresh.muster("wait", "--timeout", "3s", job, status=124).stderr
        assert said.count(f"{job} is waiting") == 1
        assert ("see `muster nodes`" in said) == is_hinted


def test_why_gives_each_cause_of_an_arrays_failures(cluster):
    cases = "12|13|14) exit 3;; 15) [ $MUSTER_ATTEMPT = 2 ];; 17) kill -9 $$;;"
    cluster.detach("mixed", f"case $MUSTER_INDEX in {cases} esac", "--indexes=10-19", "--retries=1")
    cluster.muster("wait", "mixed", status=3)
    causes = [(one["index"], one["failed_alike"]) for one in cluster.json("why", "mixed")]
    assert causes == [(12, 2), (17, 0)]
    said = cluster.muster("why", "mixed").stdout
    for words in ("2 other instances failed in the same way", "SIGKILL", "4 of 10 instances"):
        assert words in said
    assert "instances" not in cluster.muster("why", "mixed", "--index", "13").stdout


def test_why_says_that_it_leaves_out_some_of_many_causes(cluster):
    cluster.detach("varied", "exit $((MUSTER_INDEX + 1))", "--count", "12")
    cluster.muster("wait", "varied", status=1)
    assert [one["index"] for one in cluster.json("why", "varied")] == list(range(10))
    assert "12 of 12 instances failed, 2 of them not" in cluster.muster("why", "varied").stdout


def test_why_counts_no_stopped_instance_as_failed(cluster):
    script = "case $MUSTER_INDEX in 0|5) exit 1;; *) exec sleep 600;; esac"
    cluster.detach("cut", script, "--count", "6")
    cluster.when("cut", "failed", 2)
    assert [one["index"] for one in cluster.json("why", "cut")] == [0, 1]
    cluster.muster("stop", "cut")
    assert [(one["index"], one["failed_alike"]) for one in cluster.json("why", "cut")] == [(0, 1)]
