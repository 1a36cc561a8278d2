"""The README's commands and the examples, as they are written."""

import re
import shlex
import shutil
import subprocess

from tests.manual.examples import commands_in
from tests.support.cluster import eventually
from tests.support.control_plane import free_port
from tests.support.needs import REPOSITORY

README = (REPOSITORY / "README.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
# The examples that the manual's pages do not run, each with the test that does.
RUN_BY = {
    "capacity": "test_explaining.py",
    "demo.sh": "test_packaging.py",
    "device_files.py": "test_providers.py",
    "some_real_work.py": "test_services.py",
    "web.yaml": "test_services.py",
    "train.py": "test_frameworks.py",
    "model": "test_model_example.py",
    "haproxy.py": "test_real_proxies.py",
}


def test_the_readme_has_no_commands_but_those_that_are_run():
    make, _, _ = BLOCKS
    assert [line.split()[:2] for line in make.splitlines()] == [["make", "demo"], ["make", "test"]]
    assert "sh examples/demo.sh" in subprocess.check_output(
        ["make", "-n", "demo"], cwd=REPOSITORY, text=True
    )


def test_the_quick_start(fresh):
    shutil.copytree(REPOSITORY / "examples", fresh.work / "examples")
    said = subprocess.check_output(
        ["sh", "-ec", BLOCKS[1]], cwd=fresh.work, env=fresh.env, text=True
    )
    assert (said.count("healthy"), "#ticket=" in said) == (3, True)
    assert fresh.pid_of("server") is None


def test_the_line_for_more_machines(fresh):
    """On loopback, so that nothing else can reach it."""
    _, *words = shlex.split(
        BLOCKS[2].replace("0.0.0.0:7420", f"127.0.0.1:{free_port()}"), comments=True
    )
    server = fresh.start(*words)
    line = eventually(
        lambda: re.search(r"muster (agent --join \S+ --token)", server.stderr.readline().decode())
    )
    fresh.start(*line[1].split(), fresh.token("node"), env={"MUSTER_HOME": str(fresh.work / "far")})
    assert (
        fresh.muster("wait", fresh.muster("run", "-d", "--", "true").stdout.strip()).returncode == 0
    )


def test_every_example_is_run_by_some_test():
    present = {path.name for path in (REPOSITORY / "examples").iterdir()} - {"__pycache__"}
    typed = (one.text for page in REPOSITORY.glob("docs/*/*.md") for one in commands_in(page))
    assert present == set(RUN_BY) | set(re.findall(r"examples/([\w.]+)", " ".join(typed)))
    for example, test in RUN_BY.items():
        assert f'{example}"' in (REPOSITORY / "tests" / "end_to_end" / test).read_text()
