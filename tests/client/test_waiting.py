"""Which of the messages about a long wait a command prints."""

from types import SimpleNamespace

import pytest

from muster.cli.common import waiting


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(waiting, "time", clock)
    return clock


def test_a_countdown_is_held_back_for_ever_longer(clock):
    news, told = waiting.News(), []
    for second in range(300):
        if news.is_due(f"restarts in {300 - second}s", "pending", "back_off"):
            told.append(second)
        clock.now += 1
    assert told == [0, 30, 90, 210]


def test_a_new_reason_is_told_at_once_and_the_same_words_never_twice(clock):
    news = waiting.News()
    assert not news.is_due("", "pending", None)
    assert news.is_due("2 nodes lack CPU", "pending", "no_room")
    assert news.is_due("over quota", "pending", "quota")
    clock.now += 3600
    assert not news.is_due("over quota", "running", "quota")


def test_news_that_differs_only_in_digits_is_told_in_time(clock):
    news = waiting.News()
    assert news.is_due("waits for stage1", "pending", "dependency")
    assert not news.is_due("waits for stage2", "pending", "dependency")
    clock.now += 30
    assert news.is_due("waits for stage2", "pending", "dependency")
