"""Takes in what the API server says. Each function is given None for an object that has gone."""

from datetime import datetime

from msgspec.structs import replace

from muster.documents.convert import BadValue
from muster.kube import groups, numa, objects, translate
from muster.kube.core import backfill, queueing
from muster.kube.core.actions import Announce
from muster.kube.core.gangs import status
from muster.kube.core.pods import ENDED, PREEMPTED, Gang, Pod, Told, Waiting
from muster.kube.core.view import Budget, ClusterView, Node
from muster.model.request import Request
from muster.model.zones import Zones
from muster.scheduler.table import NodeTraits

REFUSALS = ("TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError")
FIRST_BACK_OFF_S = 10.0
LONGEST_BACK_OFF_S = 300.0


def take_node(view: ClusterView, name: str, source: objects.Node | None) -> None:
    node, traits = view.node(name), translate.node_traits(source) if source else None
    before = node.traits
    if traits == before:
        return view.tidy(node)
    # Cards are granted afresh when their number changes, as it does when a device plug-in starts.
    recharge = before is None or traits is None or _cards_of(before) != _cards_of(traits)
    if recharge:
        for pod in list(node.nominees):
            queueing.withdraw_nomination(view, pod)
        for pod in node.pods:
            view.release(pod, "is counted afresh")
    node.traits = traits
    backfill.note_node_change(view, name)
    view.to_advance |= {pod: None for pod in node.pods if pod.is_only_assigned}
    if traits is None:
        view.engine.set_zones(name, None)
        view.engine.table.remove_node(name)
        view.devices.slices.forget_node(name)
        node.history = None
        return view.tidy(node)
    view.nodes[name] = node
    view.show_traits(node, "reported" if before else "joined")
    for pod in node.pods if recharge else ():
        if pod.phase not in ENDED:
            view.charge(pod, node, "bound")
    view.show_zones(node)


def take_pod(view: ClusterView, key: str, source: objects.Pod | None, unreadable: str = "") -> None:
    """Adds, updates or removes a pod. One with an `unreadable` part is counted but not placed."""
    pod = view.pods.get(key)
    if pod and (source is None or source.metadata.uid != pod.uid):
        _remove(view, pod)
        pod = None
    if source is None:
        return None
    spec, is_ours = source.spec, source.spec.scheduler_name == view.settings.name
    is_over = source.metadata.deletion_timestamp or source.status.phase in ENDED
    if not spec.node_name and (is_over or not is_ours):
        return _remove(view, pod) if pod else None
    if pod and pod.waiting and _is_only_bound(pod.waiting.source, source):
        request = pod.request
    else:
        request = view.shared(translate.held_request(source))
    if pod is None:
        pod = view.pods[key] = Pod(
            namespace=source.namespace,
            name=source.name,
            uid=source.metadata.uid,
            priority=spec.priority or 0,
            created=source.metadata.creation_timestamp or "",
            ours=is_ours,
            names_us=is_ours,
            restarts_always=spec.restart_policy == "Always",
            found_bound_at=_bound_at(source) if spec.node_name else None,
            request=request,
            phase=source.status.phase or "Pending",
            was_marked=any(
                (each.type, each.status, each.reason) == ("DisruptionTarget", "True", PREEMPTED)
                for each in source.status.conditions
            ),
        )
        view.engine.add_to_mix(request)
    pod.controller = source.controller
    _take_membership(view, pod, source)
    if spec.volumes or spec.resource_claims:
        for tracker in view.trackers:
            tracker.note_user(key, source)
    if spec.node_name:
        return _take_bound(view, pod, source, request)
    if pod.waiting is None:
        pod.waiting = Waiting(source, view.now)
        view.waiting[pod] = None
        told = next((c for c in source.status.conditions if c.type == "PodScheduled"), None)
        said = (told.reason, told.message) if told else ("", "")
        pod.waiting.told = Told(*said, source.status.nominated_node_name)
    pod.waiting.source, pod.waiting.unreadable = source, unreadable
    if pod.is_only_assigned and request != pod.request:
        queueing.leave_node(view, pod, "has changed")
    if not pod.node:
        if request != pod.request:
            queueing.withdraw_nomination(view, pod)
            pod.request = request
        queueing.enqueue(view, pod)


