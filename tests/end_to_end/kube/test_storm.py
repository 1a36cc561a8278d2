"""Gangs, claims and preemption on a real API server, while writes fail and leaders are killed.

Every state that the API server goes through is checked, by replaying its watches. MUSTER_TEST_SEED
chooses another storm.
"""

import asyncio
import json
import os
import time
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from muster.kube.groups import PLUGINS, VOLCANO
from tests.support.cluster import eventually
from tests.support.control_plane import AT_ONCE, GROUPS, NODES, PODS, ApiError
from tests.support.kube_live import DEVICE_CLAIMS, DEVICES, create, log_of, start
from tests.support.kube_objects import (
    card_claim,
    card_class,
    cards,
    claiming,
    member_of,
    node,
    pod,
    pod_group,
)
from tests.support.meddling import meddling, refused, timed_out

SEED = int(os.environ.get("MUSTER_TEST_SEED", "1"))
NAMES, CPUS, CARDS = "abcdef", 8, 4
TIMEOUT_S = 3
HISTORY_S = 5  # The API server remembers 75.
FAULTS = {"none": 80, "refused": 4, "lost": 4, "unanswered": 4, "late": 4, "twice": 4}


class Storm:
    def __init__(self, plane, seed):
        self.plane, self.rng, self.faults = plane, Random(seed), Random(-seed)
        self.minimums, self.is_calm, self.met, self.late = {}, False, Counter(), set()

    async def meddle(self, request, send):
        if self.is_calm or request.method == "GET" or "/leases" in request.path:
            return None
        fault = self.faults.choices(list(FAULTS), list(FAULTS.values()))[0]
        self.met[fault] += 1
        if fault == "late":
            self.late.add(asyncio.create_task(self.send_late(send)))
        if fault in ("unanswered", "twice"):
            await send()
        return {"none": None, "twice": None, "refused": refused()}.get(fault, timed_out())

    async def send_late(self, send):
        await asyncio.sleep(self.faults.uniform(0.1, 2))
        await send()

    def add_work(self):
        rng, name = self.rng, f"w{len(self.minimums)}"
        size = self.minimums[name] = rng.choice([1, 2, 3, 4, 6])
        spec = {"controller": "Job", "priorityClassName": rng.choice(["", "p10", "p100"])}
        if size > 1:
            api, key = rng.choice([PLUGINS, VOLCANO]), rng.choice(["", "", "rack"])
            group = pod_group(name, size, api, key, scheduleTimeoutSeconds=TIMEOUT_S)
            create(self.plane, GROUPS[api], group)
            spec |= member_of(name, api)
        has_cards = rng.random() < 0.5
        for member in (f"{name}-{number}" for number in range(size)):
            if has_cards:
                create(self.plane, DEVICE_CLAIMS, card_claim(member, rng.randint(1, 2)))
            claims = claiming(member) if has_cards else []
            create(self.plane, PODS, pod(member, rng.randint(1, 4), resourceClaims=claims, **spec))

    def end_work(self):
        work = self.rng.choice(list(self.minimums))
        for name in self.plane.items(PODS):
            if name.startswith(f"{work}-"):
                with suppress(ApiError):
                    self.plane.call("DELETE", f"{PODS}/{name}", AT_ONCE)

    def live_pods(self):
        """Also lets evicted pods go, as their kubelets would."""
        pods = self.plane.items(PODS)
        for name in [name for name, one in pods.items() if "deletionTimestamp" in one["metadata"]]:
            del pods[name]
            with suppress(ApiError):
                self.plane.call("DELETE", f"{PODS}/{name}", AT_ONCE)
        return pods

    def is_judged(self, work):
        """Whether the scheduler has got as far as binding some of that work, or telling it."""
        members = [one for name, one in self.live_pods().items() if name.startswith(f"{work}-")]
        return not members or any(one["status"].get("conditions") for one in members)

    def partly_bound(self):
        bound = (name for name, one in self.live_pods().items() if one["spec"].get("nodeName"))
        counts = Counter(name.partition("-")[0] for name in bound)
        return [work for work, count in counts.items() if count < self.minimums[work]]


class History:
    """Read as the storm goes, since the API server soon forgets old versions."""

    def __init__(self, plane, path):
        self.plane, self.path = plane, path
        self.list_afresh()

    def list_afresh(self):
        listed = self.plane.call("GET", self.path)
        self.objects = {one["metadata"]["name"]: one for one in listed["items"]}
        self.version = listed["metadata"]["resourceVersion"]

    def states(self):
        """Yields the objects after each change since the last call."""
        query = f"watch=1&timeoutSeconds=1&resourceVersion={self.version}"
        for event in map(json.loads, self.plane.text("GET", f"{self.path}?{query}").splitlines()):
            if (
                event["type"] == "ERROR"
            ):  # The API server may end any watch so, as on a busy machine.
                if event["object"]["code"] == 410:
                    self.list_afresh()
                yield self.objects.values()
                return
            metadata = event["object"]["metadata"]
            self.objects[metadata["name"]], self.version = (
                event["object"],
                metadata["resourceVersion"],
            )
            if event["type"] == "DELETED":
                del self.objects[metadata["name"]]
            yield self.objects.values()


def check(pods, claims, seen):
    for state in pods.states():
        used = Counter()
        for spec in (one["spec"] for one in state if one["spec"].get("nodeName")):
            used[spec["nodeName"]] += int(spec["containers"][0]["resources"]["requests"]["cpu"])
        assert max(used.values(), default=0) <= CPUS
        seen["full nodes"] += CPUS in used.values()
    for state in claims.states():
        allocations = filter(None, (one["status"].get("allocation") for one in state))
        given = [(r["pool"], r["device"]) for one in allocations for r in one["devices"]["results"]]
        assert len(given) == len(set(given))
        seen["allocations"] += bool(given)


@pytest.mark.parametrize(
    "rounds", [24, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_nothing_is_overbooked_and_no_gang_is_left_partly_bound(plane, home, rounds):
    plane.start_controllers("resourceclaim")
    create(plane, NODES, *(node(name, CPUS, labels={"rack": str(name < "d")}) for name in NAMES))
    create(plane, f"{DEVICES}/deviceclasses", card_class())
    create(plane, f"{DEVICES}/resourceslices", *(cards(name, CARDS) for name in NAMES))
    storm, seen = Storm(plane, SEED), Counter()
    histories = History(plane, PODS), History(plane, DEVICE_CLAIMS)
    with meddling(plane, storm.meddle) as kubeconfig:
        leader = start(home, plane, kubeconfig=kubeconfig)
        checked_at = time.monotonic()
        for number in range(rounds):
            storm.add_work()
            eventually(lambda work=f"w{number}": storm.is_judged(work))
            if number % 12 == 6:
                leader.kill()
                leader.wait()
                leader = start(home, plane, kubeconfig=kubeconfig)
            if time.monotonic() > checked_at + HISTORY_S:
                check(*histories, seen)
                checked_at = time.monotonic()
            for _ in range(storm.rng.choice([0, 0, 1, 3])):
                storm.end_work()
        storm.is_calm = True
        eventually(lambda: all(task.done() for task in storm.late) and not storm.partly_bound())
        check(*histories, seen)
    assert min(seen["full nodes"], seen["allocations"], *(storm.met[fault] for fault in FAULTS)) > 0
    assert "preempted" in log_of(home)
