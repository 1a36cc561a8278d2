"""The storm of disks, with schedules, on a night when the clocks change.

With an even seed the server's clock is set to and fro, and with an odd one its record is put back.
Nothing could guard against both at once.
"""

from collections import defaultdict
from datetime import datetime

from muster.control.jobs import commands
from muster.model.records import Table
from tests.simulation.disk_storm import DiskStorm

NIGHTS = ["2030-03-31T00:57Z", "2030-10-27T00:57Z"]  # Three minutes before, in Berlin.
SCHEDULES = {"minutely": "* * * * *", "fixed": "59 2 * * *"}


class ScheduleStorm(DiskStorm):
    def __init__(self, seed):
        self.sets_clock = seed % 2 == 0
        self.time_of, self.runs_of = {}, defaultdict(set)  # A run's time; a time's runs that began.
        super().__init__(seed)
        self.advance(datetime.fromisoformat(self.rng.choice(NIGHTS)).timestamp() - self.time)
        self.restart_server()
        self.reconnect()
        keys = {"timezone": "Europe/Berlin", "overlap": "allow", "resources": {"cpu": 0.1}}
        self.apply(*({"name": n, "schedule": cron} | keys for n, cron in SCHEDULES.items()))
        self.last_commits.clear()

    def moves(self):
        return super().moves() | {self.minutes_pass: 4}

    def minutes_pass(self, rng, node):
        self.say("quiet minute")
        for _ in range(5):
            self.advance(12)
            self.all_goes_well(rng, node)

    def crash_server(self, clock_step_s=0):
        super().crash_server(clock_step_s * self.sets_clock)

    def _lose_commits(self, count):
        if not self.sets_clock:
            super()._lose_commits(count)

    def commit(self):
        batch = super().commit()
        for (table, key), job in batch.changes.records.items():
            if table == Table.JOBS and job and job.submitted_by and key not in self.time_of:
                self.say("run", job.name)
                self.time_of[key] = self._time_for(job)
        return batch

    def _time_for(self, job):
        """Worked out apart from the cron library. `fixed` has one time in the whole night."""
        name = job.name.partition("-")[0]
        return name, int(job.created_at // 60) if name == "minutely" else 0

    def note_start(self, node, order):
        super().note_start(node, order)
        if time := self.time_of.get(order.job_id):
            self.runs_of[time].add(order.job_id)
            assert len(self.runs_of[time]) == 1, "a time fired twice"

    def give_up_on_what_cannot_run(self):
        super().give_up_on_what_cannot_run()
        for name in SCHEDULES:
            job = self.cluster.jobs.find(name)
            assert job.next_at > self.cluster.now, "a schedule is stuck"
            self.ask(commands.stop, name)
