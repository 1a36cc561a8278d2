"""The defaults that a job is stored with, so that a release which changes one changes no old job.

Both a job's own keys and its defaults are documents, as in a job file. Keeping them apart lets
`apply` tell a changed file from a changed default.
"""

from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from muster.model.codec import from_document, to_document
from muster.model.quantities import Cpu
from muster.model.spec import Health, JobSpec, Kind

Document = dict[str, Any]

# The first release stored no defaults. These were its own.
_FIRST: Document = {
    "kind": "task",
    "count": 1,
    **dict.fromkeys(("exclusive", "revocable", "preemptible", "gang", "stdin", "tty"), False),
    "requeue": False,
    "continuations": 0,
    **dict.fromkeys(("see_all_gpus", "credential", "head_only", "numbered", "every_node"), False),
    "priority": 0,
    "grace": "30s",
    "retries": 0,
    "health": {"interval": "5s", "timeout": "5s", "failures": 3, "start_within": "10m"},
    "update": {"parallel": 1, "rollback": True, "linger": "2s"},
}


@cache
def todays(kind: Kind) -> Document:
    """The defaults for a job of this kind. Empty ones are left out, so they must stay empty."""
    bare = JobSpec("", "", kind, health=Health())
    defaults = _written_out(bare)
    defaults["kind"] = JobSpec("", "").kind
    defaults["resources"]["cpu"] = to_document(Cpu(bare.cpu_milli))
    return defaults


def of_first_release(given: Document) -> Document:
    cpu = "0.1" if given.get("kind") == "service" else "1"
    return _FIRST | {"resources": {"cpu": cpu, "numa": "prefer"}}


def filled_in(given: Document, defaults: Document) -> JobSpec:
    """The job that these keys describe, with `defaults` for those that are left out."""
    whole = defaults | given
    for key in defaults.keys() & given.keys():
        if isinstance(defaults[key], dict):
            whole[key] = defaults[key] | given[key]
    if "health" not in given:  # Its defaults are for a check that is asked for.
        whole["health"] = None
    if "cores" in given.get("resources", ()):  # They stand instead of a share.
        whole["resources"]["cpu"] = None
    return from_document(whole, JobSpec)


def overlaid(under: Document, over: Document) -> Document:
    """One job's keys over another's.

    Annotations and resources go one by one, and `cpu` replaces `cores` and back.
    """
    whole = under | over
    if "annotations" in under.keys() & over.keys():
        whole["annotations"] = under["annotations"] | over["annotations"]
    if "resources" in under.keys() & over.keys():
        ousted = ("cpu", "cores") if over["resources"].keys() & {"cpu", "cores"} else ()
        kept = {key: value for key, value in under["resources"].items() if key not in ousted}
        whole["resources"] = kept | over["resources"]
    return whole


def _written_out(section: Struct) -> Document:
    values = {
        key: _written_out(value) if isinstance(value, Struct) else to_document(value)
        for key, value in asdict(section).items()
    }
    return {key: value for key, value in values.items() if value not in (None, "", (), {})}
