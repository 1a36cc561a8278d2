from datetime import datetime

import pytest

from tests.slurm.casefile import Result
from tests.slurm.normaliser import Normaliser


def normaliser(user="root"):
    return Normaliser("/scratch/work", user, "tagabc", datetime(2030, 5, 6))


@pytest.mark.parametrize(
    ("raw", "normal"),
    [
        ("1000900 1000007_3 1000900.batch", "<JOB01> <JOB02>_3 <JOB01>.batch"),
        ("slurm-001000007.out", "slurm-00<JOB01>.out"),
        ("4096 4294967294 12345678 0:15", "4096 4294967294 12345678 0:15"),
        ("2030-05-06T07:08:09 2037-01-02T00:00:00", "YYYY-MM-DDThh:mm:ss 2037-01-02T00:00:00"),
        ("Mon May 06 07:08:09 2030", "Www Mmm DD hh:mm:ss YYYY"),
        ("00:00:07|00:05:00|2-00:00:00", "00:00:ss|00:05:00|2-00:00:00"),
        ("/scratch/work/out tagabc", "<DIR>/out <TAG>"),
        ("UserId=root(0) root_n1 chroot", "UserId=<me>(<uid>) <me>_n1 chroot"),
        ("GroupId=staff(50)", "GroupId=<group>(<gid>)"),
        ("a\nsrun: Force Terminated job 1000001\nb\n", "a\nb\n"),
        ("a\tb\r\n", "a\tb\N{SYMBOL FOR CARRIAGE RETURN}\n"),
        ("ST  TIME CODE\n R  0:15 0:15\n", "ST  TIME CODE\n R  0:ss 0:15\n"),
        ("ST  TIME\n R  0:15\nend\n F  0:15", "ST  TIME\n R  0:ss\nend\n F  0:15"),
    ],
)
def test_placeholders(raw, normal):
    assert normaliser().text(raw) == normal


@pytest.mark.parametrize("user", ["al", "root", "somebody"])
def test_columns_stay_where_they_were(user):
    row = f"{1000001:>18} {user:>8}  R"
    assert normaliser(user).text(row) == f"{'<JOB01>':>18} {'<me>':>8}  R"


def test_the_values_of_ids_do_not_matter():
    def run(a, b, c):
        files = {f"{b}.out": "b", f"{c}.out": "c", f"{a}.out": "a"}
        return normaliser().result(Result(0, f"{a}\n", "", files))

    assert run(1000001, 1000002, 1000003) == run(7000000, 5000009, 2000000)
    assert run(1000001, 1000002, 1000003).files["<JOB01>.out"] == "a"