def take_topology(view: ClusterView, name: str, source: objects.Topology | None) -> None:
    node = view.node(name)
    if source is None:
        view.topology.drop_report(name)
    else:
        try:
            report = numa.report_of(source)
        except BadValue as error:
            zones = Zones(doubt=f"a NUMA report that cannot be read ({error.message})")
            report = numa.Report(zones, "", False, source.metadata.resource_version)
        view.topology.take_report(name, report, list(node.pods))
    view.show_zones(node)
    view.tidy(node)


def take_namespace(view: ClusterView, name: str, source: objects.Namespace | None) -> None:
    view.engine.set_namespace(name, source.metadata.labels if source else {})


def take_claim(view: ClusterView, key: str, source: objects.Claim | None) -> None:
    view.volumes.set_claim(key, source)


def take_volume(view: ClusterView, name: str, source: objects.PersistentVolume | None) -> None:
    view.volumes.set_volume(name, source)


def take_limits(view: ClusterView, name: str, source: objects.CsiNode | None) -> None:
    view.volumes.set_limits(name, source)
    if node := view.nodes.get(name):
        view.show_traits(node)


def take_storage_class(view: ClusterView, name: str, source: objects.StorageClass | None) -> None:
    view.volumes.set_class(name, source)


def take_driver(view: ClusterView, name: str, source: objects.CsiDriver | None) -> None:
    view.volumes.set_driver(name, source)


def take_capacity(view: ClusterView, key: str, source: objects.StorageCapacity | None) -> None:
    view.volumes.set_capacity(key, source)


def take_device_class(view: ClusterView, name: str, source: objects.DeviceClass | None) -> None:
    view.devices.set_class(name, source)


def take_slice(view: ClusterView, name: str, source: objects.ResourceSlice | None) -> None:
    view.devices.set_slice(name, source)


def take_resource_claim(view: ClusterView, key: str, source: objects.ResourceClaim | None) -> None:
    view.devices.set_claim(key, source)


def take_budget(view: ClusterView, key: str, source: objects.DisruptionBudget | None) -> None:
    view.budgets.pop(key, None)
    if source:
        selector, status = translate.label_selector(source.spec.selector), source.status
        view.budgets[key] = Budget(
            source.namespace, selector, status.disruptions_allowed, frozenset(status.disrupted_pods)
        )


def take_group(view: ClusterView, key: str, source: objects.PodGroup | None, api: str) -> None:
    gang, group = _gang(view, f"{api}/{key}"), groups.read_group(source) if source else None
    if source and (gang.source is None or gang.source.metadata.uid != source.metadata.uid):
        gang.seen_at, gang.reported = view.now, status.as_written(source)
        gang.was_whole |= source.status.phase not in status.NEVER_WHOLE
    has_changed, gang.source, gang.group = group != gang.group, source, group
    for member in gang.members if has_changed else ():
        if member.waiting and not member.node:
            queueing.enqueue(view, member)
    view.stale_gangs[gang] = None


def _gang(view: ClusterView, key: str) -> Gang:
    if key not in view.gangs:
        view.gangs[key] = Gang(key)
    return view.gangs[key]


def _take_membership(view: ClusterView, pod: Pod, source: objects.Pod) -> None:
    key = groups.group_of(source)
    if pod.gang and pod.gang.key != key:
        _leave_gang(view, pod)
    if key and pod.gang is None:
        pod.gang, pod.task = _gang(view, key), groups.task_of(source)
        pod.gang.members[pod] = None
        pod.gang.ours |= pod.names_us
        view.note_member_change(pod)


def _leave_gang(view: ClusterView, pod: Pod) -> None:
    if pod.gang:
        view.note_member_change(pod)
        del pod.gang.members[pod]
        pod.gang = None


