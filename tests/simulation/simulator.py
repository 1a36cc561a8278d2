"""Runs storms from seeds: `python -m tests.simulation.simulator FIRST_SEED HOW_MANY`."""

import sys
from collections import Counter

from tests.simulation.bug_storm import BugStorm
from tests.simulation.change_storm import ChangeStorm
from tests.simulation.disk_storm import DiskStorm
from tests.simulation.every_node_storm import EveryNodeStorm
from tests.simulation.provider_storm import ProviderStorm
from tests.simulation.schedule_storm import ScheduleStorm
from tests.simulation.storm import Storm
from tests.simulation.team_storm import TeamStorm

KINDS = (
    Storm,
    ProviderStorm,
    TeamStorm,
    BugStorm,
    DiskStorm,
    ChangeStorm,
    EveryNodeStorm,
    ScheduleStorm,
)


class Broken(AssertionError):
    pass


def simulate(seed, kind=Storm):
    """Returns how often each thing happened."""
    storm = kind(seed)
    try:
        storm.rage()
        storm.heal()
    except Exception as error:
        verdict = f"{kind.__name__} seed {seed}: {type(error).__name__}: {error}"
        raise Broken("\n".join([*storm.history, verdict])) from error
    return storm.counts + Counter(f"{event.kind}/{event.cause}" for event in storm.events())


if __name__ == "__main__":
    first, how_many = map(int, sys.argv[1:])
    seeds = range(first, first + how_many)
    totals = sum((simulate(seed, kind) for seed in seeds for kind in KINDS), Counter())
    print(*(f"{times:10,} {what}" for what, times in sorted(totals.items())), sep="\n")
    print(f"{how_many:,} seeds of each storm passed")
