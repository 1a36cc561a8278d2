"""`scontrol show`, for what the server knows."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime

from muster.client.admin import AdminClient
from muster.model.api.summaries import SummariesQuery
from muster.slurm.hostlists import expand
from muster.slurm.queries import RECENT_S, records
from muster.slurm.queries.ids import parse_ids
from muster.slurm.queries.jobs import Target, combined, find_targets, list_jobs
from muster.slurm.queries.nodes import default_partition, list_nodes
from muster.slurm.queries.rows import rows_of
from muster.slurm.queries.words import complain, moment, printable, write_lines


def jobs(client: AdminClient, which: str, *, on_one_line: bool) -> int:
    if ids := parse_ids(which):
        found = find_targets(client, ids, ended=True)
        if len(found) < len(ids):
            complain("slurm_load_jobs error: Invalid job id specified")
            return 1
        targets = combined(found.values())
    else:
        query = SummariesQuery(finished_since=int(time.time()) - RECENT_S, ended=True)
        targets = sorted(map(Target, list_jobs(client, query)), key=lambda one: one.job.number)
    if not targets:
        print("No jobs in the system")
    _write((records.job_record(row) for one in targets for row in rows_of(one)), on_one_line)
    return 0


def nodes(client: AdminClient, which: str, *, on_one_line: bool) -> int:
    known, status = {node.name: node for node in list_nodes(client)}, 0
    for name in expand(which) or known:
        if name in known:
            _write([records.node_record(known[name])], on_one_line)
        else:
            print(f"Node {printable(name)} not found")
            status = 1
    return status


def partitions(client: AdminClient, which: str, *, on_one_line: bool) -> int:
    every = list_nodes(client)
    names, default = sorted({node.partition for node in every}), default_partition(every)
    if which and which not in names:
        print(f"Partition {printable(which)} not found")
        return 1
    for name in [which] if which else names:
        members = [node for node in every if node.partition == name]
        _write([records.partition_record(members, is_default=name == default)], on_one_line)
    return 0


def configuration() -> int:
    print(f"Configuration data as of {moment(datetime.now(UTC))}")
    write_lines(f"{key:23} = {value}" for key, value in records.CONFIGURATION.items())
    return 0


def _write(found: Iterable[list[str]], on_one_line: bool) -> None:
    between, after = (" ", "") if on_one_line else ("\n   ", "\n")
    write_lines(between.join(map(printable, lines)) + after for lines in found)
