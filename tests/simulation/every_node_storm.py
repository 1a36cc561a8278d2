"""The storm, with a service on every node, and nodes whose labels change."""

from msgspec.structs import replace

from tests.simulation.storm import NAMES, Storm


class EveryNodeStorm(Storm):
    names = [*NAMES, "each", "each", "each"]

    def moves(self):
        return super().moves() | {self.node_is_labelled: 2}

    def node_is_labelled(self, rng, node):
        self.say("label", node.name, labels := rng.choice([{}, {"spot": "1"}]))
        node.base = replace(node.base, labels=labels)
        node.restart_agent()

    def random_job(self, rng, name):
        job = super().random_job(rng, name)
        if name == "each":
            job |= {"every_node": True, "count": None, "resources": {"cpu": 0.5}}
            job |= {"placement": rng.choice([{}, {"nodes": "!spot"}])}
            job |= {"ports": rng.choice([[], ["http"], {"http": 9100}])}
        return job

    def _check_stop(self, attempt):
        job = self.cluster.jobs.get(attempt.job_id)
        if job and not (job.is_tied_to_nodes and attempt.stop_reason == "drained"):
            super()._check_stop(attempt)

    def give_up_on_what_cannot_run(self):
        """It cannot move to the spare nodes, so the others give it room."""
        for node in self.nodes.values():
            node.resize(cpu=64_000)

    def _check_nothing_is_lost(self):
        if job := self.cluster.jobs.lookup("each"):
            del self.acknowledged[job.record.id]
            for node in [node for node in self.nodes.values() if node.name not in self.forgotten]:
                running = [node.orders[key].job_id for key in node.alive()].count(job.record.id)
                is_wanted = not (job.spec.placement.nodes and node.base.labels)
                assert running == is_wanted, "not exactly one on each node"
        super()._check_nothing_is_lost()
