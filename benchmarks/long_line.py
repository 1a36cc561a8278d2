"""What waiting jobs of many different sizes cost the server, in CPU time.

sudo .venv/bin/python -m benchmarks.long_line [--no-release]
"""

import argparse
from statistics import median

from benchmarks import sandbox
from benchmarks.orchestrators import Muster, running
from benchmarks.release import released_code

SLOTS, WAITING, SMALL = 8, 8000, 20


def cpu_s(system: Muster) -> float:
    return sum(system.daemons[0].cpu_times()[:2])


def submit_different(system: Muster, prefix: str, count: int, cpu: int) -> None:
    jobs = [
        {"name": f"{prefix}-{n}", "command": "true", "resources": {"cpu": cpu, "memory": size}}
        for n, size in enumerate(f"{16_384 + 4 * n}Ki" for n in range(count))
    ]
    for start in range(0, count, 2000):
        system.call("POST", "/v1/apply", {"jobs": jobs[start : start + 2000]})


def small_jobs_s(system: Muster, prefix: str) -> float:
    """One after another. The median of 5 rounds."""
    rounds = []
    for turn in range(5):
        before = cpu_s(system)
        for name in (f"{prefix}-{turn}-{n}" for n in range(SMALL)):
            system.submit(name, ["true"])
            system.wait_for_success(name, 1)
        rounds.append(cpu_s(system) - before)
    return median(rounds)


def running_different_s(system: Muster, prefix: str, count: int) -> float:
    before = cpu_s(system)
    submit_different(system, prefix, count, 1)
    for n in reversed(range(count)[-2 * SLOTS :]):
        system.wait_for_success(f"{prefix}-{n}", 1)
    return cpu_s(system) - before


def measure(name: str, **env: str) -> None:
    with running(Muster, slots=SLOTS, **env) as system:
        system.submit("holder", ["sleep", "9999"], service=True)
        empty_s = small_jobs_s(system, "alone")
        few_s = median(running_different_s(system, f"few-{turn}", 150) for turn in range(3))
        many_s = running_different_s(system, "many", 1500)
        submit_different(system, "waits", WAITING, SLOTS)
        behind_s = small_jobs_s(system, "behind")
    print(
        f"{name}: {SMALL} small jobs {empty_s:.2f} s, and {behind_s:.2f} s behind {WAITING:,}: "
        f"{behind_s / empty_s:.1f} x. 150 different jobs {few_s:.2f} s, and 1,500 {many_s:.2f} s: "
        f"{many_s / few_s:.1f} x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--no-release", action="store_true")
    options = parser.parse_args()
    sandbox.enter()
    measure("Muster")
    if not options.no_release:
        with released_code() as env:
            measure("The release", **env)


if __name__ == "__main__":
    main()
