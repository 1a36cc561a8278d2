"""Gangs: the pods of one PodGroup, of which the minimum is bound all together or not at all.

Whatever happens to a member only marks its gang as stale. `refresh` then works out afresh what
follows, so the order of events does not matter, and a new leader needs nothing from the last.
"""

from muster.kube.core.gangs import half_bound, starting, status
from muster.kube.core.pods import Gang
from muster.kube.core.view import ClusterView


def refresh(view: ClusterView, gang: Gang) -> None:
    view.stale_gangs.pop(gang, None)
    if gang.members:
        gang.ours = any(member.names_us for member in gang.members)
    if gang.ours:
        half_bound.review(view, gang)
        starting.queue_starters(view, gang)
        if not half_bound.is_overdue(view, gang):
            starting.send_if_ready(view, gang)
    status.report(view, gang)
    if not (gang.members or gang.source) and view.gangs.get(gang.key) is gang:
        del view.gangs[gang.key]