def _bound_at(source: objects.Pod) -> str:
    times = (c.last_transition_time for c in source.status.conditions if c.type == "PodScheduled")
    return next(times, None) or source.metadata.creation_timestamp or ""


def _end_of(view: ClusterView, source: objects.Pod) -> float:
    """When a bound pod will have gone, at the latest."""
    if deleted := source.metadata.deletion_timestamp:
        return datetime.fromisoformat(deleted).timestamp()
    started = source.spec.active_deadline_seconds and source.status.start_time
    since = datetime.fromisoformat(started).timestamp() if started else view.now
    return since + queueing.longest_s_of(source.spec)


def _cards_of(traits: NodeTraits) -> object:
    return traits.hardware, traits.only_counts_cards


def _is_only_bound(before: objects.Pod, now: objects.Pod) -> bool:
    """Whether only the node was set. That is the commonest change, and needs no translating."""
    return (
        replace(before.spec, node_name=now.spec.node_name) == now.spec
        and before.metadata.labels == now.metadata.labels
        and before.metadata.annotations == now.metadata.annotations
        and not (now.metadata.deletion_timestamp or now.status.container_statuses)
        and now.status.resources is None
    )


def _take_bound(view: ClusterView, pod: Pod, source: objects.Pod, request: Request) -> None:
    name, phase = source.spec.node_name, source.status.phase or "Pending"
    pod.ends_at = _end_of(view, source)
    was_waiting, was_live = pod.waiting is not None, pod.phase not in ENDED
    if not was_waiting and (pod.node, pod.phase, pod.request) == (name, phase, request):
        return
    if was_waiting:
        queueing.withdraw_nomination(view, pod)
        queueing.dequeue(view, pod)
        queueing.withdraw_promises(view, pod)
        del view.waiting[pod]
        pod.waiting = None
    if pod.node != name:
        queueing.leave_node(view, pod, "was bound elsewhere")
        # One that came with its node already set never met a scheduler, whatever it names.
        pod.ours, pod.decision = False, b""
    node = view.node(name)
    pod.phase = phase
    same_cards = pod.charged and request.shape.gpus == pod.request.shape.gpus
    grant = pod.charged[1] if pod.charged and same_cards else None
    if phase in ENDED or request != pod.request:
        view.release(pod, phase.lower() if phase in ENDED else "has changed")
        view.to_recheck |= node.nominees
    pod.request = request
    if phase not in ENDED and not pod.charged:
        view.charge(pod, node, "bound", grant)
    if was_live and phase == "Failed" and source.status.reason in REFUSALS:
        _back_off(view, node, pod, source.status.reason)
    queueing.enter_node(view, pod, node)


def _remove(view: ClusterView, pod: Pod) -> None:
    queueing.withdraw_nomination(view, pod)
    queueing.dequeue(view, pod)
    queueing.leave_node(view, pod, "was deleted")
    for tracker in view.trackers:
        tracker.note_user(pod.key, None)
    _leave_gang(view, pod)
    del view.pods[pod.key]
    view.waiting.pop(pod, None)
    pod.waiting = None


def _back_off(view: ClusterView, node: Node, pod: Pod, reason: str) -> None:
    """Keeps aligned pods off a node that refused one, or its replacement would go there too."""
    view.counts["admission_refusals"] += 1
    view.topology.mark_dirty(node.name, f"it refused {pod.key} at admission")
    if node.avoided_until > view.now:
        return
    if view.now - node.avoided_until > 2 * LONGEST_BACK_OFF_S:
        node.refusals = 0
    pause_s = min(FIRST_BACK_OFF_S * 2 ** min(node.refusals, 10), LONGEST_BACK_OFF_S)
    node.refusals, node.avoided_until = node.refusals + 1, view.now + pause_s
    view.set_timer(node.avoided_until, "node", node.name)
    note = (
        f"refused {pod.key} ({reason}), so it gets no pod that needs alignment for {pause_s:.0f}s"
    )
    view.actions.append(Announce(node.name, "AdmissionRefused", note))
    view.log("warning", "admission refused", **view.generations(), node=node.name, pod=pod.key)
