"""The reference pages are current, complete, and true to what the commands print."""

import json
import re

import msgspec
import pytest

from muster.model.api.streams import STREAM
from muster.model.hardware import Gpu
from muster.model.node import Enforcement
from muster.model.states import Reason, State
from tests.manual import examples
from tests.support.needs import REPOSITORY
from tools import reference, schemas
from tools.reference.commands import every_command, flags_of
from tools.reference.job_keys import every_key
from tools.reference.json_output import OUTPUTS

PRINTS = {
    name: kind
    for struct, in_list, alone in OUTPUTS
    for names, kind in ((in_list, list[struct]), (alone, struct))
    for name in filter(None, names.split(", "))
}
# Each is run with `-o json`, in this order. Words after a colon are the command's arguments.
TOUR = """
secret set: key --file web.yaml
secret list
secret delete: key
quota set: ann --cpu 1
quota list
quota remove: ann
token create: --role viewer --name spare
token list
token revoke: spare
volume create: data --size 1M
volume grow: data --size 2M
volumes
volume delete: data
reserve: cpu-1 --user ann --cpu 1
unreserve: cpu-1 --user ann
operations
apply: web.yaml nightly.yaml
wait: web
endpoints: web
show: web
why: web
ps
restart: web
scale: web 0
trigger: nightly
run: --detach --name idle --count 2 --parallel 1 --gpu 1 -- sleep 600
queue
update: idle --priority 1
requeue: idle
hold: idle
release: idle
jobs
stop: idle
rerun: idle
delete: idle
usage
nodes
history: cpu-1
roll-call
cordon: cpu-1
uncordon: cpu-1
drain: cpu-1 --detach
forget: cpu-1 --force
events
"""
NOT_TOURED = {"operate", "abandon"}  # They need a plug-in.
JOB_FILES = """
echo '{name: web, kind: service, command: sleep 600, ports: [http], update: {linger: 0s}}' >web.yaml
echo '{name: nightly, command: "true", schedule: "@yearly"}' >nightly.yaml
"""


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


@pytest.mark.parametrize(("name", "text"), reference.pages().items(), ids=list(reference.pages()))
def test_a_generated_page_is_current(name, text):
    assert page(name) == text, "run `make generated`"


def test_every_command_and_flag_has_a_description():
    lacking = [name for name, command in every_command() if not command.help]
    lacking += [
        f"{name} {flag.opts[-1]}"
        for name, command in every_command()
        for flag in flags_of(command)
        if not re.sub(r"\[.*?\]", "", flag.help or "").strip()  # A default alone is not enough.
    ]
    assert lacking == []


def test_every_job_key_has_a_description_and_one_row():
    keys, text = list(every_key()), page("reference/job-keys.md")
    assert [key.path for key in keys if not key.meaning] == []
    assert [key.path for key in keys if text.count(f"\n| `{key.path}` |") != 1] == []


def test_every_command_that_prints_json_is_listed():
    with_json = {
        name
        for name, command in every_command()
        if any("--output" in flag.opts for flag in flags_of(command))
    }
    assert with_json == {*PRINTS, "topology", "simulate", "replay"}  # These three have no API type.


@pytest.mark.slow
def test_each_command_prints_the_type_that_is_listed():
    tour = dict(line.partition(":")[::2] for line in TOUR.strip().splitlines())
    assert set(tour) == set(PRINTS) - NOT_TOURED
    typed = {
        name: examples.Command(f"muster {name} -o json {arguments} 2>errors || cat errors", "admin")
        for name, arguments in tour.items()
    }
    examples.run([examples.Command(JOB_FILES, "admin"), *typed.values()])
    for name, command in typed.items():
        assert command.printed.startswith(("{", "[\n")), (name, command.printed)
        printed = json.loads(command.printed)
        # Converting drops any key that the type lacks, and adds any that it has a default for.
        assert json.loads(msgspec.json.encode(msgspec.convert(printed, PRINTS[name]))) == printed
    node = json.loads(typed["nodes"].printed)[-1]
    assert tuple(node["gpus"][0]) == Gpu.__struct_fields__
    assert tuple(node["enforcement"]) == Enforcement.__struct_fields__


def test_the_api_page_has_every_public_route_with_its_keys():
    rows = dict(re.findall(r"^\| `([A-Z]+ /\S+)` \|(.*)", page("reference/api.md"), re.MULTILINE))
    public = [route for route in schemas.declared_routes() if not route.internal or route is STREAM]
    assert set(rows) == {f"{route.method} {route.path}" for route in public}
    for route in public:
        row = rows[f"{route.method} {route.path}"]
        row += "`mine` `user` `name` `label` `state`" * ("#filters" in row)
        row += "`after` `limit`" * ("#pages" in row)
        keys = getattr(route.takes, "__struct_fields__", ())
        assert [key for key in keys if not re.search(rf"`{key}[`=]", row)] == [], route.path


def test_every_state_and_reason_is_explained():
    text = page("reference/states.md")
    assert [code for code in (*State, *Reason) if f"| `{code}` |" not in text] == []
