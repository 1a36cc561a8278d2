"""Guesses the cards of a pod that is bound already, since Kubernetes does not say which."""

from msgspec.structs import replace

from muster.model.hardware import WHOLE_CARD
from muster.model.node import GPU
from muster.model.request import Request
from muster.model.wire.attempts import Grant
from muster.scheduler.engine import Engine


def cards_for(engine: Engine, node: str, request: Request) -> Grant | None:
    """A grant of the pod's cards, or on an over-committed node of as many as are free."""
    table, shape = engine.table, request.shape
    if not shape.gpus:
        return None
    free = int(table.free.get(GPU, table.zeros)[table.rows[node]]) // WHOLE_CARD
    return engine.grant_on(node, Request(replace(shape, gpus=max(min(shape.gpus, free), 0))))
