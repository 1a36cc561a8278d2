from hypothesis import given
from hypothesis import strategies as st

from muster.scheduler.queue.queue import Queue

queue_keys = st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.just(1))
steps = st.tuples(
    st.sampled_from(["add", "add", "discard", "sleep", "wake"]), queue_keys, st.integers(1, 3)
)


@given(st.lists(steps, max_size=60))
def test_first_is_the_best_bid_whose_class_is_awake(steps):
    queue, waiting, asleep = Queue(), {}, set()
    for action, queue_key, queue_class in steps:
        if action == "add":
            queue.add(queue_key, queue_class)
            waiting[queue_key] = queue_class
        elif action == "discard":
            queue.discard(queue_key)
            waiting.pop(queue_key, None)
        elif action == "wake":
            queue.wake(queue_class.__eq__)
            asleep.discard(queue_class)
        elif first := queue.first():
            queue.sleep(first[1])
            asleep.add(first[1])
        asleep &= set(waiting.values())
        assert queue.first() == min(
            (i for i in waiting.items() if i[1] not in asleep), default=None
        )
