"""What an admin should look at: wasted and faulty cards, and nodes that take no work."""

from collections.abc import Iterator

from muster.control.state.cluster import Cluster
from muster.control.views import cards
from muster.control.views.jobs import attempt_view
from muster.control.views.nodes import node_view
from muster.control.views.overview import condition_of, faulty_cards
from muster.model.api.dashboard import NodeTrouble
from muster.model.api.jobs import InstanceView

_MOST_EVIDENCE = 10


def wasteful_attempts(cluster: Cluster) -> Iterator[InstanceView]:
    for node in cluster.nodes.values():
        for attempt in node.attempts.values() if node.record.offer.hardware.gpus else ():
            if waste := cards.waste_of(cluster, attempt):
                view = attempt_view(cluster, cluster.jobs.of(attempt).record, attempt)
                view.reason, view.message = waste
                yield view


def card_faults(cluster: Cluster) -> Iterator[NodeTrouble]:
    for name, node in cluster.nodes.items():
        for card in faulty_cards(node):
            yield NodeTrouble(name, condition_of(node), f"GPU {card.index}: {card.problem}")


def closed_nodes(cluster: Cluster) -> Iterator[NodeTrouble]:
    """Those that are away too."""
    for name, node in cluster.nodes.items():
        if (condition := condition_of(node)) != "ready":
            evidence = [one.words for one in node.evidence.values()][-_MOST_EVIDENCE:]
            yield NodeTrouble(name, condition, node_view(cluster, node).message, evidence)
