import contextlib
import os
import random
import shlex
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import psutil

from tests.support import needs
from tests.support.cluster import eventually, is_alive, until_file
from tests.support.needs import REPOSITORY

SUBSCRIBE = """echo '{"type": "subscribe", "protocol": 1, "name": "NAME"}'"""
OFFER = """echo '{"type": "state", "resources": [{"name": "NAME", "count": 2}]}'"""
ONE_KIND = """
import json, sys
operations, revision, minted = {}, 0, 0
print(json.dumps({"type": "subscribe", "protocol": 1, "name": "mint", "kinds": ["mint"]}))
while True:
    state = {"resources": [{"name": "coin", "count": minted}], "operations": [*operations.values()]}
    print(json.dumps({"type": "state", "revision": revision, "version": "1"} | state), flush=True)
    message = json.loads(input())
    revision = message["revision"]
    if message["type"] == "apply":
        minted += int(message["parameters"]["coins"])
        operations[message["id"]] = {"id": message["id"], "state": "finished"}
    elif message["type"] == "acknowledge":
        del operations[message["id"]]
"""


def node_of(cluster):
    return cluster.api("GET", "/v1/nodes")[1]["items"][0]


def test_a_volume_outlives_its_jobs_and_the_daemons(anyones_cluster):
    cluster = anyones_cluster
    assert (
        "muster volume create" in cluster.muster("run", "--volume", "data", "true", status=1).stderr
    )
    cluster.muster("volume", "create", "data", "--size", "1M")
    write = "cd $VOLUME_DATA; echo kept > file; mkdir -p locked/in; chmod 500 locked"
    cluster.muster("run", "--volume", "data", "sh", "-c", write)
    cluster.kill("agent", "server")
    cluster.detach("reader", f"cat $VOLUME_DATA/file; {until_file('go')}", "--volume", "data")
    cluster.muster("volume", "grow", "data", "--size", "2M")
    (volume,), node = cluster.json("volumes"), node_of(cluster)
    assert (volume["state"], volume["size_bytes"], volume["jobs"]) == ("ready", 2**21, ["reader"])
    assert node["total"]["disk"] - node["free"]["disk"] == 2**21
    assert "in use by reader" in cluster.muster("volume", "delete", "data", status=1).stderr
    (cluster.work / "go").touch()
    assert cluster.muster("logs", "-f", "reader").stdout == "kept\n"

    for _ in range(2):
        cluster.muster("volume", "delete", "data", "--id", "tidy-up")
    assert [one["state"] for one in cluster.json("operations")] == ["finished"] * 3
    eventually(lambda: not list(Path(volume["path"]).parent.rglob("file")))
    assert (
        "expected a name"
        in cluster.muster("volume", "create", "../x", "--size", "1M", status=2).stderr
    )


def test_the_example_plug_in_adds_a_device_and_a_waiting_job_starts_on_it(fresh):
    fresh.start_server()
    example = [
        sys.executable,
        REPOSITORY / "examples/device_files.py",
        "serial",
        fresh.work / "tty*",
    ]
    fresh.start_agent("node", "--provider", shlex.join(map(str, example)))
    fresh.detach("job", "echo $SERIAL_DEVICES", "--custom", "serial=1")
    assert fresh.instances("job")[0]["state"] == "pending"
    (fresh.work / "tty0").touch()
    assert fresh.muster("logs", "-f", "job").stdout == f"{fresh.work}/tty0\n"


def test_a_plug_in_s_own_operation_and_a_reservation_from_the_command_line(fresh):
    fresh.start_server()
    fresh.start_agent("node", "--provider", shlex.join([sys.executable, "-c", ONE_KIND]))
    eventually(lambda: "coin" in node_of(fresh)["total"])
    for _ in range(2):
        fresh.muster("operate", "node", "mint", "mint", "coins=3", "--id", "once")
    assert "it has mint" in fresh.muster("operate", "node", "mint", "melt", status=2).stderr
    fresh.muster("reserve", "node", "--user", "ann", "--custom", "coin=2", "--cpu", "0.5")
    node = node_of(fresh)
    assert (node["total"]["coin"], node["free"]["coin"]) == (3, 1)
    assert node["reserved"] == {"ann": {"cpu": 0.5, "coin": 2}}
    fresh.detach("job", "true", "--custom", "coin=2")
    assert "reserved for another user" in fresh.muster("why", "job").stdout
    fresh.muster("unreserve", "node", "--user", "ann")
    fresh.muster("wait", "job")


def test_a_provider_that_hangs_crashes_or_prints_rubbish_loses_only_its_own_resources(fresh):
    endings = {
        "hangs": ("exec sleep 600", "has not answered for 15s"),
        "crashes": ("echo out of toner >&2; exit 3", "exited with code 3: out of toner"),
        "babbles": ("echo hello; exec sleep 600", "it wrote 'hello'"),
        "floods": ("exec cat /dev/zero", "a line of over 1 MiB"),
    }
    flags = ["--provider", "no-such-program"]
    for name, (ending, _) in endings.items():
        well = f"until [ -e break ]; do {OFFER}; sleep 0.1; done"
        script = f"{SUBSCRIBE}; {well}; {ending}".replace("NAME", name)
        flags += ["--provider", shlex.join(["sh", "-c", script])]
    fresh.start_server()
    agent = fresh.start_agent("node", *flags)
    fresh.detach("job", f"{until_file('go')}; exit 5", *(f"--custom={name}=1" for name in endings))
    fresh.when("job", "running")
    (fresh.work / "break").touch()
    for name, (_, complaint) in (endings | {"no-such-program": (0, "No such file")}).items():
        said = f"provider {name}: "
        eventually(
            lambda s=said, c=complaint: [p for p in node_of(fresh)["problems"] if s in p and c in p]
        )
    assert set(node_of(fresh)["total"]) == {"cpu", "memory", "cores", "gpu", "disk"}
    assert fresh.muster("run", "echo", "others").stdout == "others\n"
    (fresh.work / "break").unlink()
    eventually(lambda: node_of(fresh)["free"].get("crashes") == 1)
    (fresh.work / "go").touch()
    fresh.muster("wait", "job", status=5)

    left = [
        one.pid for one in psutil.Process(agent.pid).children() if one.name() in ("sh", "sleep")
    ]
    agent.kill()
    eventually(lambda: not node_of(fresh)["connected"])
    fresh.start_agent("node", *flags)
    eventually(lambda: not any(map(is_alive, left)))


