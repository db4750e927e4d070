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

# Deterministic rows. A step is about one move of a sum.

STEPS_PER_WORK = 200
FEWEST_STEPS = 10_000  # in a turn of the kernels, which grows with the tree; fewer is all overhead
MOST_STEPS = 20_000_000  # a tenth of a second, so that Ctrl-C and the clock are heeded
PLUNGE_TURN = 4  # Every so many turns ignore the other leaves, to find policies on the way.
LEAST_DEPTH = 1e-4  # share of the gap; a turn takes the leaves that are at least this near the top
LINE_DENOMINATOR = 10**5  # of the root's multipliers, so that a tie with them can be exact
LEAST_PADDING = 256  # rounding errors on each q; a leap can be about as many sweeps long
LINE_PATIENCE = 2.0  # times T × the last fall, which is the most that one policy's value can fall
MOST_SWEEPS = 2000  # of one line at a node; reached only with a discount very near 1
MOST_LINE_STEPS = 4_000_000  # of one line at an open node, so that no turn is very long
LEAST_LEAP = 0.1  # sweeps; a shorter leap is not worth a look at the other actions
VISIT_LAPS = 3  # round cycles, when visits weigh a row's points
SUBTREE_POWER = 4  # A subtree grows about as this power of its gap.
CONFLICT_MARGIN = 0.9  # The frontier's row stays unless the other's subtrees are so much less.
MOST_DEMAND_PASSES = 20  # Demands that still creep round a cycle go straight to their limit.
THINNING_GROWTH = 1.3  # A tree whose cost matters is measured again when it has grown this much.
SPARE_SHARE = 0.2  # of a proof's size, for the error of that measurement and the last turn
