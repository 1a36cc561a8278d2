"""PodGroups of two APIs, read into one model of a gang.

A group's *key* is `API/NAMESPACE/NAME`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from muster.kube import objects

PLUGINS = "scheduling.x-k8s.io"
VOLCANO = "scheduling.volcano.sh"
VERSIONS = {PLUGINS: "v1alpha1", VOLCANO: "v1beta1"}
GROUP_LABEL = "/pod-group"  # Every member is given it, so that a term can select them.
DEFAULT_TIMEOUT_S = 60
_OLDER_LABELS = ("pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name")


class Group(NamedTuple):
    minimum: int
    task_minimums: Mapping[str, int]
    timeout_s: int
    topology_key: str  # A node label whose value all members share.
    unsupported: str  # A field that would bear on placement.

    def missing(self, tasks: Iterable[str]) -> int:
        """How many more members must start, beside some that belong to these tasks."""
        have = Counter(tasks)
        of_tasks = sum(max(least - have[task], 0) for task, least in self.task_minimums.items())
        return max(self.minimum - have.total(), of_tasks)

    def short_tasks(self, tasks: Iterable[str]) -> list[str]:
        return sorted(Counter(self.task_minimums) - Counter(tasks))

    def starters(self, placed: Sequence[str], waiting: Sequence[str]) -> list[int]:
        """The positions of the first waiting members that make up the minimum, by their tasks.

        There are none if too few wait.
        """
        short, chosen = Counter(self.task_minimums) - Counter(placed), []
        for position, task in enumerate(waiting):
            if short[task] > 0:
                short[task] -= 1
                chosen.append(position)
        others = sorted(set(range(len(waiting))) - set(chosen))
        chosen += others[: max(self.minimum - len(placed) - len(chosen), 0)]
        return [] if self.missing([*placed, *(waiting[p] for p in chosen)]) else sorted(chosen)


def read_group(source: objects.PodGroup) -> Group:
    spec, key = source.spec, source.metadata.annotations.topology_key
    needs_tiers = spec.network_topology and spec.network_topology.mode != "soft" and not key
    unsupported = (
        "subGroupPolicy" if spec.sub_group_policy else "networkTopology" * bool(needs_tiers)
    )
    timeout_s = max(spec.schedule_timeout_seconds or 0, 0) or DEFAULT_TIMEOUT_S
    # Volcano passes over the tasks' minimums if they add up to more than the group's.
    of_tasks = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
    return Group(max(spec.min_member, 1), of_tasks, timeout_s, key, unsupported)


def group_of(pod: objects.Pod) -> str:
    """The key of the pod's group. Empty if it has none."""
    notes = pod.metadata.annotations
    if name := pod.metadata.labels.get(f"{PLUGINS}/pod-group"):
        return f"{PLUGINS}/{pod.namespace}/{name}"
    name = notes.volcano_group or notes.newer_volcano_group
    return name and f"{VOLCANO}/{pod.namespace}/{name}"


def task_of(pod: objects.Pod) -> str:
    metadata = pod.metadata
    return metadata.annotations.volcano_task or metadata.labels.get("volcano.sh/task-spec", "")


def other_group_of(pod: objects.Pod) -> str:
    """Names what makes the pod a member of a gang in an API that is not read, if anything does."""
    notes, labels = pod.metadata.annotations, pod.metadata.labels
    marks = {
        "the annotation pod-group-name of KAI's gangs": notes.kai_group,
        "the annotation of Koordinator's gangs": notes.koordinator_group,
        "the annotation of YuniKorn's task groups": notes.yunikorn_group,
        f"the label {_OLDER_LABELS[0]} of older PodGroups": any(map(labels.get, _OLDER_LABELS)),
    }
    found = next((words for words, is_there in marks.items() if is_there), "")
    return "" if found and group_of(pod) else found


def name_in(key: str) -> str:
    return key.split("/", 2)[2]


def title(key: str) -> str:
    """`NAMESPACE/NAME`."""
    return key.partition("/")[2]
