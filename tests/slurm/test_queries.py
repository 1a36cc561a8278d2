"""What the recordings of Slurm cannot show: Muster's own jobs, several users, and refusals."""

import subprocess
from contextlib import closing

import pytest

from tests.support.cluster import PATIENCE_S, Cluster, eventually, until_file


class Site(Cluster):
    def run(self, *words, status=0, env=None):
        command = [self.work / "bin" / words[0], *map(str, words[1:])]
        options = {"cwd": self.work, "env": self.env | (env or {}), "timeout": PATIENCE_S}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done
        return done

    def lines(self, *words, **options):
        return self.run(*words, **options).stdout.splitlines()

    def sbatch(self, *flags, script="true", env=None):
        words = ("sbatch", "--parsable", "-o", "/dev/null", *flags, "--wrap", script)
        return int(self.run(*words, env=env).stdout)

    def accounts(self, job, fields, *flags):
        return self.lines("sacct", "-nPX", "-j", job, "-o", fields, *flags)

    def as_user(self, name):
        token = self.token("user", "--user", name)
        return {"MUSTER_ADDRESS": self.address, "MUSTER_TOKEN": token}


@pytest.fixture(scope="module")
def site():
    with closing(Site()) as site:
        site.start_server()
        site.start_agent("n1", "--cpu", "4", "--memory", "4Gi")
        labels = ("--label=partition=big", "--label=fast=true", "--label=rack=a")
        site.start_agent("n2", "--cpu", "8", "--memory", "4Gi", *labels)
        site.muster("slurm", "install", site.work / "bin")
        yield site


def test_musters_own_jobs_are_listed_in_the_partition_of_their_node(site):
    site.detach("native", until_file("never"), "--nodes", "node=n2", "--count", "2")
    site.when("native", "running", 2)
    number = site.json("show", "native")["number"]
    listed = site.lines("squeue", "-h", "-p", "big", "-o", "%i %j %P %t %N")
    assert listed == [f"{number}_{index} native big R n2" for index in (0, 1)]

    site.run("scancel", "--name", "native")
    site.muster("wait", "native", status=125)
    assert site.accounts(number, "JobName,State") == ["native|CANCELLED"] * 2


def test_partitions_and_features_are_labels(site):
    listed = site.lines("sinfo", "-h", "-o", "%P %N %c %f")
    assert listed == ["big n2 8 fast,rack=a", "main* n1 4 (null)"]
    assert site.lines("sinfo", "-h", "-o", "%N %c") == ["n[1-2] 4+"]


def test_draining_a_node_cordons_it(site):
    site.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new disk")
    listed = site.lines("sinfo", "-hR", "-o", "%N %E")
    site.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    assert listed == ["n2 new disk"]
    assert site.lines("sinfo", "-hR") == []


def test_an_elements_own_id_means_only_that_element(site):
    array = site.sbatch("--hold", "--array=10-40:10")
    assert site.lines("squeue", "-h", "-j", array + 2, "-o", "%i %A") == [f"{array}_30 {array + 2}"]
    refused = site.run("scontrol", "release", array + 2, status=1)
    assert "Only all of an array" in refused.stderr

    site.run("scancel", array + 2, f"{array}_[11-19]")
    assert site.accounts(array, "JobID,State") == [
        f"{array}_[10,20,40]|PENDING",
        f"{array}_30|CANCELLED",
    ]


def test_a_dependency_that_cannot_be_met_shows_as_cancelled(site):
    second = site.sbatch(f"--dependency=afterok:{site.sbatch(script='false')}")
    site.muster("wait", second, status=125)
    assert site.accounts(second, "State,Reason") == ["CANCELLED|DependencyNeverSatisfied"]


def test_earlier_runs_are_shown_only_on_request(site):
    job = site.sbatch(script=until_file("never"))
    site.when(job, "running")
    site.run("scontrol", "requeuehold", job)
    eventually(lambda: site.accounts(job, "State") == ["PENDING"])
    assert site.accounts(job, "State", "--duplicates") == ["REQUEUED", "PENDING"]
    assert "Restarts=1 " in site.run("scontrol", "show", "job", job).stdout


def test_a_user_cancels_and_accounts_for_only_their_own(site):
    ann, bob = site.as_user("ann"), site.as_user("bob")
    hers, his = (site.sbatch("--hold", "-J", "twin", env=user) for user in (ann, bob))
    assert "permission denied" in site.run("scancel", hers, env=bob, status=1).stderr
    site.run("scancel", "--name=twin", env=bob)

    assert site.lines("squeue", "-h", "-n", "twin", "-o", "%i %u", env=bob) == [f"{hers} ann"]
    assert site.lines("squeue", "-h", "--me", env=bob) == []
    assert site.lines("sacct", "-nP", "-o", "JobID,State", env=bob) == [f"{his}|CANCELLED"]


def test_names_and_comments_cannot_forge_a_line_or_move_the_cursor(site):
    job = site.sbatch("--hold")
    site.run("scontrol", "update", f"JobId={job}", "Name=a\nb", "Comment=\x1b[2J\u2028")
    escaped = [r"a\nb|\x1b[2J\u2028"]
    assert site.lines("squeue", "-h", "-j", job, "-o", "%j|%k") == escaped
    assert site.accounts(job, "JobName,Comment") == escaped
    (record,) = site.lines("scontrol", "-o", "show", "job", job)
    assert record.isprintable()


def test_host_lists_need_no_server(site):
    nowhere = {"MUSTER_HOME": str(site.work / "nowhere")}
    assert site.lines("scontrol", "show", "hostnames", "n[9-10]", env=nowhere) == ["n9", "n10"]
    assert site.lines("scontrol", "show", "hostlist", "n9,n10", env=nowhere) == ["n[9-10]"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("squeue --json", "--json is not supported: use `muster jobs -o json`"),
        ("squeue -M other", "--clusters=other is not supported"),
        ("squeue -O jobid,burstbuffer", "format specification: burstbuffer"),
        ("sacct -o JobID,AveRSS", 'Invalid field requested: "AveRSS"'),
        ("sinfo -T", "--reservation is not supported"),
        ("scancel 1.0", "one step cannot be named"),
        ("scontrol suspend 1", "use `scancel --full --signal=STOP`"),
        ("scontrol update JobId=1 NumNodes=2", "not supported: NumNodes=2"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(site, line, words):
    refused = site.run(*line.split(), status=1)
    assert words in refused.stderr
    assert not refused.stdout
