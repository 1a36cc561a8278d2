"""Seeds of the fault simulator, and proof that it notices when the cores are wrong."""

import re

import pytest

from muster.agent.providers.journalled import Journalled
from muster.control import bugs, load
from muster.control.jobs import attempts
from muster.control.jobs.kinds import gang
from muster.control.jobs.kinds.schedule import Schedule
from muster.control.jobs.kinds.service import Service
from muster.control.jobs.orders import stop_attempt
from muster.control.nodes import joining, liveness, orphans, roll_call
from muster.control.recovery import rollback_holds
from muster.control.state.jobs import Jobs
from muster.control.users import quotas
from muster.control.views import endpoints
from muster.ledger import providers
from muster.ledger.ledger import Ledger
from muster.model.codec import encode
from muster.model.states import Reason
from tests.simulation.bug_storm import BugStorm
from tests.simulation.change_storm import ChangeStorm
from tests.simulation.disk_storm import DiskStorm
from tests.simulation.every_node_storm import EveryNodeStorm
from tests.simulation.provider_storm import ProviderStorm
from tests.simulation.schedule_storm import ScheduleStorm
from tests.simulation.simulator import Broken, simulate
from tests.simulation.storm import Storm
from tests.simulation.team_storm import TeamStorm

SEEDS = 200
QUICK_SEEDS = 15
each_seed = pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK_SEEDS)) for n in range(SEEDS)]
)


@each_seed
def test_the_record_comes_true_and_nothing_runs_twice(seed):
    simulate(seed)


@each_seed
def test_every_operation_has_one_outcome_and_nothing_is_left_tracked(seed):
    simulate(seed, ProviderStorm)


@each_seed
def test_a_bug_in_the_server_costs_the_innocent_nothing(seed):
    assert simulate(seed, BugStorm)["heal"] == 1


@each_seed
def test_failing_disks_make_nothing_run_twice(seed):
    assert simulate(seed, DiskStorm)["heal"] == 1


@each_seed
def test_changes_to_live_jobs_reach_keepers_and_lose_nothing(seed):
    assert simulate(seed, ChangeStorm)["heal"] == 1


@each_seed
def test_each_node_ends_up_with_one_instance(seed):
    assert simulate(seed, EveryNodeStorm)["heal"] == 1


@each_seed
def test_each_time_of_a_schedule_fires_at_most_once(seed):
    assert simulate(seed, ScheduleStorm)["heal"] == 1


def test_a_seed_always_gives_the_same_storm():
    assert simulate(7) == simulate(7) != simulate(8)


def prune_starts_in_flight(patch):
    patch.setattr(roll_call, "_in_flight", lambda *_: False)


def never_prune(patch):
    patch.setattr(roll_call, "_prune_absent", lambda *_: None)


def replace_before_the_lease_ends(patch):
    patch.setattr(liveness, "fence_s", lambda lease_s: lease_s)


def forget_accepted_orders_on_restart(patch):
    begin = Ledger.__init__
    patch.setattr(Ledger, "__init__", lambda self, offer, accepted, mark: begin(self, offer))


def give_up_on_a_silent_node_s_tasks(patch):
    def lose_all(cluster, node):
        del cluster.nodes.silent[node.record.name]
        node.record.given_up = True
        cluster.engine.set_node(load.traits_of(cluster, node))
        for attempt in list(node.attempts.values()):
            attempts.lose(cluster, attempt)
        node.last_change = cluster.engine.table.stamps[cluster.engine.table.rows[node.record.name]]

    patch.setattr(liveness, "_give_up", lose_all)


def drop_stops_for_a_node_that_is_away(patch):
    send = joining.send_order
    patch.setattr(joining, "send_order", lambda c, attempt: attempt.stop_reason or send(c, attempt))


def kill_orphans(patch):
    charge = orphans.charge

    def charge_and_kill(cluster, node, *rest):
        charge(cluster, node, *rest)
        orphans.stop_all(cluster, node)

    patch.setattr(orphans, "charge", charge_and_kill)


def leave_orphans_uncharged(patch):
    patch.setattr(orphans, "charge", lambda *_: None)


def stop_the_old_before_the_new_serves(patch):
    keep_one = Service._keep_one

    def in_haste(job, cluster, instance, current, is_alone):
        for attempt in job.attempts[instance.index]:
            if attempt not in current:
                stop_attempt(cluster, attempt, Reason.REPLACED)
        keep_one(job, cluster, instance, current, is_alone)

    patch.setattr(Service, "_keep_one", in_haste)


def list_what_is_being_stopped(patch):
    patch.setattr(endpoints, "is_serving", lambda cluster, attempt: attempt.healthy)


def store_no_end_of_a_job(patch):
    save = Jobs._save_job
    patch.setattr(Jobs, "_save_job", lambda self, job: not job.finished and save(self, job))


