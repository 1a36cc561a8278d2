"""The README's commands and the examples, as they are written."""

import re
import shlex
import shutil
import subprocess
import sys

from tests.support.cluster import eventually
from tests.support.control_plane import free_port
from tests.support.needs import REPOSITORY

README = (REPOSITORY / "README.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
# Each example, with the test that runs it.
RUN_BY = {
    "capacity": "test_explaining.py",
    "demo.sh": "test_packaging.py",
    "device_files.py": "test_providers.py",
    "some_real_work.py": "test_services.py",
    "web.yaml": "test_services.py",
    "train.py": "test_frameworks.py",
    "model": "test_model_example.py",
    "haproxy.py": "test_real_proxies.py",
    "sweep.py": "test_manual.py",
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


def test_the_sweep_and_the_python_in_the_manual(fresh):
    fresh.muster("up")
    options = {"cwd": fresh.work, "env": fresh.env, "text": True}
    said = subprocess.check_output(
        [sys.executable, REPOSITORY / "examples" / "sweep.py"], **options
    )
    assert said.endswith("the best rate is 0.3\n")
    (code,) = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/work/python.md").read_text(), re.DOTALL
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], **options) == "hello\nsucceeded 0\n"
    )


def test_every_example_is_run_by_some_test():
    present = {path.name for path in (REPOSITORY / "examples").iterdir()} - {"__pycache__"}
    assert present == set(RUN_BY)
    for example, test in RUN_BY.items():
        assert f'{example}"' in (REPOSITORY / "tests" / "end_to_end" / test).read_text()


def test_every_link_in_the_manual_leads_somewhere():
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


def test_the_script_and_the_sweep_of_the_first_day(fresh):
    page = (REPOSITORY / "docs/start/first-day.md").read_text()
    blocks = [
        one for one in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "muster wait" in one
    ]
    said = subprocess.check_output(
        ["sh", "-ec", "".join(blocks)], cwd=fresh.work, env=fresh.env, text=True
    )
    assert "training with 0.01" in fresh.lines_of("train-1.out")[0]
    assert said.endswith("rate 0.1\nrate 0.01\nrate 0.001\n")
