"""Says why a pod waits: in its condition, and now and then in an event."""

import re

from muster.kube.core import backfill, queueing
from muster.kube.core.actions import Announce, Tell
from muster.kube.core.pods import Pod, Told
from muster.kube.core.view import ClusterView
from muster.kube.translate import Held
from muster.model.states import Reason

RETELL_S = 30.0  # For a message in which only the numbers have changed.
EVENT_EVERY_S = 600.0
NOMINATED = "nominated"
QUEUED = Held(Reason.QUEUED, "waiting for its turn")
# Autoscalers add nodes for a pod that is Unschedulable, so it is said only where one could help.
FOR_LACK_OF_ROOM = (Reason.NO_ROOM, Reason.NEVER_FITS, Reason.RESERVED, NOMINATED)


def wait_of(view: ClusterView, pod: Pod) -> Held:
    """Why a pod that has no node waits."""
    waiting = pod.waiting
    assert waiting
    if waiting.held:
        return waiting.held
    if waiting.nominated:
        return Held(
            NOMINATED, f"waiting on {waiting.nominated} for pods of lower priority to leave"
        )
    if pod.gang and not pod.gang.has_minimum:
        return pod.gang.wait or QUEUED
    refusal = view.engine.explain(pod.wanted)
    if refusal.feasible:
        return backfill.in_the_way(view, queueing.class_of(pod), [pod.wanted]) or QUEUED
    reason = Reason.NEVER_FITS if refusal.never else Reason.NO_ROOM
    return Held(reason, f"0/{refusal.nodes} nodes are available: {refusal.message}")


def tell(view: ClusterView, pod: Pod, wait: Held) -> None:
    waiting = pod.waiting
    assert waiting
    reason = "Unschedulable" if wait.reason in FOR_LACK_OF_ROOM else "SchedulerError"
    new, old, gist = (
        Told(reason, wait.message, waiting.nominated),
        waiting.told,
        gist_of(wait.message),
    )
    is_news = new._replace(message=gist) != old._replace(message=gist_of(old.message))
    if is_news or (new != old and view.now - waiting.told_at >= RETELL_S):
        waiting.told, waiting.told_at = new, view.now
        view.actions.append(Tell(pod, *new))
    last_gist, last_at = waiting.event
    if view.now - last_at >= (EVENT_EVERY_S if gist == last_gist else RETELL_S):
        waiting.event = (gist, view.now)
        seen = basis_in_words(view.topology.generation, view.engine.table.generation)
        view.actions.append(Announce(pod, "FailedScheduling", f"{wait.message[:900]} ({seen})"))


def basis_in_words(topology_generation: int, view_generation: int) -> str:
    return f"topology generation {topology_generation}, view generation {view_generation}"


def gist_of(message: str) -> str:
    return re.sub(r"[0-9.,]+\w*|s\b", "", message)
