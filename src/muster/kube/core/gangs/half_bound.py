"""Ends the state of a gang that a crash or a refused bind has left with too few members bound.

Binds are separate writes, so it cannot be prevented. The gang is first given its timeout in which
to be completed. A gang that was once whole and then lost members is its controller's business.
"""

from muster.kube import groups
from muster.kube.core import binding, telling
from muster.kube.core.actions import Announce
from muster.kube.core.pods import ENDED, Gang, Pod
from muster.kube.core.view import ClusterView
from muster.model.wording import about_time

_LONGEST_BIND_S = 90.0  # One that was sent longer ago is not waited for.


def review(view: ClusterView, gang: Gang) -> None:
    if gang.group is None:
        gang.half_bound_since = None
        return
    bound = [member for member in gang.placed if not member.waiting]
    live, missing = [m for m in bound if m.phase not in ENDED], gang.missing(bound)
    if marked := [member for member in live if member.was_marked]:
        for member in marked:
            member.was_marked = False
        if missing:
            binding.evict(view, marked, "Preempted", "Evicted with the rest of its PodGroup")
            return
    if not (missing and live):  # It is whole, or nothing of it runs.
        gang.was_whole, gang.half_bound_since, gang.timeouts = bool(live), None, 0
    elif gang.was_whole or (gang.half_bound_since is None and _has_lost_members(gang, bound)):
        gang.was_whole = True
    elif gang.half_bound_since is None or missing < gang.short_by:  # Each bind restarts the clock.
        gang.half_bound_since, gang.short_by = view.now, missing
    elif is_overdue(view, gang) and not any(_is_being_bound(view, m) for m in gang.members):
        _time_out(view, gang, live, missing)


def is_overdue(view: ClusterView, gang: Gang) -> bool:
    """Time in which the watches were down does not count."""
    if gang.group is None or gang.half_bound_since is None:
        return False
    return view.now >= max(gang.half_bound_since, view.current_since) + gang.group.timeout_s


def _has_lost_members(gang: Gang, bound: list[Pod]) -> bool:
    """Whether a gang that an earlier leader bound was whole. If not, the rest were there by then.

    Its phase cannot be trusted to say so, since other controllers write that too.
    """
    times = [member.found_bound_at for member in bound]
    if None in times:
        return False
    last = max(time or "" for time in times)
    return bool(
        gang.missing([*bound, *(m for m in gang.members if m.waiting and m.created <= last)])
    )


def _is_being_bound(view: ClusterView, member: Pod) -> bool:
    sent_at = member.waiting.sent_at if member.waiting else None
    return sent_at is not None and view.now < sent_at + _LONGEST_BIND_S


def _time_out(view: ClusterView, gang: Gang, live: list[Pod], missing: int) -> None:
    """Evicts the members that a controller will make again. Nothing would replace the others."""
    assert gang.group
    timeout_s = gang.group.timeout_s
    words = (
        f"PodGroup {groups.name_in(gang.key)} is still {missing:,} short of its minimum "
        f"after {about_time(timeout_s * (gang.timeouts + 1))}"
    )
    if controlled := [member for member in live if member.controller and member.names_us]:
        binding.evict(view, controlled, "GangTimedOut", f"Evicted because its {words}")
    if gang.timeouts % max(int(telling.EVENT_EVERY_S // timeout_s), 1) == 0:
        bare = [member for member in live if not member.controller]
        note = f"Its {words}. It has no controller, so it is left bound; delete it to free its room"
        view.actions += [Announce(member, "GangHalfBound", note) for member in bare]
        view.log(
            "warning", "gang half bound", group=gang.key, evicted=len(controlled), left=len(bare)
        )
    view.counts["gang_timeouts"] += 1
    gang.half_bound_since, gang.timeouts = view.now, gang.timeouts + 1
