"""The clock of oneDNN's timestamps, which scopes must share to be matched with calls."""

import sys
import time

# On Windows oneDNN reads QueryPerformanceCounter, as `perf_counter` does; elsewhere gettimeofday.
now = time.perf_counter if sys.platform == "win32" else time.time