def test_200_volume_operations_while_provider_agent_and_server_are_killed(fresh):
    root, pid_file, rng = fresh.work / "root", fresh.work / "provider-pid", random.Random(6)
    root.mkdir()
    plug_in = [sys.executable, Path(__file__).with_name("disk_plug_in.py"), root, pid_file]
    flags = ["--disk", fresh.work / "no-such-disk", "--provider", shlex.join(map(str, plug_in))]
    daemons = {"server": fresh.start_server(), "agent": fresh.start_agent("node", *flags)}
    sizes, finished = {}, threading.Semaphore(0)

    def see_through(method, path, body):
        """As a careful client would: the same id until it has an answer."""

        def outcome(method, path, body):
            with contextlib.suppress(OSError, HTTPException):
                status, operation = fresh.api(method, path, body)
                assert status < 300 or operation["reason"] in (
                    "provider_down",
                    "no_room",
                    "volume_not_ready",
                ), operation
                return status < 300 and operation["state"] != "pending" and operation

        operation = eventually(lambda: outcome(method, path, body))
        while again := operation["planned_again_as"]:
            operation = eventually(lambda: outcome("GET", f"/v1/operations/{again}", None))
        assert operation["state"] == "finished", operation
        finished.release()

    def life_of(number):
        name = f"v{number}"
        see_through("POST", "/v1/volumes", {"id": f"make-{name}", "name": name, "size": "1K"})
        (root / name / "data").write_text(name * 1000)
        sizes[name] = 1024 * (number + 2)
        see_through(
            "POST", f"/v1/volumes/{name}/grow", {"id": f"grow-{name}", "size": f"{number + 2}K"}
        )
        if number % 2:
            see_through("DELETE", f"/v1/volumes/{name}", {"id": f"drop-{name}"})
            del sizes[name]

    with ThreadPoolExecutor(4) as pool:
        lives = [pool.submit(life_of, number) for number in range(80)]
        for victim in rng.sample(["provider", "agent", "server"] * 5, 15):
            for _ in range(rng.randint(6, 16)):
                assert finished.acquire(timeout=60), [
                    life.exception() for life in lives if life.done()
                ]
            if victim == "provider":
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(eventually(lambda: pid_file.read_text().strip())), signal.SIGKILL)
                continue
            daemons[victim].kill()
            daemons[victim].wait()
            daemons[victim] = (
                fresh.start_server() if victim == "server" else fresh.start_agent("node", *flags)
            )
        for life in lives:
            life.result()

    def listed():
        return {
            one["name"]: one["size_bytes"]
            for one in fresh.json("volumes")
            if one["state"] == "ready"
        }

    eventually(lambda: listed() == sizes)
    assert (
        set(os.listdir(root))
        == {".muster", *sizes}
        == {".muster", *(v["name"] for v in fresh.json("volumes"))}
    )
    assert all((root / name / "data").read_text() == name * 1000 for name in sizes)
    assert [one["state"] for one in fresh.json("operations")].count("finished") == 200
    node = node_of(fresh)
    assert node["total"]["disk"] - node["free"]["disk"] == sum(sizes.values())
    eventually(lambda: '"operations":{}' in (root / ".muster/journal.json").read_text())


def test_idle_cpu_is_lent_at_the_lowest_weight_and_taken_back(fresh):
    needs.root("make cgroups")
    fresh.start_server()
    fresh.start_agent("node", "--cpu", "0.3", "--oversubscribe")
    busy = f"until [ -e rest ]; do :; done; {until_file('end')}"
    fresh.detach("owner", f"mkfifo work; read line < work; {busy}", "--cpu", "0.3")
    fresh.when("owner", "running")
    spare = f"echo $MUSTER_ATTEMPT_ID >> lent; {until_file('end')}"
    fresh.detach("spare", spare, "--cpu", "0.2", "--revocable")
    (attempt_id,) = fresh.lines_of("lent")
    assert node_of(fresh)["revocable"] == {"cpu": 0.2}
    weights = [
        *Path("/sys/fs/cgroup").glob(f"**/{attempt_id}/cpu.shares"),
        *Path("/sys/fs/cgroup").glob(f"**/{attempt_id}/cpu.weight"),
    ]
    assert {path.read_text() for path in weights} in ({"2\n"}, {"1\n"})

    (fresh.work / "work").write_text("\n")
    eventually(lambda: fresh.json("ps", "spare", "-a")[0]["reason"] == "evicted")
    (fresh.work / "rest").touch()
    fresh.lines_of("lent", 2)
    (fresh.work / "end").touch()
    fresh.muster("wait", "spare")
