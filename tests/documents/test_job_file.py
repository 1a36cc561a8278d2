import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.documents.job import read_job
from muster.documents.job_file import MAX_FILE_BYTES, read_job_files
from muster.errors import BadInput
from muster.model.codec import decode, encode
from muster.model.spec import JobSpec

CLEAN = """\
name: web
kind: service
command: echo "héllo 🚀"
count: 3
env: {PORT: "8080", DEBUG: "no", VERSION: "1.10", ZIP: "010", EMPTY: ""}
resources: {cpu: 0.5, memory: 256Mi}
ports: [http]
health: {http: /, port: http}
"""
AS_JSON = {
    "name": "web",
    "kind": "service",
    "command": 'echo "héllo 🚀"',
    "count": 3,
    "env": {"PORT": 8080, "DEBUG": "no", "VERSION": "1.10", "ZIP": "010", "EMPTY": ""},
    "resources": {"cpu": 0.5, "memory": "256Mi"},
    "ports": ["http"],
    "health": {"http": "/"},
}
ANCHORED = "x-base: &base {kind: service, count: 9}\n<<: *base\n" + CLEAN.replace(
    "kind: service\n", ""
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_job_files([str(path)])

    return read


def test_the_clean_file(read, tmp_path):
    (spec,) = read(CLEAN)
    assert (spec.command, spec.cpu_milli, spec.workdir) == ('echo "héllo 🚀"', 500, str(tmp_path))
    assert spec.env == {"PORT": "8080", "DEBUG": "no", "VERSION": "1.10", "ZIP": "010", "EMPTY": ""}
    assert decode(encode(spec), JobSpec) == spec


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# nothing\n---\n{CLEAN}---\n...\n",
        CLEAN.rstrip(),
        CLEAN.replace('"8080"', "8080").replace('"no"', "no").replace('"1.10"', "1.10"),
        CLEAN.replace('"010"', "010").replace('EMPTY: ""', "EMPTY: ").replace("3", '"3"'),
        CLEAN + "labels:\n",
        ANCHORED,
        json.dumps(AS_JSON),
        json.dumps([AS_JSON], indent="\t", ensure_ascii=False),
        json.dumps(AS_JSON, separators=(",", ":")).encode("utf-8-sig"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, content):
    assert read(content) == read(CLEAN)


def test_several_jobs_come_as_documents_or_a_list(read):
    text = "- {name: a, command: x}\n- {name: b, command: [x, 1, no]}\n---\nname: c\ncommand: true"
    assert [(s.name, s.command) for s in read(text)] == [
        ("a", "x"),
        ("b", ("x", "1", "no")),
        ("c", "true"),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("cuont: 2", "3: cuont: unknown key; did you mean 'count'?"),
        ("replicas: 2", "3: replicas: unknown key; did you mean 'count'?"),
        ("memory: 1G", "3: memory: unknown key; did you mean 'memory' under 'resources'?"),
        ("resources:\n  cpu: 1\n  memroy: 1G", "5: resources.memroy: unknown key; did you mean"),
        ("resources: {memory: 512}", "3: resources.memory: expected a size with a unit"),
        ("count: many", "3: count: expected a whole number from 0 to 1,000,000, got 'many'"),
        ("count: 1000001", "3: count: expected a whole number from 0 to 1,000,000"),
        ("count: 2.5", "3: count: expected a whole number"),
        ("count: 0", "3: count: a task needs a count of at least 1"),
        ("kind: servce", "did you mean 'service'?"),
        ("count: 1\ncount: 2", "4: duplicate key 'count', first given on line 3"),
        ("env: [A=1]", "3: env: expected a mapping, got a list"),
        ("env: {A: [1]}", "3: env.A: expected text, got a list"),
        ('env: {A: "\\0"}', "3: env.A: expected text, got a NUL"),
        ("env: {A: ~}", "3: env.A: expected a value, got null"),
        ("workdir:\N{NO-BREAK SPACE}x\ncount: 1", "replace the no-break space"),
        ("ports: http", "3: ports: expected a list or a mapping, got 'http'"),
        ("ports: {a: 80, b: 80}", "3: ports: two of these have the same number"),
        ("placement: {nodes: zone is a}", "3: placement.nodes: expected a selector such as"),
        ("placement:\n  near:\n  - db\n  - by zone", "6: placement.near[1]: expected a job's name"),
        ("placement: {prefer: {spread: a b}}", "placement.prefer.spread: expected a node label"),
        ("placement: {tolerate: 'a:b'}", "3: placement.tolerate: expected KEY, KEY=VALUE"),
        ("placement: {apart_from: 'db, x'}", "several jobs go in a list"),
        ("placement: {apart_from: 'job>3'}", "a name is not a number"),
        ("placement: {apart-from: db}", "did you mean 'apart_from'?"),
        ("ports: [a-b, A_B]", "3: ports: two of these names"),
        ("ports:\n- ok\n- 80", "5: ports[1]: expected a port name"),
        ("time: 90", "3: time: expected a duration with a unit"),
        ("kind: service\nretries: 1", "4: retries: only a task can have this"),
        ("kind: service\nports: [http]\nhealth: {tcp: htp}", "did you mean 'http'?"),
        ("kind: service\nhealth: {}", "4: health: expected exactly one of"),
        ("env:\n\tA: 1", "indent with spaces, not tabs"),
        ("workdir: a: b", "3: a value that holds ': ' must be in quotes"),
        ("workdir: !x y", "3: a value that starts with '!' must be in quotes"),
        ("env: &loop {A: *loop}", "3: *loop refers to no complete &loop"),
        ("---\nname: job\ncommand: y", "4: 'job' is also the name at"),
        ("---\nname: other", "4: command: this key is required"),
        ("x-deep: " + "[" * 100_000, "3: nested more than 32 levels"),
        (f"env: {{A: {'x' * 2**17}}}", "3: env.A: Linux passes a program no argument"),
    ],
    ids=lambda text: text[:30],
)
def test_an_error_says_where_and_what(read, lines, message):
    with pytest.raises(BadInput, match=r"job\.yaml:") as error:
        read(f"name: job\ncommand: x\n{lines}\n")
    assert message in error.value.message


