"""Shifts `time.time` by MUSTER_TEST_CLOCK_SHIFT_S, in each Python that has this folder on its path.

A recording is opened at the time when it was made, so that its jobs, tokens and answers never
expire, however old it gets.
"""

import os
import time

_real_time, _shift_s = time.time, float(os.environ["MUSTER_TEST_CLOCK_SHIFT_S"])
time.time = lambda: _real_time() + _shift_s
