"""What a user's quota says of each job: its defaults, and the most that it may ask for."""

from muster.control.state.cluster import Cluster
from muster.control.users.access import Caller
from muster.control.users.quotas import quota_of
from muster.errors import Forbidden
from muster.model import defaults
from muster.model.codec import to_document
from muster.model.defaults import Document
from muster.model.quantities import Duration, Size
from muster.model.spec import JobSpec

_MIB = 2**20


def defaults_for(cluster: Cluster, spec: JobSpec, owner: str) -> Document:
    """The keys that the job lacks and the site has values for."""
    quota, found = quota_of(cluster, owner), Document()
    if quota and quota.default_memory_bytes and not spec.resources.memory:
        mib = -(-quota.default_memory_bytes * spec.cpu_milli // (1000 * _MIB))
        found["resources"] = {"memory": str(Size(min(mib * _MIB, 2**50)))}
    limits = [ms for ms in (quota.default_time_ms, quota.max_time_ms) if ms] if quota else []
    if limits and spec.kind == "task" and not spec.time:
        found["time"] = str(Duration(min(limits)))
    return found


def with_defaults(cluster: Cluster, spec: JobSpec, owner: str) -> JobSpec:
    found = defaults_for(cluster, spec, owner)
    whole = found and defaults.overlaid(found, to_document(spec))
    return defaults.filled_in(whole, defaults.todays(spec.kind)) if whole else spec


def in_short(found: Document) -> dict[str, str]:
    """By their flags' names, as users see them."""
    resources: Document = found.get("resources", {})
    return {key: value for key, value in found.items() if key != "resources"} | resources


def check_ceilings(cluster: Cluster, spec: JobSpec, by: Caller, had: JobSpec | None = None) -> None:
    """Refuses a priority or time that only an admin may give, unless the job `had` as much."""
    if spec.see_all_gpus and not (by.admin or (had and had.see_all_gpus)):
        raise Forbidden(f"{spec.name} has see_all_gpus, which only an admin may give a job")
    quota = quota_of(cluster, by.user)
    if quota is None or by.admin:
        return
    ceilings = {"priority": quota.priority, "time": Duration(quota.max_time_ms or 0) or None}
    for key, most in ceilings.items():
        asked, before = getattr(spec, key), getattr(had, key, None)
        if None not in (asked, most) and asked > most and (before is None or asked > before):
            raise Forbidden(
                f"{spec.name} has {key} {asked}, and {by.user} may ask for at most {most}. Lower "
                "it, or ask an admin."
            )
