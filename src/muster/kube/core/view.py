"""All that the scheduler knows of the cluster, and the engine's picture of it."""

import heapq
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.claims.devices import Devices
from muster.kube.claims.volumes import Volumes
from muster.kube.core.actions import Action
from muster.kube.core.pods import LONG_AGO, Gang, Pod
from muster.kube.core.topology_caches import CACHES
from muster.kube.load import cards_for
from muster.kube.numa import Report
from muster.model.node import CPU, GPU, MEMORY, amount_in_words
from muster.model.request import Request
from muster.model.selectors import Selector
from muster.model.wire.attempts import Grant
from muster.model.wording import counted
from muster.model.zones import Zones, ZoneScore
from muster.scheduler.engine import Engine
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import Queue, QueueKey
from muster.scheduler.table import NodeTraits

KEPT_CHANGES = 100
SHOWN = (CPU, MEMORY, GPU, "pods")


class Settings(NamedTuple):
    name: str = "muster"
    topology_cache: str = "over-reserve"
    zone_score: ZoneScore = "fewest-nodes"


class Change(NamedTuple):
    generation: int
    at: float
    cause: str
    message: str
    free: tuple[int, ...]  # Of `SHOWN`.


@dataclass(eq=False, slots=True)
class Node:
    name: str
    traits: NodeTraits | None = None  # None for one that only pods or reports speak of.
    pods: dict[Pod, None] = field(default_factory=dict)  # Bound or being bound, in order.
    nominees: dict[Pod, None] = field(default_factory=dict)
    history: deque[Change] | None = None
    refusals: int = 0  # At admission, lately.
    avoided_until: float = 0.0
    left_at: float = LONG_AGO  # When a pod last left it.
    is_settled: bool = False  # Whether a reservation has waited here in vain since then.


@dataclass
class Budget:
    namespace: str
    selector: Selector | None
    allowed: int
    disrupted: frozenset[str]  # Pods that it has counted as gone already.


@dataclass
class Backfill:
    reservations: dict[QueueClass, BackfillReservation] = field(default_factory=dict)
    planned_at: dict[QueueClass, float] = field(default_factory=dict)
    has_changed: bool = False  # Since the sleepers were last woken.
    # Caches: the nodes that are closed to each class, and the sleepers that may reserve next.
    closed: dict[Hashable, dict[str, BackfillReservation]] = field(default_factory=dict)
    watched: list[tuple[QueueKey, QueueClass]] | None = None


