"""Users' secrets, and the jobs that use them. Values are encrypted before they come here."""

from collections.abc import Iterator

from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import NotFound, Refused
from muster.model.records import Attempt, Secret
from muster.model.secrets import SecretUse
from muster.model.spec import JobSpec

MOST_SECRETS = 256  # Of one user.


def key_of(owner: str, name: str) -> str:
    return f"{owner}/{name}"


def put(cluster: Cluster, owner: str, name: str, secret: Secret) -> Secret:
    """Sets a secret for the attempts that start from now on."""
    secrets, key = cluster.users.secrets, key_of(owner, name)
    cluster.check_room()
    if key not in secrets and sum(k.startswith(f"{owner}/") for k in secrets) >= MOST_SECRETS:
        raise Refused("too_many", f"{owner} may have at most {MOST_SECRETS} secrets; delete some")
    for job, use in () if secret.is_text else _uses_of(cluster, owner, name):
        if not use.is_file:
            words = f"{job.record.name} has {name} as a variable, and this value is not UTF-8 text"
            raise Refused("not_text", words)
    secrets.put(key, replace(secret, changed_at=cluster.now))
    cluster.batch.log("info", "secret set", secret=key)
    return secrets[key]


def delete(cluster: Cluster, owner: str, name: str) -> Secret:
    """A secret stays while a live job has it, so that each of its attempts can start."""
    for job, _ in _uses_of(cluster, owner, name):
        raise Refused("secret_in_use", f"{job.record.name} uses {name}; stop that job first")
    if (secret := cluster.users.secrets.drop(key_of(owner, name))) is None:
        raise NotFound(f"{owner} has no secret {name}; `muster secret list` shows theirs")
    cluster.batch.log("info", "secret deleted", secret=key_of(owner, name))
    return secret


def check_present(cluster: Cluster, spec: JobSpec, owner: str) -> None:
    """Refuses a job that asks for a secret which it could not be given."""
    for name, is_file in spec.secret_uses.values():
        if (secret := cluster.users.secrets.get(key_of(owner, name))) is None:
            words = f"{spec.name} needs the secret {name}, which {owner} does not have"
            raise Refused("no_secret", f"{words}. Make it with `muster secret set {name}`.")
        if not (secret.is_text or is_file):
            words = f"the secret {name} is not UTF-8 text, so no variable can hold it"
            raise Refused("not_text", f"{spec.name}: {words}. Ask for it as file:{name}.")


def keys_for(cluster: Cluster, attempt: Attempt) -> dict[str, str]:
    """Where an attempt's secrets are, by their variables."""
    job = cluster.jobs.of(attempt)
    uses = job.versions[attempt.version].spec.secret_uses
    return {variable: key_of(job.record.owner, use.name) for variable, use in uses.items()}


def with_old_values(cluster: Cluster, job: LiveJob) -> dict[str, list[int]]:
    """By secret, the indexes whose attempts were placed before it was last changed."""
    found: dict[str, set[int]] = {}
    for number, version in job.versions.items():
        for name, _ in version.spec.secret_uses.values():
            if secret := cluster.users.secrets.get(key_of(job.record.owner, name)):
                found.setdefault(name, set()).update(
                    job.record.index_at(attempt.index)
                    for attempt in job.all_attempts()
                    if attempt.version == number and attempt.created_at < secret.changed_at
                )
    return {name: sorted(indexes) for name, indexes in found.items() if indexes}


def _uses_of(cluster: Cluster, owner: str, name: str) -> Iterator[tuple[LiveJob, SecretUse]]:
    for job in cluster.jobs.secret_users.values():
        if job.record.owner == owner and not job.finished:
            for number, version in job.versions.items():
                for use in version.spec.secret_uses.values():
                    if use.name == name and _may_yet_start(job, number):
                        yield job, use


def _may_yet_start(job: LiveJob, version: int) -> bool:
    """An update that is under way may still go back to the version before it."""
    rollout = job.record.rollout
    return (
        version in (job.record.version, job.latest.number)
        or bool(rollout and not rollout.completed_at and rollout.previous.version == version)
        or any(attempt.version == version for attempt in job.all_attempts())
    )
