"""Sets Python's wall clock off by CLOCK_HOURS, in a node and its workers.

libfaketime would not do: it leaves librdkafka's waits an hour off, and chDB does not ask libc.
"""

import os
import time

_real_ns, _shift_ns = time.time_ns, int(os.environ["CLOCK_HOURS"]) * 3600 * 10**9
time.time_ns = lambda: _real_ns() + _shift_ns
time.time = lambda: time.time_ns() / 1e9
