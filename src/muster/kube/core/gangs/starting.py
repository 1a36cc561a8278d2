"""Which members of a gang must start together, and when their binds may be sent."""

from muster.kube import groups
from muster.kube.core import backfill, binding, queueing
from muster.kube.core.pods import Gang, Pod
from muster.kube.core.view import ClusterView
from muster.kube.requests import NOT_IMPLEMENTED, size_of
from muster.kube.translate import Held
from muster.model.request import Request
from muster.model.states import Reason
from muster.model.wording import counted
from muster.scheduler.gang import never_fits, too_little_room
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

GANG_NOT_READY = "gang_not_ready"
_HIGHEST_PRIORITY = 1_000_000_000  # That a user's PriorityClass can have.


def queue_starters(view: ClusterView, gang: Gang) -> None:
    """Queues the members that would make up the minimum, or says why there are none."""
    _note_minimum(view, gang)
    waiting = [member for member in gang.members if member.waiting and not member.node]
    before, gang.starters = gang.starters, []
    if gang.has_minimum:
        queueing.dequeue(view, gang)
        return set_wait(view, gang, None)
    hindrances = _hindrances(view, waiting)
    gang.starters = _starters(view, gang, [m for m in waiting if m not in hindrances])
    nominees = {member for member in waiting if member.waiting and member.waiting.nominated}
    if nominees != set(gang.starters):
        while nominees:
            queueing.withdraw_nomination(view, nominees.pop())
    if nominees or gang.starters != before:
        queueing.dequeue(view, gang)
    if not gang.starters:
        set_wait(view, gang, _hold(view, gang, waiting, hindrances))
    elif nominees:
        words = f"{_its(gang)} waits for pods of lower priority to leave"
        set_wait(view, gang, Held(Reason.NO_ROOM, words))
    else:
        _enqueue(view, gang, is_new=gang.starters != before)


def send_if_ready(view: ClusterView, gang: Gang) -> None:
    """Sends the members' binds, once the claims of enough of them are ready."""
    placed = gang.placed if gang.has_minimum else []
    ready = [m for m in placed if not (m in view.to_advance or (m.waiting and m.waiting.awaited))]
    if ready and not gang.missing(ready):
        for member in ready:
            if member.is_only_assigned and member.waiting and member.waiting.not_before <= view.now:
                binding.send(view, member)


def lack_of_room(view: ClusterView, gang: Gang, room: int) -> Held:
    """Says why the starters did not fit, when there was room for so many of them."""
    engine, members = view.engine, [member.wanted for member in gang.starters]
    assert gang.group
    assert gang.queue_class
    if reserved := backfill.in_the_way(view, gang.queue_class, members):
        return reserved
    words = ""
    if gang.could_ever_fit_at != engine.table.traits_generation:
        words = never_fits(engine, members)
        gang.could_ever_fit_at = -1 if words else engine.table.traits_generation
    reason = Reason.NEVER_FITS if words else Reason.NO_ROOM
    words = words or too_little_room(room, len(members)).message
    if key := gang.group.topology_key:
        words += f" within one {key}"
    for member in {member.wanted.shape: member for member in gang.starters}.values():
        refusal = engine.explain(member.wanted)
        if not refusal.feasible and not (room and member.wanted.affinity.near):
            reason = Reason.NEVER_FITS if refusal.never else reason
            words = f"0/{refusal.nodes} nodes are available for {member.name}: {refusal.message}"
            words += f" (the group's topology key is {key})" if key else ""
            break
    return Held(reason, f"{_its(gang)} does not fit: {words}")


def set_wait(view: ClusterView, gang: Gang, wait: Held | None) -> None:
    if wait != gang.wait:
        gang.wait, view.stale_gangs[gang] = wait, None
        view.unjudged |= {member: None for member in gang.members if member.waiting and wait}


def _note_minimum(view: ClusterView, gang: Gang) -> None:
    """Without its minimum a gang holds no room that it can give back, and no member waits alone."""
    had_it, group = gang.has_minimum, gang.group
    gang.has_minimum = bool(group and not group.unsupported and not gang.missing(gang.placed))
    for member in gang.members:
        if member.is_only_assigned and not gang.has_minimum:
            binding.take_back(view, member, "cannot start without the rest of its PodGroup")
        elif member.waiting and not member.node and gang.has_minimum != had_it:
            queueing.enqueue(view, member)


