"""What an agent can do, so that no job goes to one that would run it without something it asks for.

An older agent ignores the fields of an order that it does not know. So each job key that an agent
must carry out is a *feature*: agents state theirs, and a job that sets the key is placed only where
it is stated. A job that sets none goes to any agent.
"""

from muster.model.spec import JobSpec

# An agent that states nothing is of the first release, and has these.
FIRST_FEATURES = ("exclusive", "gang", "image", "volumes")
# This release's features. A new one goes here, and never above.
FEATURES = (
    *FIRST_FEATURES,
    "script",
    "log_file",
    "stdin",
    "tty",
    "warn",
    "see_all_gpus",
    "credential",
    "wrapper",
    "secrets",
)
# What an agent can be asked later, of any attempt. It states these among its features.
NEW_TIME_LIMITS, STREAMS = "new_time_limits", "streams"
STATED = (*FEATURES, NEW_TIME_LIMITS, STREAMS)


def needed_by(spec: JobSpec) -> tuple[str, ...]:
    return tuple(key for key in FEATURES if getattr(spec, key))


def lacked_by(stated: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in FEATURES if key not in stated)
