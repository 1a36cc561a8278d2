"""`muster replay`, on logs as people save them."""

import gzip
import json
import subprocess
from contextlib import closing
from itertools import accumulate

import pytest

from muster.errors import BadInput
from muster.replay import files
from muster.replay.trace import Size
from tests.support import needs
from tests.support.cluster import MUSTER, Cluster
from tests.support.terminal import Terminal

SWF = """; MaxProcs: 4
1 0 0 100 4 -1 -1 4 200 -1 1 7 1 -1 -1 -1 -1 -1
2 10 500 50 2 -1 -1 -1 60 -1 1 8 1 -1 -1 -1 -1 -1
3 20 0 0 1 -1 -1 1 60 -1 5 8 1 -1 -1 -1 -1 -1
4 30 0 50 9 -1 -1 9 60 -1 1 8 1 -1 -1 -1 -1 -1
5 40 0 500 4 -1 -1 4 60 -1 1 7 1 -1 -1 -1 -1 -1
6 40 0 5 4 -1 -1 4 60 -1 1 7 1 -1 -1 -1 -1 -1
"""
DAY = "2030-01-31T"
SACCT = f"""JobID|User|Submit|Start|End|Timelimit|State|AllocTRES|NodeList
7|zoë|{DAY}10:00:00|{DAY}10:00:00|{DAY}11:00:00|1-00:00:00|COMPLETED|cpu=16,gres/gpu=4,mem=64G,node=2|n[1-2]
7.batch||{DAY}10:00:00|{DAY}10:00:00|{DAY}11:00:00||COMPLETED|cpu=8,mem=32G,node=1|n1
8_3|bob|{DAY}10:30:00|{DAY}12:00:00|{DAY}12:10:00|UNLIMITED|FAILED|cpu=1,gres/gpu:a100=1,node=1|n2
9|bob|{DAY}10:40:00|None|{DAY}10:41:00|10:00|CANCELLED by 5||None assigned
10|bob|{DAY}10:50:00|{DAY}12:00:00|Unknown|10:00|RUNNING|cpu=1,node=1|n1
11_[1-9]|bob|{DAY}10:50:00|Unknown|Unknown|10:00|PENDING||None assigned
"""
SAVED = {
    "gzipped": lambda text: gzip.compress(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "padded": lambda text: f"\n\n{text}\n \n".encode(),
    "unended": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def save(tmp_path):
    def save(data):
        (path := tmp_path / "trace").write_bytes(data if isinstance(data, bytes) else data.encode())
        return str(path)

    return save


@pytest.fixture
def run(save):
    def run(data, *flags):
        command = [MUSTER, "replay", save(data), *map(str, flags)]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    return run


def report(run, data, *flags):
    return json.loads(run(data, "-o", "json", *flags).stdout)


def times(answer):
    return [(job["id"], job["submit_s"], job["start_s"]) for job in answer["jobs"]]


def test_an_swf_log(run):
    answer = report(run, SWF)
    assert times(answer) == [("1", 0, 0), ("2", 10, 100), ("5", 40, 150), ("6", 40, 210)]
    assert (answer["nodes"], answer["skipped"]) == (4, {"never_ran": 1, "never_fits": 1})
    assert [(one["name"], one["count"]) for one in answer["by_user"]] == [("7", 3), ("8", 1)]
    ours, logged = answer["by_size"][0]["muster"], answer["by_size"][0]["log"]
    assert (ours["mean_bounded_slowdown"], logged["mean_wait_s"]) == (2.8, 500)


def test_an_export_of_sacct(run):
    answer = report(run, SACCT)
    assert times(answer) == [("7", 0, 0), ("8_3", 1800, 3600)]
    assert answer["skipped"] == {"job_step": 1, "never_ran": 1, "not_finished": 2}
    assert (answer["nodes"], answer["by_user"][0]["name"]) == (2, "zoë")


@pytest.mark.parametrize("text", [SWF, SACCT], ids=["swf", "sacct"])
@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_however_it_was_saved_it_reads_the_same(save, text, change):
    assert files.read_trace(save(change(text))) == files.read_trace(save(text))


def test_a_slurm_job_is_shared_evenly_among_its_nodes(save):
    first, second = files.read_trace(save(SACCT)).jobs
    assert (first.instances, first.size, first.limit_s) == (2, Size(8, 32 * 2**30, 2), 86_400)
    assert (second.size, second.limit_s, second.logged_wait_s) == (Size(1, 0, 1), None, 5400)


def test_nodes_are_counted_from_their_list_if_no_column_has_their_number(save):
    rows = f"JobID|Submit|Elapsed|NCPUS|NodeList\n1|{DAY}10:00:00|01:00:00|64|n[1-4]\n"
    (job,) = files.read_trace(save(rows)).jobs
    assert (job.instances, job.size) == (4, Size(16, 0, 0))


def test_an_swf_job_that_asks_for_no_processors_has_those_it_was_given(save):
    (job,) = files.read_trace(save("1 0 0 100 4 -1 -1 0 200 -1 1 7")).jobs
    assert job.instances == 4


def test_more_nodes_shorten_the_waits(run, tmp_path):
    assert times(report(run, SACCT, "--nodes", 3))[1] == ("8_3", 1800, 1800)
    nodes = "{kind: node, name: big, count: 2, resources: {cpu: 64, memory: 512G, gpu: 8}}"
    (cluster := tmp_path / "cluster.yaml").write_text(nodes)
    assert times(report(run, SACCT, "--cluster", cluster))[1] == ("8_3", 1800, 1800)


def test_the_table_and_the_chart(run):
    result = run(SWF + "7 oops\n")
    assert "line 8: expected 18 numbers" in result.stderr
    assert "Skipped rows: 1 never ran, 1 malformed, 1 never fits." in result.stdout
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["not", "at", "all", "25%", "█" * 6, "75%", "█" * 18] in rows


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "it has no rows"),
        (gzip.compress(SWF.encode())[:-9], "cut short"),
        (SWF.encode("utf-16"), "not UTF-8 text"),
        (b"JobID|User\n1|ann\n", "no column for"),
        (b"JobID|Submit|End|NCPUS\n", "no column for Start or Elapsed"),
        (b"       JobID    JobName\n------------ ----------\n", "not separated by |"),
        (b"1 " * 2**17, "a line is longer"),
        (b"1 nan 0 1 1 -1 -1 1 1 -1 1 1", "out of range"),
    ],
    ids=range(8),
)
def test_what_is_not_a_trace_is_refused_with_the_cause(save, data, words):
    with pytest.raises(BadInput) as refusal:
        files.read_trace(save(data))
    assert words in str(refusal.value)


def test_the_start_of_a_real_log_waits_less_than_it_did(run):
    with gzip.open(needs.shared("data/traces/KTH-SP2.swf.gz"), "rt") as file:
        answer = report(run, "".join(file.readlines()[:800]))
    ours, logged = answer["summary"]["muster"], answer["summary"]["log"]
    assert ours["mean_bounded_slowdown"] < logged["mean_bounded_slowdown"]
    changes = [(job["start_s"], job["cpus"]) for job in answer["jobs"]]
    changes += [(job["start_s"] + job["run_s"], -job["cpus"]) for job in answer["jobs"]]
    assert max(accumulate(change for _, change in sorted(changes))) <= answer["nodes"] == 100


def test_a_terminal_gets_a_progress_bar(save):
    with closing(Cluster()) as place, Terminal(place, "replay", save(SWF)) as terminal:
        terminal.expect(r"Replaying +\[#+\] +100%")
        assert terminal.exit_code() == 0
