"""Today's server opens a release's store and backup, and answers as the release did from them."""

import json
import math
from datetime import datetime

import pytest

from tests.compatibility import internals
from tests.compatibility.recorded import ask, metric_names, rows_of
from tests.compatibility.recording.scenario import PRIVATE
from tests.compatibility.values import losses, plain

# Words for people may be improved, and the rest moves with the clock or with each start.
VARYING = {"message", "generation", "leader_number", "share"}
VARYING |= {"cpu_hours", "gpu_hours", "expected_start"}


@pytest.fixture(scope="module", params=["sqlite", "postgres", "backup"])
def opened(request, release):
    """A server on the release's record, and what the release said of that."""
    recorded = release.answers[request.param]
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with release.opened(request.param, recorded["time"], postgres) as cluster:
        yield cluster, recorded


def differences(cluster, recorded, question, answer):
    today, varying = ask(cluster, recorded["tokens"], question), VARYING
    where = question.get("path") or " ".join(question["words"])
    if where == "/v1/health":
        varying = varying | {"version"}
    if "history" in where or "events" in where:  # These gain entries as a server starts.
        answer, today = (_before(recorded["time"], one) for one in (answer, today))
    if where == "/v1/overview" and answer["status"] == 200:
        answer = _with_reserved_room_taken(cluster, answer)
    found = list(losses(answer, today, f"{where} as {question['as']}: ", varying=varying))
    if (PRIVATE in json.dumps(answer)) != (PRIVATE in json.dumps(today)):
        found.append(f"{where} as {question['as']}: a job's output is not shown as it was")
    return found


def _with_reserved_room_taken(cluster, answer):
    """Corrects the release, whose tiles showed reserved room as free, unlike `muster nodes`."""
    nodes = {node["name"]: node for node in cluster.json("nodes")}
    tiles = [list(tile) for tile in answer["body"]["nodes"]]
    for tile in tiles:
        node = nodes[tile[0]]
        for place, name in enumerate(("cpu", "memory", "gpu"), 2):
            if any(name in amounts for amounts in node["reserved"].values()):
                percent = 100 - 100 * node["free"][name] / node["total"][name]
                tile[place] = math.ceil(round(percent, 6))
    return answer | {"body": answer["body"] | {"nodes": tiles}}


def _before(time, answer):
    entries = answer if isinstance(answer, list) else answer["body"]["items"]
    return [one for one in entries if datetime.fromisoformat(one["time"]).timestamp() < time]


def test_it_answers_with_all_that_the_release_answered(opened):
    cluster, recorded = opened
    found = [line for one in recorded["asked"] for line in differences(cluster, recorded, **one)]
    assert not found, "\n".join(found)


def test_it_has_every_metric(opened):
    cluster, recorded = opened
    assert not set(recorded["metrics"]) - set(metric_names(cluster))


def test_the_same_files_change_nothing(opened):
    cluster, recorded = opened
    for user, jobs in recorded["files"].items():
        question = {"as": user, "words": ["apply", "-"], "stdin": jobs}
        actions = {one["name"]: one["action"] for one in ask(cluster, recorded["tokens"], question)}
        assert actions == {one["name"]: "unchanged" for one in jobs}


def test_every_record_is_read_with_nothing_lost(opened):
    """No answer shows some fields. The rows are today's server's, so any migration has run."""
    cluster, _ = opened
    kinds, decode = internals.all_of("table"), internals.find("decode_record")
    rows = [row for row in rows_of(cluster.api("GET", "/v1/backup")[1]) if row[0] in kinds]
    assert rows
    for table, key, record in rows:
        read = plain(decode(json.dumps(record).encode(), kinds[table]))
        assert not list(losses(with_quotes(record), with_quotes(read), f"{table}/{key}"))


def with_quotes(value):
    """Joins each message with the output that it quotes, as the first release stored them."""
    if not isinstance(value, dict):
        return value
    joined = {key: with_quotes(one) for key, one in value.items()}
    for quote, message in QUOTED_MESSAGES.items():
        if text := joined.pop(quote, ""):
            joined[message] += f": {text}"
    return joined


QUOTED_MESSAGES = {
    "quote": "message",
    "check_quote": "check_message",
    "failure_quote": "failure",
    "rolled_back_quote": "rolled_back",
}
