"""A PodGroup's status, in the phases of its own API.

It is written when it changes here, and not whenever the object differs. So a controller that also
writes it is never fought with.
"""

from collections import Counter

from muster.kube import groups, objects
from muster.kube.core import telling
from muster.kube.core.actions import Report
from muster.kube.core.pods import ENDED, Gang, GroupStatus
from muster.kube.core.view import ClusterView

NEVER_WHOLE = ("", "Pending", "Inqueue", "Scheduling")
_UNCLAIMED_S = 5.0  # Volcano's own scheduler answers a new group within a second.


def report(view: ClusterView, gang: Gang) -> None:
    if gang.source is None:
        return
    if gang.ours:
        new = _status_of(gang)
    elif is_unclaimed(gang) and view.now >= gang.seen_at + _UNCLAIMED_S:
        new = GroupStatus("Inqueue")
    else:
        return
    old = gang.reported
    is_news = new._replace(message="") != old._replace(message="")
    if is_news or (new != old and view.now - gang.reported_at >= telling.RETELL_S):
        gang.reported, gang.reported_at = new, view.now
        view.actions.append(Report(gang, new))


def is_unclaimed(gang: Gang) -> bool:
    """Whether it is a group of Volcano's with no pods yet, which no scheduler has answered.

    Volcano's Job controller makes no pods until the group is Inqueue.
    """
    if gang.source is None or gang.members or not gang.key.startswith(groups.VOLCANO):
        return False
    return gang.source.status.phase in ("", "Pending") and not gang.source.status.conditions


def as_written(source: objects.PodGroup) -> GroupStatus:
    status = source.status
    unmet = (c for c in status.conditions if (c.type, c.status) == ("Unschedulable", "True"))
    reason, message = next(((c.reason, c.message) for c in unmet), ("", ""))
    return GroupStatus(
        status.phase, status.running, status.succeeded, status.failed, reason, message
    )


def _status_of(gang: Gang) -> GroupStatus:
    counts = Counter(member.phase for member in gang.members if member.node)
    numbers = counts["Running"], counts["Succeeded"], counts["Failed"]
    bound = [member for member in gang.placed if not member.waiting]
    is_over = bool(gang.members) and all(member.phase in ENDED for member in gang.members)
    is_volcano, is_whole = gang.key.startswith(groups.VOLCANO), not gang.missing(bound)
    if is_over and (is_whole or counts["Failed"]):
        phase = "Completed" if is_volcano else "Finished" if is_whole else "Failed"
    elif is_whole and (is_volcano or not gang.missing([m for m in bound if m.phase != "Pending"])):
        phase = "Running"
    elif gang.was_whole and not is_whole:
        phase = "Unknown"
    elif is_volcano:
        phase = "Inqueue"
    else:
        phase = "Pending" if gang.missing(list(gang.members)) else "Scheduling"
    if not (is_volcano and gang.wait and gang.members) or is_over:
        return GroupStatus(phase, *numbers)
    lacks_room = gang.wait.reason in telling.FOR_LACK_OF_ROOM
    reason = "NotEnoughResources" if lacks_room else "NotEnoughTasks"
    return GroupStatus(phase, *numbers, reason, gang.wait.message.removeprefix("its "))
