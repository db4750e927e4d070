"""Find a product policy in a box by pinning all agents but one in each correlated state."""

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._search.compiling.marks import kernel, merged
from cmarl_opt._search.settings import NO_LOSS, PIN_GRID

from .boxes import anchors_inside, bounds, narrowed
from .correlation import MixedState, correlated
from .simplex import estimate, pure_prices
from .structures import OPTIMAL, Anchors, FloatBox, Reference, RootLP, Solution


@merged
def dive(
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    solution: Solution,
    anchors: Anchors,
    margins: Floats,
    cutoff: float,
    effort: float,
) -> tuple[bool, FloatBox, Solution, float]:
    """Whether a product solution above `cutoff` was found; the last box and solution; work."""
    work, steps, found = solution.work, 0, False
    while solution.status == OPTIMAL and solution.bound > cutoff and steps < 200 + len(lp.allowed):
        steps += 1
        mixed_states = correlated(lp, solution)
        if len(mixed_states) == 0:
            found = True
            break
        worst = mixed_states[0]
        for mixed in mixed_states:
            if mixed.error > worst.error:
                worst = mixed

        parent_box, parent, floor = box, solution, cutoff
        prices = pure_prices(lp, parent.duals)
        for target in _targets(parent, worst, anchors_inside(lp, box, anchors, worst.state)):
            for free in range(len(lp.offsets) - 1):
                if work > effort or floor >= parent.bound - NO_LOSS:
                    break
                lo, hi = _pins(lp, parent_box, worst.state, target, free)
                pinned = narrowed(lp.offsets, parent_box, worst.state, lo, hi)
                trial = estimate(
                    lp, reference, pinned, parent.basis, prices, margins, floor, effort
                )
                work += trial.work
                if trial.status == OPTIMAL and trial.bound > floor:
                    box, solution, floor = pinned, trial, trial.bound
        if floor == cutoff:
            break
    return found, box, solution, work


@kernel
def _targets(solution: Solution, mixed: MixedState, anchors: list[Floats]) -> list[Floats]:
    """The profiles worth pinning to: the marginals, an anchor, and each column that is mixed."""
    targets = [mixed.marginals]
    if len(anchors):
        targets.append(anchors[0])
    for position in mixed.positions:
        targets.append(solution.profiles[position])
    return targets


@kernel
def _pins(
    lp: RootLP, box: FloatBox, state: int, profile: Floats, free: int
) -> tuple[Floats, Floats]:
    """Bounds that hold every agent but `free` at `profile`, rounded to sum to exactly 1."""
    lo, hi = bounds(lp, box, state)
    for m in range(len(lp.offsets) - 1):
        if m != free:
            largest, rest = lp.offsets[m], 1.0
            for c in range(lp.offsets[m], lp.offsets[m + 1]):
                lo[c] = hi[c] = PIN_GRID * np.rint(profile[c] / PIN_GRID)
                rest -= lo[c]
                if profile[c] > profile[largest]:
                    largest = c
            lo[largest] = hi[largest] = lo[largest] + rest
    return lo, hi