class ClusterView:
    def __init__(self, settings: Settings, now: float) -> None:
        self.settings = settings
        self.now = now
        self.current_since = now  # When the watches last recovered from an outage.
        self.engine = Engine()
        self.engine.score_zones_by(settings.zone_score)
        self.topology = CACHES[settings.topology_cache](self._note_resync)
        self.volumes, self.devices = Volumes(self.engine.table), Devices(self.engine.table)
        self.trackers = (self.volumes, self.devices)
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        self.budgets: dict[str, Budget] = {}
        self.priorities: Counter[int] = Counter()  # Of the pods that are charged.
        self.gangs: dict[str, Gang] = {}
        self.stale_gangs: dict[Gang, None] = {}  # Those in which something has changed.
        self.queue: Queue[QueueClass] = Queue()
        self.queued: dict[QueueKey, Pod | Gang] = {}
        self.backfill = Backfill()
        self.waiting: dict[Pod, None] = {}
        self.unjudged: dict[Pod, None] = {}  # If they do not fit, they have yet to be told why.
        self.to_recheck: dict[Pod, None] = {}  # Nominees whose node has changed.
        self.to_advance: dict[Pod, None] = {}  # Assigned pods that may be nearer to their binds.
        # Preemption found nothing for this class: when, and at which relief.
        self.hopeless: dict[QueueClass, tuple[float, int]] = {}
        self.searches = 0  # For victims or reservations. Each may go through every pod.
        self.woken_at = 0
        self.reviewed = (now, 0)  # When waiting pods were last judged again, and the generation.
        self.dirty_since: dict[str, float] = {}
        self.timers: list[tuple[float, str, str]] = []  # When, what kind, and whose.
        self.actions: list[Action] = []
        self.notes: list[tuple[str, str, dict[str, object]]] = []  # Log lines.
        self.counts: Counter[str] = Counter()  # For metrics.
        self._resynced: Report | None = None
        self._requests: dict[Request, Request] = {}

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            self.nodes[name] = Node(name)
        return self.nodes[name]

    def tidy(self, node: Node) -> None:
        if not (node.traits or node.pods or node.nominees):
            self.nodes.pop(node.name, None)

    def note_member_change(self, pod: Pod) -> None:
        if pod.gang:
            self.stale_gangs[pod.gang] = None

    def shared(self, request: Request) -> Request:
        """Interns a request, which saves memory and makes comparing it a pointer check."""
        if len(self._requests) > 20_000:
            self._requests.clear()
        return self._requests.setdefault(request, request)

    def charge(self, pod: Pod, node: Node, cause: str, grant: Grant | None = None) -> None:
        if node.traits:
            pod.charged = (node.name, grant or cards_for(self.engine, node.name, pod.request))
            self.engine.charge(node.name, pod.request, pod.charged[1])
            self.priorities[pod.priority] += 1
            self.record(node, cause, pod.key)

    def release(self, pod: Pod, words: str) -> None:
        if pod.charged:
            (name, grant), pod.charged = pod.charged, None
            self.engine.release(name, pod.request, grant)
            self.priorities[pod.priority] -= 1
            if not self.priorities[pod.priority]:
                del self.priorities[pod.priority]
            if grant and grant.gpus:
                self._top_up_cards(self.nodes[name])
            self.record(self.nodes[name], "released", f"{pod.key} {words}")

    def _top_up_cards(self, node: Node) -> None:
        """Gives freed cards to pods that were bound while too few seemed free."""
        for pod in node.pods:
            grant = pod.charged[1] if pod.charged else None
            if grant and len(grant.gpus) < pod.request.shape.gpus:
                self.engine.release(node.name, pod.request, grant)
                pod.charged = (node.name, cards_for(self.engine, node.name, pod.request))
                self.engine.charge(node.name, pod.request, pod.charged[1])

    def show_traits(self, node: Node, cause: str = "reported") -> None:
        if node.traits and self.engine.set_node(traits := self.volumes.with_limits(node.traits)):
            self.record(node, cause, _in_words(node.traits, traits.booked))

    def show_zones(self, node: Node) -> None:
        """Copies the node's zones to the engine. Call it after changing the topology cache."""
        view, resynced, self._resynced = self.topology.view(node.name), self._resynced, None
        zones = view.zones
        if node.avoided_until > self.now:
            doubt = "a kubelet that lately refused a pod at admission"
            zones = replace(zones or Zones(), doubt=doubt)
        changed = node.traits is not None and self.engine.set_zones(node.name, zones)
        if resynced:
            fields = self.generations() | {"node": node.name, "report": resynced.version}
            self.log("info", "topology resync", **fields)
        if changed:
            self.to_recheck |= node.nominees
            words = _zones_in_words(zones)
            if zones and view.report:
                words = f"topology generation {view.generation}, report {view.report}: {words}"
            self.record(node, "resync" if resynced else "topology", words)

    def generations(self) -> dict[str, object]:
        return {
            "generation": self.topology.generation,
            "view_generation": self.engine.table.generation,
        }

    def record(self, node: Node, cause: str, message: str) -> None:
        table = self.engine.table
        row = table.rows[node.name]
        free = tuple([int(table.free.get(name, table.zeros)[row]) for name in SHOWN])
        if node.history is None:
            node.history = deque(maxlen=KEPT_CHANGES)
        node.history.append(Change(table.stamps[row], self.now, cause, message, free))

    def set_timer(self, at: float, kind: str, key: str) -> None:
        heapq.heappush(self.timers, (at, kind, key))

    def log(self, level: str, event: str, **fields: object) -> None:
        self.notes.append((level, event, fields))

    def _note_resync(self, node: str, report: Report) -> None:
        self._resynced = report


def _in_words(traits: NodeTraits, attached: Mapping[str, int]) -> str:
    words = [f"{len(traits.labels)} labels", *(f"taint {taint}" for taint in traits.taints)]
    words += ["cordoned"] * traits.cordoned + [f"{n} {name}" for name, n in attached.items()]
    return ", ".join(words)


def _zones_in_words(zones: Zones | None) -> str:
    if zones is None:
        return "no NUMA report"
    words: list[str] = [zones.policy] if zones.ids else []
    for stock in zones.stocks:
        each = "/".join(amount_in_words(stock.name, amount) for amount in stock.available)
        words.append(f"{stock.name} {each}")
    if zones.charges:
        words.append(f"{counted(len(zones.charges), 'pod')} not yet reported")
    return ", ".join([*words, *([f"not fresh: {zones.doubt}"] if zones.doubt else [])])
