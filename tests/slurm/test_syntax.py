"""Host lists, times and command lines."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.errors import BadInput
from muster.slurm import hostlists, times
from muster.slurm.flags import Flags
from muster.slurm.submission import Submission
from muster.slurm.submitting import variables

NOW = datetime(2030, 1, 31, 14, 30)


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [
        ("n[1-3,7]", "n1 n2 n3 n7"),
        ("n[08-10],login,n2", "n08 n09 n10 login n2"),
        ("n[9-10]", "n9 n10"),
        ("n[2,1]", "n2 n1"),
    ],
)
def test_host_lists_go_both_ways(hostlist, hosts):
    assert (hostlists.expand(hostlist), hostlists.compress(hosts.split())) == (
        hosts.split(),
        hostlist,
    )


@settings(derandomize=True)
@given(st.lists(st.text("ab-019", min_size=1, max_size=4), max_size=8))
def test_any_names_come_back_in_their_order(hosts):
    assert hostlists.expand(hostlists.compress(hosts)) == hosts


@pytest.mark.parametrize(
    "hostlist", ["n[1-", "n[3-1]", "n[a]", "n[]", "n[1-999999999]", "n[1-999]x[1-999]"]
)
def test_a_bad_or_huge_host_list_is_refused(hostlist):
    with pytest.raises(BadInput):
        hostlists.expand(hostlist)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("5", 5),
        ("5:01", 6),
        ("1:30:00", 90),
        ("1-2", 1560),
        ("1-2:3", 1563),
        ("1-0:0:1", 1441),
        ("0", 0),
    ],
)
def test_time_limits(text, minutes):
    assert times.parse_limit(text) == (minutes * 60 or None)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now+90", "2030-01-31 14:31:30"),
        ("now+1hour", "2030-01-31 15:30"),
        ("16:00", "2030-01-31 16:00"),
        ("2:15 PM", "2030-02-01 14:15"),
        ("midnight", "2030-02-01 00:00"),
        ("tomorrow", "2030-02-01 00:00"),
        ("2031-05-06T07:08:09", "2031-05-06 07:08:09"),
        ("05/06/31-07:08", "2031-05-06 07:08"),
    ],
)
def test_points_in_time(text, moment):
    assert times.parse_moment(text, NOW) == datetime.fromisoformat(moment)


@pytest.mark.parametrize("text", ["", "soon", "25:00", "now+1year", "2031-13-01"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ValueError, match=r"expected|month"):
        times.parse_moment(text, NOW)


def test_flags_may_be_bundled_shortened_and_have_optional_values():
    flags = Flags("job-name,J= hold,H exclusive? export= nodes,N=")
    words = ["-HJone", "--exclusive", "--job", "two", "-N", "2", "run.sh", "--hold=no"]
    given = {"hold": "", "exclusive": "", "job-name": "two", "nodes": "2"}
    assert flags.parse(words, stops_early=True) == (given, ["run.sh", "--hold=no"])
    for bad in ("--ex", "--hold=no", "-x", "--nope", "-J"):
        with pytest.raises(BadInput):
            flags.parse([bad])


def test_a_submission_comes_back_from_its_annotations():
    submission = Submission(name="a b", tasks=3, is_array=True)
    assert Submission.read(submission.as_annotations() | {"other": "x"}) == submission
    assert Submission.read({"slurm/tasks": "many"}) == Submission()


@pytest.mark.parametrize(
    ("command", "setting", "expected"),
    [
        ("sbatch", "SBATCH_DISTRIBUTION=cyclic", {"distribution": "cyclic"}),
        ("sbatch", "SBATCH_IGNORE_PBS=1", {"ignore-pbs": ""}),
        ("sbatch", "SBATCH_WAIT=0", {}),
        ("sbatch", "SLURM_CLUSTERS=other", {"clusters": "other"}),
        ("salloc", "SALLOC_IMMEDIATE=5", {"immediate": "5"}),
        ("srun", "SLURM_NTASKS_PER_NODE=2", {"ntasks-per-node": "2"}),
        ("srun", "SLURM_OUTPUT=out", {}),
        ("step", "SLURM_NTASKS_PER_NODE=2", {}),
        ("step", "SLURM_STDOUTMODE=out", {"output": "out"}),
        ("step", "SLURM_STEP_GRES=gpu:1", {"gres": "gpu:1"}),
    ],
)
def test_variables_stand_for_options(monkeypatch, command, setting, expected):
    monkeypatch.setenv(*setting.split("="))
    is_step = command == "step"
    assert variables.options_for("srun" if is_step else command, is_step=is_step) == expected


def test_a_variable_for_an_unknown_option_is_warned_of(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_WAIT", "5")
    assert variables.options_for("srun") == {}
    assert "SLURM_WAIT has no effect" in capsys.readouterr().err
