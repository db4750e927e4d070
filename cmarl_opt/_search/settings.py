"""Every number that steers a search, each with its reason. None of them can make a proof wrong.

Values are scaled and per step, as `scaling.py` describes. A unit of work is about a microsecond.
Read a setting as `settings.NAME`. Kernels import theirs by name, and a new value compiles them
again.
"""

# Running kernels

PATIENCE_BEFORE_LOADING = 0.5  # seconds of interpreting; loading cached code takes about as long
PATIENCE_BEFORE_COMPILING = 2.5  # seconds; most searches that last this long last much longer
INTERPRETED_SECONDS_PER_WORK = 1e-4  # The interpreter is about 100 times slower.
