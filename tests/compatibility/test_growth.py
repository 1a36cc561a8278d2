"""Nothing new may be ignored by a released agent, or taken for damage by a released server."""

import json
import re

from tests.compatibility import internals, surface
from tests.compatibility.recorded import all_releases

# Each field of an order that the first release lacks is in one of these two. A nested one goes by
# its path, such as "grant.pids".
# The field, and the feature that keeps such an order from older agents.
GUARDED_BY_FEATURE = {"script": "script", "log_file": "log_file", "input": "stdin"}
GUARDED_BY_FEATURE |= {"warning": "warn", "see_all_gpus": "see_all_gpus", "token": "credential"}
GUARDED_BY_FEATURE |= {"wrapper": "wrapper", "secrets": "secrets"}
SAFE_TO_IGNORE = {
    *("job", "index"),  # An older agent reads these from the order's variables.
    "check.host",  # It probes only loopback, as it always has.
    *("umask", "own_variables"),  # The job starts as it always has under that agent.
    "requeue",  # It reports a failure before it has looked at its cards.
}

ORDER_FIELD = re.compile(r"stored accepted_order\.order\.(\S+): exists")
JOB_KEY = re.compile(r"stored versions\.spec\.(\S+): exists")
CHOICE = re.compile(r"stored (?!accepted_order|journal)(\S+): may be (.*)")  # The server's only.

# The first release's recording lists the values of each Literal, but not those of each enum.
_STATES = "pending starting running stopping unreachable succeeded failed stopped lost"
FIRST_ENUMS = {
    "tokens.role": "node viewer user admin agent",
    "jobs.final_state": "pending running succeeded failed stopped",
    "attempts.seen.result.state": _STATES,
    "ended_attempts.seen.result.state": _STATES,
    "instances.last_failure.state": _STATES,
}


def matches(pattern, lines):
    return {found for line in lines for found in pattern.findall(line)}


def new_order_fields(released, present):
    """The outermost only: what lies within a new field is ignored with it."""
    new = matches(ORDER_FIELD, present) - matches(ORDER_FIELD, released)
    return {path for path in new if path.rpartition(".")[0] not in new}


def unreadable(released, present):
    """The job keys and stored values of `present` that the release's server would refuse."""
    keys = matches(JOB_KEY, present) - matches(JOB_KEY, released)
    choices = matches(CHOICE, released)
    checked = {field for field, _ in choices}  # It ignores a field that is new to it.
    values = [pair for pair in matches(CHOICE, present) - choices if pair[0] in checked]
    return sorted([*(f"the job key {key}" for key in keys), *map(" = ".join, values)])


def lines_of(release):
    lines = release.text("surface.txt.gz").splitlines()
    for field, values in FIRST_ENUMS.items():
        lines += [f"stored {field}: may be {value!r}" for value in values.split()]
    return lines


def test_no_agent_is_sent_an_order_that_it_would_misread():
    new = new_order_fields(lines_of(all_releases()[0]), list(surface.stored_facts()))
    listed = GUARDED_BY_FEATURE.keys() | SAFE_TO_IGNORE
    assert not new - listed, (
        f"An older agent would silently ignore {sorted(new - listed)} in an order. If the job "
        "would then lack something that it asked for, add its job key to FEATURES in "
        "model/wire/features.py, and list the field with that feature in GUARDED_BY_FEATURE here. "
        "If not, add it to SAFE_TO_IGNORE."
    )
    assert not listed - new, f"{sorted(listed - new)} are not new in an order. Unlist them here."
    later = set(internals.find("features")) - set(internals.find("first features"))
    for field, feature in GUARDED_BY_FEATURE.items():
        assert feature in later, (
            f"{feature!r} does not keep an order with {field} from older agents. Put it in "
            "FEATURES in model/wire/features.py, and not in FIRST_FEATURES."
        )


def test_a_store_that_a_release_cannot_read_has_a_newer_format(release):
    version = json.loads(release.text("backup.gz").partition("\n")[0])["muster_backup"]
    if internals.find("store format").version == version:
        grown = unreadable(lines_of(release), list(surface.stored_facts()))
        assert not grown, (
            f"The server of {release} cannot read {', '.join(grown)}, and the store's format is "
            f"still its own, {version}, so it would call the store damaged rather than newer. "
            "Raise the version: append a migration to FORMAT in store/location.py. "
            "`lambda store: Changes()` will do if no record needs rewriting."
        )


def test_growth_is_noticed():
    released = lines_of(all_releases()[0])
    present = [
        *released,
        "stored accepted_order.order.grant.pids: exists",
        "stored accepted_order.order.secrets: exists",
        "stored accepted_order.order.secrets.name: exists",
        "stored accepted_order.order.check.kind: may be 'grpc'",
        "stored versions.spec.resources.pids: exists",
        "stored jobs.kind: may be 'cron'",
        "stored jobs.new_field: may be 'anything'",
        "stored tokens.role: may be 'auditor'",
    ]
    assert new_order_fields(released, present) == {"grant.pids", "secrets"}
    assert unreadable(released, present) == [
        "jobs.kind = 'cron'",
        "the job key resources.pids",
        "tokens.role = 'auditor'",
    ]