def leave_a_failure_unsaved(patch):
    try_again = attempts.try_again

    def as_if_saved(cluster, instance, result):
        try_again(cluster, instance, result)
        cluster.jobs[instance.job_id].stored_instances[instance.index] = encode(instance)

    patch.setattr(attempts, "try_again", as_if_saved)


def drop_operations_in_flight_to_a_provider(patch):
    pass_on = providers.Providers._pass_on

    def without_a_revision(self, slot, tracked, order):
        pass_on(self, slot, tracked, order)
        tracked.revision = 0

    patch.setattr(providers.Providers, "_pass_on", without_a_revision)


def drop_operations_silently(patch):
    end = providers._end
    patch.setattr(
        providers, "_end", lambda t, s, reason, m: reason == "not_listed" or end(t, s, reason, m)
    )


def never_acknowledge(patch):
    patch.setattr(providers.Providers, "acknowledge", lambda *_: None)


def keep_no_outcome_on_the_disk(patch):
    def finish_in_memory(self):
        for status in [one for one in self._journal.operations.values() if one.state == "pending"]:
            self._carry_out(status)
            del self._journal.operations[status.id]
            self._save()

    patch.setattr(Journalled, "_finish_pending", finish_in_memory)


@each_seed
def test_no_gang_is_left_half_started_and_all_work_ends(seed):
    assert simulate(seed, TeamStorm)["heal"] == 1


def leave_the_rest_of_a_failed_gang(patch):
    patch.setattr(gang, "stop_attempt", lambda *arguments: None)


def never_tell_a_gang_to_go(patch):
    patch.setattr(gang, "send_order", lambda *arguments: None)


def overlook_quotas(patch):
    patch.setattr(quotas, "excess", lambda *arguments: "")


def trust_only_the_agent_s_store(patch):
    patch.setattr(Ledger, "adopt", lambda *arguments: False)


def hold_nothing_after_a_rollback(patch):
    patch.setattr(rollback_holds, "hold_jobs", lambda *arguments: 0)


def hang_up_after_a_failed_commit(patch):
    patch.setattr(bugs, "keep_connections", lambda *arguments: None)


def trust_a_record_that_was_put_back(patch):
    patch.setattr(Schedule, "on_record_doubted", lambda *arguments: None)


OF_SCHEDULES = {trust_a_record_that_was_put_back: "a time fired twice"}
OF_DISKS = {
    trust_only_the_agent_s_store: "still runs|has not ended was pruned|up twice",
    hold_nothing_after_a_rollback: "ran more often|up twice",
    hang_up_after_a_failed_commit: "hung up on",
}
OF_TEAMS = {
    leave_the_rest_of_a_failed_gang: "half started",
    never_tell_a_gang_to_go: "half started|not true",
    overlook_quotas: "a quota was passed",
}
OF_PROVIDERS = {
    drop_operations_in_flight_to_a_provider: "a dropped one was applied|not what happened",
    drop_operations_silently: "an operation never ended",
    never_acknowledge: "left tracked",
    keep_no_outcome_on_the_disk: "not what happened",
}


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (prune_starts_in_flight, "has not ended was pruned"),
        (never_prune, "the record is not true"),
        (replace_before_the_lease_ends, "up twice"),
        (forget_accepted_orders_on_restart, "up twice|ran more often|a result is kept for ever"),
        (give_up_on_a_silent_node_s_tasks, "has not ended was pruned"),
        (drop_stops_for_a_node_that_is_away, "not quiet"),
        (kill_orphans, "an orphan was killed"),
        (leave_orphans_uncharged, "what is free is not true"),
        (stop_the_old_before_the_new_serves, "stopped with no successor"),
        (list_what_is_being_stopped, "an endpoint cannot serve"),
        (store_no_end_of_a_job, "was lost"),
        (leave_a_failure_unsaved, "a reload differs"),
        *OF_PROVIDERS.items(),
        *OF_TEAMS.items(),
        *OF_DISKS.items(),
        *OF_SCHEDULES.items(),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught_and_told_with_its_seed(monkeypatch, plant, complaint):
    plant(monkeypatch)
    kinds = {ProviderStorm: OF_PROVIDERS, TeamStorm: OF_TEAMS, DiskStorm: OF_DISKS}
    kinds[ScheduleStorm] = OF_SCHEDULES
    kind = next((kind for kind, plants in kinds.items() if plant in plants), Storm)
    for seed in range(SEEDS):
        try:
            simulate(seed, kind)
        except Broken as error:
            *history, verdict = str(error).splitlines()
            if re.search(f"seed {seed}: .*({complaint})", verdict):
                assert history
                return
    pytest.fail("no seed caught it")
