"""Gangs, claims, preemption and failed writes, in any order."""

from collections import Counter
from random import Random

import pytest

from muster.kube.core import explaining, intake
from muster.kube.core.binding import bind_failed, eviction_failed, write_failed
from tests.support.kube_objects import card_claim, card_class, cards, claiming, member_of
from tests.support.kube_world import KubeWorld

NODES, CPUS, CARDS = "abcd", 4, 2


class Game:
    def __init__(self, seed):
        self.rng, self.world, self.binding, self.made = Random(seed), KubeWorld(), {}, 0
        self.world.store("deviceclasses", card_class())
        for name in NODES:
            self.add_node(name)

    def add_node(self, name=None, cpus=CPUS, count=CARDS):
        name = name or self.rng.choice(NODES)
        self.world.node(name, cpus, labels={"rack": str(name in "ab")})
        self.world.store("resourceslices", cards(name, count))

    def remove_node(self):
        intake.take_node(self.world.view, self.rng.choice(NODES), None)

    def add_work(self):
        rng, world = self.rng, self.world
        self.made += 1
        name, size, more = f"w{self.made}", rng.choice([1, 1, 2, 3, 4]), {}
        if size > 1:
            key = rng.choice(["", "", "rack"])
            world.group(name, size - rng.choice([0, 0, 1]), topology_key=key)
            more = member_of(name)
        more |= {"priority": rng.randrange(3), "controller": "Job"}
        for pod in (f"{name}-{number}" for number in range(size)):
            claim = rng.choice([None, None, pod, name])
            if claim and ("resourceclaims", claim) not in world.stored:
                world.store("resourceclaims", card_claim(claim, rng.randint(1, 2)))
            claims = claiming(claim) if claim else []
            world.pod(pod, rng.randint(1, 3), resourceClaims=claims, **more)

    def delete_work(self):
        if self.world.pods:
            work = self.rng.choice(list(self.world.pods)).partition("-")[0]
            for name in [name for name in self.world.pods if name.startswith(f"{work}-")]:
                self.delete(name)

    def delete(self, name):
        self.binding.pop(name, None)
        self.world.delete(name)

    def answer_bind(self):
        if self.binding:
            node = self.binding.pop(name := self.rng.choice(list(self.binding)))
            if self.rng.random() < 0.85:
                self.world.change(name, spec={"nodeName": node})
            else:
                bind_failed(self.world.view, self.world.view.pods[f"default/{name}"], "no")

    def answer_write(self):
        if writes := self.world.writes:
            write = writes.pop(self.rng.randrange(len(writes)))
            if self.rng.random() < 0.9:
                self.world.land(write)
            elif write.tracker.may_land(write):
                write_failed(self.world.view, write, "no")

    def answer_eviction(self):
        if going := [pod for pod in self.world.view.pods.values() if pod.evicted]:
            if self.rng.random() < 0.9:
                self.delete(going[0].name)
            else:
                eviction_failed(self.world.view, going[0])

    def free_claims(self):
        """As the controller manager does."""
        for (plural, name), claim in list(self.world.stored.items()):
            users = claim.get("status", {}).get("reservedFor", [])
            if users != (left := [user for user in users if user["name"] in self.world.pods]):
                self.world.patch(plural, name, {"status": {"reservedFor": left} if left else None})

    def settle(self):
        world = self.world
        new = world.settle(confirm=False)
        self.binding |= new
        for node in world.view.nodes.values():
            used = sum(dict(pod.request.shape.amounts)["cpu"] for pod in node.pods)
            assert node.name not in NODES or used <= CPUS * 1000
        given = Counter(
            (result["pool"], result["device"])
            for claim in world.stored.values()
            if (allocation := claim.get("status", {}).get("allocation"))
            for result in allocation["devices"]["results"]
        )
        assert set(given.values()) <= {1}
        for name, node in new.items():
            pod = world.view.pods[f"default/{name}"]
            assert not (pod.gang and pod.gang.missing(pod.gang.placed)) or world.evicted()
            for source in world.pods[name]["spec"]["resourceClaims"]:
                status = world.stored["resourceclaims", source["resourceClaimName"]]["status"]
                assert name in [user["name"] for user in status["reservedFor"]]
                assert {r["pool"] for r in status["allocation"]["devices"]["results"]} == {node}
        for name in world.pods:
            explaining.why(world.view, name)

    def calm_down(self, seconds):
        for _ in range(seconds // 3):
            self.world.view.now += 3
            self.free_claims()
            self.settle()
            while (
                self.binding
                or self.world.writes
                or any(p.evicted for p in self.world.view.pods.values())
            ):
                for name, node in self.binding.items():
                    self.world.change(name, spec={"nodeName": node})
                self.binding = {}
                self.answer_write()
                self.answer_eviction()
                self.settle()


@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_overbooked_no_gang_stays_partly_bound_and_nothing_is_left_behind(seed):
    game = Game(seed)
    world, view = game.world, game.world.view
    moves = {
        game.add_node: 3,
        game.remove_node: 1,
        game.add_work: 5,
        game.delete_work: 4,
        game.answer_bind: 15,
        game.answer_write: 20,
        game.answer_eviction: 6,
        game.free_claims: 5,
    }
    for _ in range(300):
        game.rng.choices(list(moves), list(moves.values()))[0]()
        view.now += game.rng.choice([0, 0, 0, 1, 6])
        game.settle()
    game.calm_down(150)
    for gang in view.gangs.values():
        bound = [member for member in gang.members if not member.waiting]
        assert gang.was_whole or not bound

    game.add_node("spare", 1000, 128)
    game.calm_down(90)
    for pod in view.waiting:
        assert (pod.gang.placed if pod.gang else None) or pod.gang.wait.reason == "gang_not_ready"

    for name in list(world.pods):
        game.delete(name)
    game.calm_down(6)
    left = [view.queued, view.priorities, view.backfill.reservations, view.devices._taken]
    assert not any(left)