@pytest.mark.parametrize("name", ["../x", "a/b", ".", "-rf", "a b", "a\n", "é", "x" * 64, "a" * 16])
def test_a_name_cannot_escape_a_directory_or_pass_for_an_id(read, name):
    with pytest.raises(BadInput, match="name: "):
        read(json.dumps({"name": name, "command": "x"}))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "there is no job in it"),
        ("just text", "expected a mapping, got 'just text'"),
        ("name: é".encode("latin-1") + b"\ncommand: x", "1: this is not UTF-8 text"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than the limit of 1 MiB"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "aliases expand past the limit",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 6),
    st.text("\t\n :-[]{}&*!|>'\"#,?<x1\\", max_size=6),
)
def test_no_slip_of_the_keyboard_gives_anything_but_jobs_or_a_message(
    tmp_path_factory, at, removed, typed
):
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    path.write_text(CLEAN[:at] + typed + CLEAN[at + removed :])
    try:
        outcome = read_job_files([str(path)])[0].name
    except BadInput as error:
        outcome = error.message
    assert outcome
    assert "\n" not in outcome


def test_a_job_from_a_pipe_runs_in_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipe, writing_end = os.pipe()
    with open(writing_end, "w") as file:
        file.write(CLEAN)
    assert read_job_files([f"/dev/fd/{pipe}"])[0].workdir == str(tmp_path)
    os.close(pipe)


@pytest.mark.parametrize(
    "keys",
    [
        {"command": ["x", *[None] * 200_000]},
        {"command": "x", "health": {"command": [None] * 200_000}},
        {"command": "x", "env": dict.fromkeys(map(str, range(200_000)))},
    ],
    ids=["command", "health", "env"],
)
def test_a_job_that_is_too_large_is_refused_before_its_values_are_read(keys):
    with pytest.raises(BadInput, match="at most 512 KiB"):
        read_job({"name": "huge"} | keys)
