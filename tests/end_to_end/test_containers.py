"""`image`, with a real podman, as an ordinary user and as root."""

import json
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest

from tests.support.cluster import eventually, is_alive, until_file
from tests.support.people import IMAGE, UIDS, Lab
from tests.support.terminal import Terminal


@pytest.fixture(scope="module", params=["ann", "root"])
def lab(request):
    with closing(Lab()) as lab:
        lab.user = request.param
        lab.import_image()
        lab.env |= lab.roots_settings if lab.user == "root" else {}
        lab.open()
        yield lab


def sh(lab, script, *flags, **options):
    flags = ("--cpu", "0.01", "--image", IMAGE, *flags)
    return lab.by(lab.user, "run", *flags, "--", "sh", "-c", script, **options)


def test_it_has_the_jobs_directory_volume_variables_streams_and_code(lab):
    lab.by(lab.user, "volume", "create", "data", "--size", "1M")
    (odd := lab.work / lab.user / 'a,b:"c"').mkdir(0o777)
    odd.chmod(0o777)
    script = 'test -e /usr || echo "$MUSTER_INDEX $A"; echo e >&2'
    script += "; echo > f; echo > $VOLUME_DATA/f; exit 9"
    done = sh(lab, script, "--volume", "data", "-e", "A=x\ny", cwd=odd, status=9)
    assert (done.stdout, done.stderr) == ("0 x\ny\n", "e\n")
    files = (odd / "f", Path(lab.json("volumes")[0]["path"], "f"))
    assert {file.stat().st_uid for file in files} == {UIDS.get(lab.user, 0)}


def test_it_is_held_to_its_memory_and_cores(lab):
    done = sh(lab, "head -c 400m /dev/zero | tail", "--memory", "150M", status=137)
    assert "out of memory" in done.stderr
    flags = ("--cores", "1", "--image", IMAGE, "--name", "pinned")
    status = lab.by(lab.user, "run", *flags, "--", "cat", "/proc/self/status").stdout
    mask = sum(1 << cpu for cpu in lab.json("ps", "pinned")[0]["cpu_ids"])
    assert int(status.partition("Cpus_allowed:")[2].split()[0].replace(",", ""), 16) == mask


def test_it_gets_its_own_card_as_the_only_one(lab):
    flags = ("--gpu", "1", "--gpu-model", "L4")
    assert sh(lab, "echo $CARD $CUDA_VISIBLE_DEVICES", *flags).stdout == "b 0\n"


def test_a_service_is_reached_checked_and_stopped_with_one_signal(lab):
    script = "trap 'echo term' TERM; httpd -f -p $PORT_HTTP & wait; sleep 0.2; echo bye"
    job = {"name": "web", "kind": "service", "image": IMAGE, "command": script, "ports": ["http"]}
    job |= {"health": {"command": ["test", "!", "-e", "/usr"]}}
    (lab.work / lab.user / "index.html").write_text("hello")
    lab.by(lab.user, "apply", "-", stdin=json.dumps(job).encode())
    lab.muster("wait", "web")
    port = lab.json("ps", "web")[0]["ports"]["http"]
    with urlopen(f"http://127.0.0.1:{port}/") as response:
        assert response.read() == b"hello"
    lab.muster("stop", "web")
    assert lab.muster("logs", "web").stdout == "term\nbye\n"


def test_it_outlives_the_agent_and_hides_its_variables(lab):
    sh(
        lab,
        f"echo up; {until_file('go')}; exit 4",
        "-d",
        "--name",
        "long",
        "-e",
        "USER_KEY=hunter2",
    )
    eventually(lambda: lab.muster("logs", "long").stdout)
    (running,) = lab.when("long", "running")
    assert "hunter2" not in " ".join(psutil.Process(running["pid"]).cmdline())
    lab.agent.kill()
    eventually(lambda: not lab.json("nodes")[0]["connected"])
    (lab.work / lab.user / "go").touch()
    lab.start_lab_agent()
    lab.muster("wait", "long", status=4)


def test_one_that_ignores_its_signal_is_killed(lab):
    script = "trap '' TERM; echo $$ > pid; while :; do sleep 1; done"
    sh(lab, script, "-d", "--name", "deaf", "--grace", "200ms")
    (pid,) = lab.lines_of(f"{lab.user}/pid")
    lab.muster("stop", "deaf")
    assert not psutil.pid_exists(int(pid))


