"""Which of a node's cards to give."""

from collections.abc import Mapping

from muster.model.hardware import Gpu


def choose_cards(free: list[Gpu], count: int, loss: Mapping[str, float]) -> list[Gpu]:
    """Chooses the cards that are joined by the most NVLinks, and then in the fewest NUMA nodes.

    A single card is the one whose use strands least, and then one that breaks up no neighbours.
    """
    if count == len(free):
        return free
    if count == 1:
        indexes, zones = {card.index for card in free}, [card.numa_node for card in free]

        def cost(card: Gpu) -> tuple[float, int, int]:
            links = len(indexes.intersection(card.peers))
            return loss.get(card.uuid, 0), links, zones.count(card.numa_node)

        return [min(free, key=cost)]
    seeds = {
        (card.numa_node, frozenset((card.index, *card.peers))): card for card in reversed(free)
    }
    groups = [_grown(seed, free, count) for seed in sorted(seeds.values(), key=lambda c: c.index)]
    return max(groups, key=lambda group: _rank(group, free))


def links_in(cards: list[Gpu]) -> int:
    indexes = {card.index for card in cards}
    return sum([len(indexes.intersection(card.peers)) for card in cards]) if len(cards) > 1 else 0


def _rank(group: list[Gpu], free: list[Gpu]) -> tuple[int, int, int]:
    """Most links first, then fewest NUMA nodes, then fewest free cards left behind in those."""
    zones, own = [card.numa_node for card in free], [card.numa_node for card in group]
    return links_in(group), -len(set(own)), -sum(map(zones.count, own))


def _grown(seed: Gpu, free: list[Gpu], count: int) -> list[Gpu]:
    group, pull = [seed], {card.index: 0 for card in free if card is not seed}
    by_index = {card.index: card for card in free}
    while len(group) < count:
        newest = group[-1]
        for index in pull:
            pull[index] += 100 * (index in newest.peers) + (
                by_index[index].numa_node == newest.numa_node
            )
        group.append(by_index[max(pull, key=pull.__getitem__)])
        del pull[group[-1].index]
    return sorted(group, key=lambda card: card.index)
