"""Find a product policy in a box by pinning all agents but one in each correlated state."""

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._search.compiling.marks import kernel

from .boxes import anchors_inside, bounds, narrowed
from .correlation import MixedState, correlated
from .simplex import estimate, pure_prices
from .structures import OPTIMAL, Anchors, Basis, FloatBox, Reference, RootLP, Solution

_GRID = 2.0**-44
_NO_LOSS = 1e-14


@kernel
def dive(
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    basis: Basis,
    anchors: Anchors,
    margins: Floats,
    cutoff: float,
    effort: float,
) -> tuple[bool, FloatBox, Solution, float]:
    """Whether a product solution above `cutoff` was found; the last box and solution; work."""
    solution = estimate(lp, reference, box, basis, np.zeros(0), margins, cutoff, effort)
    work, steps = solution.work, 0
    while solution.status == OPTIMAL and solution.bound > cutoff and steps < 200 + len(lp.allowed):
        steps += 1
        mixed_states = correlated(lp, solution)
        if len(mixed_states) == 0:
            return True, box, solution, work
        worst = mixed_states[0]
        for mixed in mixed_states:
            if mixed.error > worst.error:
                worst = mixed

        parent_box, parent, floor = box, solution, cutoff
        prices = pure_prices(lp, parent.duals)
        for target in _targets(parent, worst, anchors_inside(lp, box, anchors, worst.state)):
            for free in range(len(lp.offsets) - 1):
                if work > effort or floor >= parent.bound - _NO_LOSS:
                    break
                pinned = _pin(lp, parent_box, worst.state, target, free)
                trial = estimate(
                    lp, reference, pinned, parent.basis, prices, margins, floor, effort
                )
                work += trial.work
                if trial.status == OPTIMAL and trial.bound > floor:
                    box, solution, floor = pinned, trial, trial.bound
        if floor == cutoff:
            break
    return False, box, solution, work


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
def _pin(lp: RootLP, box: FloatBox, state: int, profile: Floats, free: int) -> FloatBox:
    """Hold every agent but `free` at `profile`, rounded so that each row sums to exactly 1."""
    lo, hi = bounds(lp, box, state)
    for m in range(len(lp.offsets) - 1):
        if m != free:
            largest, rest = lp.offsets[m], 1.0
            for c in range(lp.offsets[m], lp.offsets[m + 1]):
                lo[c] = hi[c] = _GRID * np.rint(profile[c] / _GRID)
                rest -= lo[c]
                if profile[c] > profile[largest]:
                    largest = c
            lo[largest] = hi[largest] = lo[largest] + rest
    return narrowed(lp.offsets, box, state, lo, hi)