def test_it_gives_no_right_that_its_user_lacks(lab):
    (lab.work / "closed").mkdir(0o700)
    (lab.work / lab.user / "roots").write_text("secret")
    (lab.work / lab.user / "roots").chmod(0o600)
    script = f"cat roots /proc/{lab.agent.pid}/root{lab.home}/token"
    done = sh(lab, script, status=None)
    assert ("secret" in done.stdout, "muster_" in done.stdout and lab.user != "root") == (
        lab.user == "root",
        False,
    )
    done = sh(lab, "true", "--workdir", lab.work / "closed", status=None)
    assert done.returncode == (0 if lab.user == "root" else 125)


def test_a_missing_image_or_command_is_named(lab):
    flags = ("--image", f"docker-archive:{lab.work}/missing.tar")
    done = lab.by(lab.user, "run", *flags, "--", "true", status=125)
    assert "cannot get its image" in done.stderr
    assert "nope" in lab.by(lab.user, "run", "--image", IMAGE, "--", "nope", status=127).stderr


def test_a_node_without_podman_is_no_candidate(fresh):
    fresh.start_server()
    fresh.start_agent(env={"PATH": "/nowhere"})
    fresh.detach("boxed", "true", "--image", IMAGE)
    assert "1 node with no podman" in fresh.muster("why", "boxed").stdout


def test_a_script_input_a_terminal_and_exec_are_inside_it(lab):
    env = {"MUSTER_TOKEN": lab.tokens[lab.user]} if lab.user in UIDS else {}
    (lab.work / lab.user / "job.sh").write_text("test -e /usr || umask; cat")
    flags = ("--cpu", "0.01", "--image", IMAGE)
    done = lab.by(lab.user, "run", *flags, "-i", "--script", "job.sh", stdin=b"in", umask=0o007)
    assert done.stdout == "0007\nin"
    where = {"env": env, "cwd": lab.work / lab.user, "size": (30, 90)}
    with Terminal(lab, "shell", "--name", "box", *flags, **where) as shell:
        eventually(lambda: shell.ask("test -e /usr || busybox stty size") == "30 90")
        look = (
            "exec",
            "box",
            "-i",
            "--",
            "sh",
            "-c",
            "test -e /usr || echo $MUSTER_JOB; cat; exit 4",
        )
        assert lab.by(lab.user, *look, stdin=b"in", status=4).stdout == "box\nin"
        with Terminal(lab, "exec", "box", "--tty", "sh", **where) as second:
            pid = int(second.ask("test -t 0 && echo $$"))
        eventually(lambda: not is_alive(pid))
        shell.type("exit 5\n")
        assert shell.exit_code() == 5


def test_an_old_podman_is_not_offered(fresh):
    (podman := fresh.work / "podman").write_text("#!/bin/sh\necho podman version 3.4.4\n")
    podman.chmod(0o755)
    fresh.start_server()
    fresh.start_agent(env={"PATH": f"{fresh.work}:{fresh.env['PATH']}"})
    eventually(lambda: "need podman 4 or later, and it has 3.4.4" in fresh.muster("nodes").stdout)
    assert not fresh.json("nodes")[0]["containers"]


def test_only_a_pull_gets_the_sites_proxy(fresh):
    script = '#!/bin/sh\ncase "$*" in *--version) ;; *exists*) exit 1;; *) echo $2 $https_proxy >> '
    (podman := fresh.work / "podman").write_text(f"{script}{fresh.work}/calls;; esac\n")
    podman.chmod(0o755)
    fresh.start_server()
    fresh.start_agent(
        env={"PATH": f"{fresh.work}:{fresh.env['PATH']}", "https_proxy": "http://proxy"}
    )
    fresh.muster("run", "--image", "any", "true")
    assert fresh.lines_of("calls") == ["pull http://proxy", "run"]


def test_a_container_starts_after_its_owner_has_logged_out():
    """podman first ran in a login session, and so keeps its state under /run/user."""
    with closing(Lab()) as lab:
        lab.import_image(runtime=f"/run/user/{UIDS['ann']}")
        lab.open()
        lab.user = "ann"
        assert sh(lab, "echo hello").stdout == "hello\n"
