"""Which cards an attempt is kept from, and how it then names its own."""

import glob

from muster.agent.hardware.discovery import Discovery
from muster.agent.hardware.fence import Device, device_of
from muster.model.wire.attempts import Order


class CardFence:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery

    def denied_to(self, order: Order) -> set[Device] | None:
        """The devices of all other cards. None if it is not to be fenced, or cannot be."""
        if order.see_all_gpus:
            return None
        files = {card.uuid: card.device for card in self._discovery.every_card}
        own = {device_of(files.get(share.uuid, "")) for share in order.grant.gpus}
        others = [
            *files.values(),
            *(glob.glob("/dev/nvidia[0-9]*") if self._discovery.nvidia else ()),
        ]
        denied = set(filter(None, map(device_of, others))) - own
        # One whose file is unknown could be opened, and would shift the numbers of its own.
        is_whole = all(card.device or card.is_faulty for card in self._discovery.every_card)
        return denied if is_whole and None not in own else None

    def variables_for(self, order: Order) -> dict[str, str]:
        """CUDA and ROCm number only the cards that they can open. UUIDs stay right."""
        cards = self._discovery.every_card
        if not (cards and order.grant.gpus) or "GPU-" in order.env.get(cards[0].variable, ""):
            return {}
        return {cards[0].variable: ",".join(map(str, range(len(order.grant.gpus))))}
