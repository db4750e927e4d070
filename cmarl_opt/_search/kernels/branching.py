"""Choose a split by strong branching: solve both children of the most promising few."""

from typing import NamedTuple

import numpy as np

from .boxes import bounds, narrowed, scratch_size
from .compiler import inner, kernel
from .correlation import correlated
from .simplex import solve
from .structures import INFEASIBLE, Box, Floats, Programme, Reference, Solution

_NARROWEST = 2.0**-30
_LARGEST_TABLE = 1_000_000


class Split(NamedTuple):
    state: int  # −1 if the solution offers nothing to split
    coordinate: int
    at: float
    below: Box
    below_solution: Solution
    above: Box
    above_solution: Solution
    pivots: int


@kernel
def branch(
    lp: Programme,
    reference: Reference,
    box: Box,
    parent: Solution,
    cutoff: float,
    limit: int,
    tune: Floats,
) -> Split:
    candidates = _candidates(lp, parent, tune)
    best, best_score, pivots = Split(-1, 0, 0.0, box, parent, box, parent, 0), -1.0, 0
    margins = np.zeros(0)
    for _ in range(min(int(tune[0]), len(candidates))):
        top = 0
        for i in range(len(candidates)):
            if candidates[i][0] > candidates[top][0]:
                top = i
        _, state, coordinate, at = candidates.pop(top)
        lo, hi = bounds(lp, box, state)
        raised, lowered = lo.copy(), hi.copy()
        raised[coordinate] = lowered[coordinate] = at
        below = narrowed(lp.offsets, box, state, lo, lowered)
        above = narrowed(lp.offsets, box, state, raised, hi)
        if max(scratch_size(lp.offsets, below), scratch_size(lp.offsets, above)) > _LARGEST_TABLE:
            continue
        left = solve(lp, reference, below, parent.basis, margins, cutoff, limit)
        right = solve(lp, reference, above, parent.basis, margins, cutoff, limit)
        pivots += left.pivots + right.pivots + 4
        gains = _gain(parent, left, cutoff), _gain(parent, right, cutoff)
        score = (gains[0] + tune[2]) * (gains[1] + tune[2])
        if score > best_score:
            best, best_score = Split(state, coordinate, at, below, left, above, right, 0), score
        if min(gains) >= 1:
            break
    return Split(*best[:7], pivots)


@inner
def _gain(parent: Solution, child: Solution, cutoff: float) -> float:
    """The share of the way from the parent's bound to the cut-off that a child covers."""
    if child.status == INFEASIBLE:
        return 1.0
    return min(max((parent.bound - child.bound) / min(parent.bound - cutoff, 1.0), 0.0), 1.0)


@inner
def _candidates(
    lp: Programme, solution: Solution, tune: Floats
) -> list[tuple[float, int, int, float]]:
    """(promise, state, coordinate, point) for each split that cuts off the solution on both sides."""
    candidates = []
    for mixture in correlated(lp, solution):
        for m in range(len(lp.offsets) - 1):
            first, end = lp.offsets[m], lp.offsets[m + 1]
            for c in range(first, first + 1 if end - first == 2 else end):
                low, high = 1.0, 0.0
                for i in mixture.positions:
                    low, high = (
                        min(low, solution.profiles[i, c]),
                        max(high, solution.profiles[i, c]),
                    )
                if high - low > _NARROWEST:
                    middle = (low + high) / 2
                    grid = 2.0 ** np.floor(np.log2(high - low) - 5)
                    at = grid * np.rint((middle + tune[1] * (mixture.marginals[c] - middle)) / grid)
                    candidates.append((mixture.errors[c] * (high - low), mixture.state, c, at))
    return candidates
