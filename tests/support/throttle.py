"""Makes a process slow, as a busy or feeble machine would, with no need for cgroups."""

import contextlib
import os
import signal
import threading
import time

_PERIOD_S = 0.06


@contextlib.contextmanager
def throttled(pid_now, share):
    """Lets the process that `pid_now()` names run for only this share of the time."""
    over = threading.Event()

    def stop_and_go():
        while share < 1 and not over.wait(_PERIOD_S * share):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid := pid_now(), signal.SIGSTOP)
                time.sleep(_PERIOD_S * (1 - share))
                os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=stop_and_go)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
