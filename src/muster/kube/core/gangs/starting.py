"""Which members of a gang must start together, and when their binds may be sent."""

from muster.kube import groups
from muster.kube.core import backfill, binding, queueing
from muster.kube.core.pods import Gang, Pod
from muster.kube.core.view import ClusterView
from muster.kube.requests import NOT_IMPLEMENTED, size_of
from muster.kube.translate import Held
from muster.model.states import Reason
from muster.model.wording import counted
from muster.scheduler import gang as fitting
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

GANG_NOT_READY = "gang_not_ready"
_HIGHEST_PRIORITY = 1_000_000_000  # That a user's PriorityClass can have.


def queue_starters(view: ClusterView, gang: Gang) -> None:
    """Queues the members that would make up the minimum, or says why there are none."""
    group = gang.group
    has_minimum = bool(group and not group.unsupported and not gang.missing(gang.placed))
    for member in () if has_minimum else gang.members:
        if member.is_only_assigned:
            binding.take_back(view, member, "cannot start without the rest of its PodGroup")
    waiting = [member for member in gang.members if member.waiting and not member.node]
    if has_minimum != gang.has_minimum:
        gang.has_minimum = has_minimum
        for member in waiting:
            queueing.enqueue(view, member)
    before, gang.starters = gang.starters, [] if has_minimum else _starters(view, gang, waiting)
    nominees = {member for member in waiting if member.waiting and member.waiting.nominated}
    if not has_minimum and nominees != set(gang.starters):
        while nominees:
            queueing.withdraw_nomination(view, nominees.pop())
    if not gang.starters:
        queueing.dequeue(view, gang)
        return set_wait(view, gang, None if has_minimum else _hold(view, gang, waiting))
    first = min(member.created for member in gang.starters)
    queue_class = _class_of(gang)
    key = QueueKey(-queue_class.priority, f"{first} {gang.key}")
    if nominees or (key, queue_class, gang.starters) != (gang.queue_key, gang.queue_class, before):
        queueing.dequeue(view, gang)
    gang.queue_class = queue_class
    if nominees:
        words = f"{_its(gang)} waits for pods of lower priority to leave"
        set_wait(view, gang, Held(Reason.NO_ROOM, words))
    elif gang.queue_key is None:
        gang.queue_key, view.queued[key] = key, gang
        view.queue.add(key, queue_class)
        if gang.wait and gang.wait.reason == GANG_NOT_READY:
            gang.wait = None


def send_if_ready(view: ClusterView, gang: Gang) -> None:
    """Sends the members' binds, once the claims of enough of them are ready."""
    placed = gang.placed if gang.has_minimum else []
    ready = [m for m in placed if not (m in view.to_advance or (m.waiting and m.waiting.awaited))]
    for member in ready if ready and not gang.missing(ready) else ():
        if member.is_only_assigned and member.waiting and member.waiting.not_before <= view.now:
            binding.send(view, member)


def lack_of_room(view: ClusterView, gang: Gang, room: int) -> Held:
    """Says why the starters did not fit, when there was room for so many of them."""
    engine, members = view.engine, [member.wanted for member in gang.starters]
    assert gang.group
    assert gang.queue_class
    if reserved := backfill.in_the_way(view, gang.queue_class, members):
        return reserved
    reason, words = fitting.lack_of_room(engine, members, room) or (Reason.NO_ROOM, "")
    if words and gang.group.topology_key:
        words += f" within one {gang.group.topology_key}"
    for member in {member.wanted.shape: member for member in gang.starters}.values():
        refusal = engine.explain(member.wanted)
        if not refusal.feasible and not (words and member.wanted.affinity.near):
            reason = Reason.NEVER_FITS if refusal.never else reason
            words = f"0/{refusal.nodes} nodes are available for {member.name}: {refusal.message}"
            break
    words = words or fitting.too_little_room(room, len(members)).message
    return Held(reason, f"{_its(gang)} does not fit: {words}")


def set_wait(view: ClusterView, gang: Gang, wait: Held | None) -> None:
    if wait != gang.wait:
        gang.wait, view.stale_gangs[gang] = wait, None
        view.unjudged |= {member: None for member in gang.members if member.waiting and wait}


def _starters(view: ClusterView, gang: Gang, waiting: list[Pod]) -> list[Pod]:
    """The largest comes first. If more wait than are needed, the highest and oldest are taken."""
    if gang.group is None or gang.group.unsupported:
        return []
    able = [member for member in waiting if not _hindrance(view, member)]
    able.sort(key=lambda m: (not m.charged, -m.priority, m.created, len(m.name), m.name))
    chosen = gang.group.starters([m.task for m in gang.placed], [m.task for m in able])
    return sorted((able[n] for n in chosen), key=lambda m: size_of(m.wanted), reverse=True)


def _hindrance(view: ClusterView, member: Pod) -> str:
    waiting = member.waiting
    assert waiting
    if waiting.held:
        return waiting.held.message
    return (waiting.told.message or "it is backing off") if waiting.not_before > view.now else ""


def _class_of(gang: Gang) -> QueueClass:
    """A half-bound gang goes before all others, since the room that it holds is idle."""
    classes = [queueing.class_of(member) for member in gang.starters]
    priority = min(each.priority for each in classes)
    if gang.half_bound_since is not None and not gang.timeouts:
        priority = max(priority, _HIGHEST_PRIORITY)
    longest_s = max(each.longest_s for each in classes)
    return QueueClass(classes[0].request, frozenset(), gang.key, priority, longest_s, len(classes))


def _hold(view: ClusterView, gang: Gang, waiting: list[Pod]) -> Held:
    if gang.group is None:
        return Held(GANG_NOT_READY, f"{_its(gang)} does not exist")
    if field := gang.group.unsupported:
        return Held(NOT_IMPLEMENTED, f"{_its(gang)} has {field}, which Muster does not implement")
    hindered = {m: words for m in waiting if (words := _hindrance(view, m))}
    if hindered and not gang.missing([*gang.placed, *waiting]):
        member, words = next(iter(hindered.items()))
        return Held(GANG_NOT_READY, f"{_its(gang)} waits for {member.name}: {words}")
    more = counted(gang.missing([*gang.placed, *waiting]), "more member")
    return Held(GANG_NOT_READY, f"{_its(gang)} needs {more} before any can start")


def _its(gang: Gang) -> str:
    return f"its PodGroup {groups.name_in(gang.key)}"
