"""A step's --time and its job's --signal. Each signals this process, which passes that on."""

import contextlib
import os
import signal
import threading
import time

from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.slurm.messages import say_error
from muster.slurm.stepping.allocations import Allocation
from muster.slurm.submitting.job import STEP_SIGNAL

_EXIT_TIMED_OUT = 128 + signal.SIGTERM
_GRACE_S = 30  # Slurm's default KillWait.
_LONGEST_PAUSE_S = 300.0  # Between looks at the time left, which an admin may change.


class TimeLimit:
    def __init__(self, step_id: str, limit_s: int | None) -> None:
        self._has_passed = False
        if limit_s:
            threading.Thread(target=self._enforce, args=[step_id, limit_s], daemon=True).start()

    def status_for(self, status: int) -> int:
        """A step that was cut short has failed, however calmly its tasks took it."""
        return status or _EXIT_TIMED_OUT * self._has_passed

    def _enforce(self, step_id: str, limit_s: int) -> None:
        time.sleep(limit_s)
        self._has_passed = True
        with contextlib.suppress(OSError):
            say_error(f"*** STEP {step_id} CANCELLED DUE TO TIME LIMIT ***")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_S)
        os._exit(_EXIT_TIMED_OUT)  # Muster kills the ranks of a launcher that has gone.


def set_warning(client: AdminClient, allocation: Allocation) -> None:
    name, _, before_s = allocation.variables.get(STEP_SIGNAL, "").partition("@")
    if name:
        arguments = [client, allocation, signal.Signals[f"SIG{name}"], int(before_s)]
        threading.Thread(target=_warn_of_limit, args=arguments, daemon=True).start()


def _warn_of_limit(
    client: AdminClient, allocation: Allocation, number: signal.Signals, before_s: int
) -> None:
    """If the server is away, the limit that it last told of stands."""
    due = None
    while due is None or time.monotonic() < due:
        with contextlib.suppress(MusterError):
            view = allocation.first_instance(client)
            left_s = view.time_left_seconds if view else None
            if due is None and left_s is not None and left_s < before_s:
                return  # The step began after the warning was due.
            due = None if left_s is None else time.monotonic() + left_s - before_s
        time.sleep(
            min(max(due - time.monotonic(), 0), _LONGEST_PAUSE_S) if due else _LONGEST_PAUSE_S / 10
        )
    os.kill(os.getpid(), number)
