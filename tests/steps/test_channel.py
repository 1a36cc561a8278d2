"""A step's messages, over connections that break at any byte."""

from random import Random

import pytest

from muster.steps.channel import STDOUT, Channel


@pytest.mark.parametrize("seed", range(20))
def test_each_message_arrives_once_and_in_order(seed):
    random, ends = Random(seed), (Channel(), Channel())
    sent, arrived = ([], []), ([], [])

    def carry(side, size):
        data = bytes(ends[side].outgoing[:size])
        del ends[side].outgoing[:size]
        arrived[side].extend(ends[1 - side].receive(data))

    for _ in range(500):
        side, chance = random.randrange(2), random.random()
        if chance < 0.3:
            sent[side].append((STDOUT, random.randrange(2**17), random.randbytes(int(chance * 99))))
            ends[side].send(*sent[side][-1])
        elif chance < 0.95:
            carry(side, random.randrange(100))
        else:
            for end in ends:
                end.begin_connection()
    for side in (0, 1, 0):
        carry(side, None)
    assert arrived == sent
    assert [end.unacknowledged_bytes for end in ends] == [0, 0]
