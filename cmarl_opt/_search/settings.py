"""Every number that steers a search, each with its reason. None of them can make a proof wrong.

Values are scaled and per step, as `scaling.py` describes. A unit of work is about a microsecond.
Read a setting as `settings.NAME`. Kernels import theirs by name, and a new value compiles them
again.
"""

# Running kernels

PATIENCE_BEFORE_LOADING = 0.5  # seconds of interpreting; loading cached code takes about as long
PATIENCE_BEFORE_COMPILING = 2.5  # seconds; most searches that last this long last much longer
INTERPRETED_SECONDS_PER_WORK = 1e-4  # The interpreter is about 100 times slower.

# Witnesses and the incumbent

WITNESS_PLACES = 15  # of a policy's potentials; a double has no more
MOST_EXACT_SECONDS = 120  # forecast for one policy's exact values; nothing can interrupt them
SIMPLE_DENOMINATOR = 1000  # A decimal may stand for a fraction with a denominator up to this,
NEAR_SIMPLE = 1e-8  # if it is this near, which chance seldom brings about.
VALUE_NOISE = 1e-12  # Values that differ by this share may differ by rounding alone.
NEARLY_FEASIBLE = 1e-6  # A policy that misses a limit by less may be moved inside it.
ROUNDING_LOSS = 1e-9  # Where rounding costs more than this share, exact values are worth a try.

# The master LP

MASTER_NOISE = 1e-14  # of a reduced cost; its tests of shares and pivots are multiples of this
MOST_MASTER_PIVOTS = 500  # Ends a cycle. A warm start takes a handful.

# Classes
