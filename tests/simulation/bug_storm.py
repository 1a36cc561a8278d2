"""A storm in which the server has bugs: in two jobs, in one node's reports and in one request.

Each strikes with memory half changed. Everything else must go as in any other storm, with no
innocent request failed and no innocent agent hung up on.
"""

import contextlib

from muster.control.jobs import commands
from muster.control.recovery import rollback_holds
from muster.errors import MusterError
from muster.model.wire import protocol
from tests.simulation.storm import Storm
from tests.support.world import ME

POISONED = {"unplaceable": "charge", "unending": "release"}  # With the engine's method that fails.


class Planted(Exception):
    pass


class Garbled(dict):
    """A report's changes, which fail after the first has been recorded."""

    def items(self):
        yield from list(super().items())[:1]
        raise Planted


def plant_in_engine(world):
    """While the world `has_bugs`, a job labelled `fails: charge` or `release` fails there."""
    engine = world.cluster.engine
    charge, cache = engine.charge, engine.cache

    def charge_and_fail(node, request, grant=None, sign=1):
        charge(node, request, grant, sign)
        in_trial = engine.cache is not cache  # That would be in the work of another job.
        fails = ("fails", "charge" if sign > 0 else "release") in request.affinity.labels
        if fails and world.has_bugs and not in_trial:
            raise Planted

    engine.charge = charge_and_fail


class BugStorm(Storm):
    has_bugs = True

    def __init__(self, seed):
        self.garbled = None  # The node whose reports meet a bug.
        super().__init__(seed)
        self.after_load()

    def moves(self):
        return super().moves() | {self.bug_strikes: 6}

    def after_load(self):
        plant_in_engine(self)

    def bug_strikes(self, rng, node):
        name = rng.choice(list(POISONED))
        with contextlib.suppress(MusterError):
            match rng.randrange(6):
                case 0:
                    self.garbled = None if self.garbled else node.name
                    self.say("garble", self.garbled)
                case 1:
                    self.say("bad request")
                    self.request("bad", stop_all_and_fail)
                case 2:
                    self.say("release", name)
                    self.ask(rollback_holds.release, name, ME, False)
                case _:
                    self.say("apply", name)
                    self.apply({"name": name, "labels": {"fails": POISONED[name]}})

    def receive(self, connection, message):
        if isinstance(message, protocol.Report) and self.names_of.get(connection) == self.garbled:
            message.changes = Garbled(message.changes)
        super().receive(connection, message)

    def meet(self, bug):
        if not isinstance(bug.__cause__, Planted):
            raise bug.__cause__
        self.say("bug", bug.source)
        is_guilty = (
            bug.source.name.removeprefix("me/") in (*POISONED, "bad by me")
            or bug.during == "report"
        )
        assert is_guilty, "the innocent were blamed"
        cluster, closing = self.cluster, set(self.cluster.batch.hang_up)
        new = {one.connection for one in self.inputs if one.name == "hello"}
        spared = {
            number
            for number, node in cluster.nodes.connections.items()
            if node.record.name != bug.source.name and number not in new | closing
        }
        bugs_before = self.counts["bug"]
        self.recover_from(bug)
        if self.counts["bug"] == bugs_before:  # Or else the next one has been checked by itself.
            assert spared <= self.cluster.nodes.connections.keys(), (
                "an innocent agent was hung up on"
            )

    def request(self, name, action, *jobs, **who):
        try:
            return super().request(name, action, *jobs, **who)
        except MusterError as error:
            if name != "bad" and error.reason == "internal_error":
                raise AssertionError("an innocent request failed") from error
            raise

    def heal(self):
        """The server is upgraded to one without the bugs."""
        self.step()
        self.has_bugs, self.garbled = False, None
        self.crash_server()
        super().heal()


def stop_all_and_fail(cluster):
    for job_id in list(cluster.jobs):
        if not cluster.jobs[job_id].is_set_aside:
            commands.stop(cluster, job_id)
    raise Planted
