"""The states and reasons that users see. Their values are a promise."""

from enum import StrEnum

EXIT_TIME_LIMIT = 124
EXIT_NOT_THE_JOB = 125  # Stopped, lost, or a failure of Muster's own.


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"


class State(StrEnum):
    """Of an instance or an attempt."""

    PENDING = "pending"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    UNREACHABLE = "unreachable"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    LOST = "lost"


FINAL_STATES = (State.SUCCEEDED, State.FAILED, State.STOPPED, State.LOST)


class Reason(StrEnum):
    """The code beside a message. One that a newer agent reports is kept as it is."""

    @classmethod
    def _missing_(cls, value: object) -> "Reason | None":
        if not (isinstance(value, str) and value.isidentifier() and len(value) <= 64):
            return None
        newer = str.__new__(cls, value)
        newer._name_, newer._value_ = "NEWER", value
        return newer

    # Why an instance waits.
    QUEUED = "queued"
    NO_ROOM = "no_room"
    NEVER_FITS = "never_fits"
    PARALLEL_LIMIT = "parallel_limit"
    BACK_OFF = "back_off"
    HELD = "held"
    ON_HOLD = "on_hold"
    DEPENDENCY = "dependency"
    SCHEDULED = "scheduled"
    NOT_BEFORE = "not_before"
    QUOTA = "quota"
    RESERVED = "reserved"
    NO_VOLUME = "no_volume"
    VOLUME_NOT_READY = "volume_not_ready"
    # Why a node refused an attempt. Nothing ran.
    PORT_IN_USE = "port_in_use"
    NODE_FULL = "node_full"
    NODE_ERROR = "node_error"
    # Why an attempt failed.
    EXITED = "exited"
    SIGNALLED = "signalled"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    UNHEALTHY = "unhealthy"
    COMMAND_NOT_FOUND = "command_not_found"
    CANNOT_EXECUTE = "cannot_execute"
    BAD_WORKDIR = "bad_workdir"
    BAD_USER = "bad_user"
    BAD_IMAGE = "bad_image"
    BAD_UPLOAD = "bad_upload"
    BAD_LOG_FILE = "bad_log_file"
    DEPENDENCY_FAILED = "dependency_failed"
    # Why it was stopped.
    PREEMPTED = "preempted"
    GANG_ENDED = "gang_ended"
    STOPPED = "stopped"
    REQUEUED = "requeued"
    SCALED_DOWN = "scaled_down"
    REPLACED = "replaced"
    SURPLUS = "surplus"
    DRAINED = "drained"
    GPU_FAULT = "gpu_fault"
    EVICTED = "evicted"
    LEASE_ENDED = "lease_ended"
    DISCONNECTED = "disconnected"
    # Why its fate is not known.
    NODE_SILENT = "node_silent"
    NODE_REBOOTED = "node_rebooted"
    NODE_FORGOTTEN = "node_forgotten"
    VANISHED = "vanished"
    # Other things to know.
    ORPHAN = "orphan"
    ROLLED_BACK = "rolled_back"
    UPDATE_FAILED = "update_failed"
    SET_ASIDE = "set_aside"
