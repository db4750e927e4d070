"""The numbers that steer the search over deterministic rows."""

# Deterministic rows. A step is about one move of a sum.

STEPS_PER_WORK = 200
FEWEST_STEPS = 20_000  # in a turn of the kernels, which grows with the tree; fewer is all overhead
MOST_STEPS = 20_000_000  # a tenth of a second, so that Ctrl-C and the clock are heeded
PLUNGE_TURN = 4  # Every so many turns ignore the other leaves, to find policies on the way.
LEAST_DEPTH = 1e-4  # share of the gap; a turn takes the leaves that are at least this near the top
RESOLUTION = 25  # rounding errors; a priced leaf's bound that is as near a value may equal it
LEAST_PADDING = 256  # rounding errors on each q; a leap can be about as many sweeps long
MOST_SWEEPS = 2000  # of one line at a node; reached only with a discount very near 1
MOST_LINE_STEPS = 4_000_000  # of one line at an open node, so that no turn is very long
LEAST_LEAP = 0.1  # sweeps; a shorter leap is not worth a look at the other actions
MOST_LAPS = 10  # round cycles, when visits weigh a row's points
STEPS_BEFORE_CLIMBING = 500_000  # A smaller search ends before local search would pay.
STEPS_BEFORE_RACING = 2_000_000  # A smaller search ends before a second tree would pay.
LEADERS_SHARE = 6  # times the other tree's work; the loss is that factor if the lead misleads
MOST_DEMAND_PASSES = 20  # Demands that still creep round a cycle go straight to their limit.
THINNING_GROWTH = 1.3  # A tree whose cost matters is measured again when it has grown this much.
SPARE_SHARE = 0.2  # of a proof's size, for the error of that measurement and the last turn