def _enqueue(view: ClusterView, gang: Gang, *, is_new: bool) -> None:
    first, queue_class = min(member.created for member in gang.starters), _class_of(gang)
    key = QueueKey(-queue_class.priority, f"{first} {gang.key}")
    if is_new or queue_class != gang.queue_class:
        gang.could_ever_fit_at = -1
    if (key, queue_class) != (gang.queue_key, gang.queue_class):
        queueing.dequeue(view, gang)
        gang.queue_key, gang.queue_class, view.queued[key] = key, queue_class, gang
        view.queue.add(key, queue_class)
        if gang.wait and gang.wait.reason == GANG_NOT_READY:
            gang.wait = None


def _starters(view: ClusterView, gang: Gang, able: list[Pod]) -> list[Pod]:
    """The largest comes first. If more wait than are needed, the highest and oldest are taken."""
    if gang.group is None or gang.group.unsupported:
        return []
    placed = gang.placed
    shapes = {m.wanted.shape for m in able} if len(able) > gang.missing(placed) else set()
    hopeless = {shape for shape in shapes if view.engine.explain(Request(shape)).never}
    able.sort(key=lambda m: (-m.priority, m.created, len(m.name), m.name))
    able.sort(key=lambda m: (not m.charged, m.wanted.shape in hopeless))
    chosen = gang.group.starters([m.task for m in placed], [m.task for m in able])
    return sorted((able[n] for n in chosen), key=lambda m: size_of(m.wanted), reverse=True)


def _hindrances(view: ClusterView, members: list[Pod]) -> dict[Pod, str]:
    """The members that cannot start now, and why."""
    found, owners = {}, dict[str, Pod]()
    for member in members:
        waiting = member.waiting
        assert waiting
        for claim in view.volumes.exclusive_claims_of(member.key):
            if (owner := owners.setdefault(claim, member)) is not member:
                found[member] = f"it shares the ReadWriteOncePod claim {claim} with {owner.name}"
        if waiting.held:
            found[member] = waiting.held.message
        elif member.evicted:
            found[member] = "it is being evicted"
        elif waiting.not_before > view.now:
            found[member] = waiting.told.message or "it is backing off"
    return found


def _class_of(gang: Gang) -> QueueClass:
    """A half-bound gang goes before all others, since the room that it holds is idle."""
    classes = [queueing.class_of(member) for member in gang.starters]
    priority = min(each.priority for each in classes)
    if gang.half_bound_since is not None and not gang.timeouts:
        priority = max(priority, _HIGHEST_PRIORITY)
    longest_s = max(each.longest_s for each in classes)
    # The key stands for its `user`, so that no two gangs are one class.
    return QueueClass(classes[0].request, frozenset(), gang.key, priority, longest_s, len(classes))


def _hold(view: ClusterView, gang: Gang, waiting: list[Pod], hindrances: dict[Pod, str]) -> Held:
    if gang.group is None:
        api = gang.key.partition("/")[0]
        return Held(GANG_NOT_READY, f"{_its(gang)} does not exist in {api}, or may not be read")
    if field := gang.group.unsupported:
        return Held(NOT_IMPLEMENTED, f"{_its(gang)} has {field}, which Muster does not implement")
    members = [*gang.placed, *waiting]
    if hindrances and not gang.missing(members):
        member, words = next(iter(hindrances.items()))
        return Held(GANG_NOT_READY, f"{_its(gang)} waits for {member.name}: {words}")
    more = counted(gang.missing(members), "more member")
    if tasks := gang.group.short_tasks(member.task for member in members):
        more += f", including some for the task {tasks[0]},"
    words = f"{_its(gang)} needs {more} with the schedulerName {view.settings.name}"
    return Held(GANG_NOT_READY, f"{words} before any can start")


def _its(gang: Gang) -> str:
    return f"its PodGroup {groups.name_in(gang.key)}"
