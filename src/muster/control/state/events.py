"""The stored list of repairs and maintenance, each with its cause."""

from muster.control.state.cluster import Cluster
from muster.model.records import Attempt, Event, Job, Table, number_key

KEPT_EVENTS = 100_000
TOPIC = "events"


def add(cluster: Cluster, event: Event) -> None:
    cluster.last_event += 1
    changes = cluster.batch.changes
    changes.put(Table.EVENTS, number_key(cluster.last_event), event)
    changes.put(Table.META, "last_event", cluster.last_event)
    if cluster.last_event > KEPT_EVENTS:
        changes.delete(Table.EVENTS, number_key(cluster.last_event - KEPT_EVENTS))
    cluster.batch.topics.add(TOPIC)
    cluster.batch.events.append((event.kind, event.cause))
    cluster.note("info", event.kind, cause=event.cause, message=event.message)


def of_node(cluster: Cluster, node: str | None, kind: str, cause: str, message: str) -> None:
    add(cluster, Event(cluster.now, kind, cause, message, node))


def of_job(
    cluster: Cluster, job: Job, kind: str, cause: str, message: str, quote: str = ""
) -> None:
    message = f"{job.name}: {message}"
    add(cluster, Event(cluster.now, kind, cause, message, None, job.name, job.id, quote=quote))


def of_attempt(cluster: Cluster, attempt: Attempt, kind: str, cause: str, message: str) -> None:
    name = cluster.jobs[attempt.job_id].record.name
    message = f"{name}[{attempt.index}] on {attempt.node}: {message}"
    subject = (attempt.node, name, attempt.job_id, attempt.index, attempt.id)
    add(cluster, Event(cluster.now, kind, cause, message, *subject))
