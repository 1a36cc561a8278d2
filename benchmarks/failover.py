"""Kills and freezes the leader, and restarts PostgreSQL, under a stream of real jobs.

.venv/bin/python -m benchmarks.failover [--rounds N]

It fails if an acknowledged job is lost, or any runs twice.
"""

import argparse
from statistics import median

from tests.support.failover import FAULTS, Pair
from tests.support.postgres import Postgres


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=20, help="Of each of the three faults.")
    with Postgres() as postgres, Pair(postgres) as pair:
        times, acknowledged = pair.weather(FAULTS * parser.parse_args().rounds)
    for fault, each in times.items():
        print(f"{fault}: a write in {median(each):.2f} s, and at most {max(each):.2f} s")
    print(f"{acknowledged:,} jobs were acknowledged, and each ran once")


if __name__ == "__main__":
    main()
