"""Choose a split by strong branching: solve both sides of the most promising few.

Every leaf must be written and checked, so a small tree is worth some extra solves.
"""

from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search.compiling.marks import in_place, kernel

from .boxes import alike_agents, anchors_inside, bounds, narrowed, scratch_size
from .correlation import correlated
from .simplex import estimate, pure_prices, with_safe_bound
from .structures import (
    INFEASIBLE,
    OPTIMAL,
    Anchors,
    Basis,
    FloatBox,
    Reference,
    RootLP,
    Solution,
)

_TRIALS = 2
_TRIALS_ON_A_PLATEAU = 6
_GOOD_SCORE = 0.003
_LEAST_GAIN = 1e-6
_LEAN = 0.6
"""How far a cut lies from the middle of its range toward the solution's marginal."""
_ANCHOR_PREFERENCE = 1000.0
_PUSH = 0.35
_NARROWEST = 2.0**-30
_MOST_CORNER_TUPLES = 500_000


class Option(NamedTuple):
    """A point strictly between the least and the most that a solution's columns give an action."""

    promise: float
    state: int
    agent: int
    action: int
    low: float
    at: float
    high: float
    anchored: bool


class Side(NamedTuple):
    box: FloatBox
    solution: Solution
    gain: float  # the share of the way from the parent's bound to the cut-off; 1 closes the side
    corner_tuples: int  # in the state that has most


class Branching(NamedTuple):
    state: int  # −1 if the solution offers nothing to split
    agent: int
    action: int
    at: float
    alike: Ints  # the other agents whom the lower side binds
    below: Side
    above: Side
    work: float


@kernel
def branch(
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    basis: Basis,
    anchors: Anchors,
    cutoff: float,
    effort: float,
) -> Branching:
    """Split a box. If there is nothing to split, both sides are the box with its own solution."""
    nothing = np.zeros(0)
    parent = estimate(lp, reference, box, basis, nothing, nothing, cutoff, effort)
    prices = pure_prices(lp, parent.duals)

    def side(cut: Option, at: float, above: bool) -> Side:
        return _side(lp, reference, box, parent, prices, cutoff, effort, cut, at, above)

    cuts = _cuts(lp, box, parent, anchors)
    if parent.status != OPTIMAL or parent.bound <= cutoff:
        cuts.clear()
    best = Option(0.0, -1, 0, 0, 0.0, 0.0, 0.0, False)
    below = above = Side(box, parent, 0.0, 0)
    best_score, trials, work = 0.0, 0, parent.work
    while len(cuts) and trials < (_TRIALS if best_score > _GOOD_SCORE else _TRIALS_ON_A_PLATEAU):
        cut = cuts.pop(_most_promising(cuts))
        trials += 1
        left = side(cut, cut.at, False)
        work += left.solution.work
        if left.gain > best_score - _LEAST_GAIN:  # Otherwise no right side could make up for it.
            right = side(cut, cut.at, True)
            work += right.solution.work
            score = (left.gain + _LEAST_GAIN) * (right.gain + _LEAST_GAIN)
            if min(left.gain, right.gain) >= 0 and score > best_score:
                best, below, above, best_score = cut, left, right, score
        if best_score >= 1 or (best_score > 0 and work > effort):
            break

    # If one side closes, push the point into the other, and keep it there if that stays so.
    at, closed_above = best.at, above.gain >= 1
    if closed_above != (below.gain >= 1) and not best.anchored and work <= effort:
        far = best.low if closed_above else best.high
        point = _rounded(at + _PUSH * (far - at), best.high - best.low)
        closed = side(best, point, closed_above)
        work += closed.solution.work
        if closed.gain >= 1 and point != at:
            at, other = point, side(best, point, not closed_above)
            below, above = (other, closed) if closed_above else (closed, other)
    alike = alike_agents(lp, box, max(best.state, 0), best.agent)
    below, above = _kept(lp, below), _kept(lp, above)
    return Branching(best.state, best.agent, best.action, at, alike, below, above, work)


@kernel
def _kept(lp: RootLP, side: Side) -> Side:
    solution = with_safe_bound(lp, side.box, side.solution)
    return Side(side.box, solution, side.gain, side.corner_tuples)


@kernel
def _side(
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    parent: Solution,
    prices: Floats,
    cutoff: float,
    effort: float,
    cut: Option,
    at: float,
    above: bool,
) -> Side:
    """Solve one side of a split. Its gain is negative if it has too many corners to be solved."""
    lo, hi = bounds(lp, box, cut.state)
    (lo if above else hi)[lp.offsets[cut.agent] + cut.action] = at
    if not above:
        for agent in alike_agents(lp, box, cut.state, cut.agent):
            hi[lp.offsets[agent] + cut.action] = at
    child = narrowed(lp.offsets, box, cut.state, lo, hi)
    corner_tuples = scratch_size(lp.offsets, child) // 2
    if corner_tuples > _MOST_CORNER_TUPLES:
        return Side(box, parent, -1.0, 0)
    solution = estimate(lp, reference, child, parent.basis, prices, lo[:0], cutoff, effort)
    gain = (parent.bound - solution.bound) / min(parent.bound - cutoff, 1.0)
    gain = 1.0 if solution.status == INFEASIBLE else min(max(gain, 0.0), 1.0)
    return Side(child, solution, gain, corner_tuples)


@kernel
def _cuts(lp: RootLP, box: FloatBox, solution: Solution, anchors: Anchors) -> list[Option]:
    """Every cut that removes the solution from both of its sides."""
    cuts = []
    for mixed in correlated(lp, solution):
        inside = anchors_inside(lp, box, anchors, mixed.state)
        for m in range(len(lp.offsets) - 1):
            first, end = lp.offsets[m], lp.offsets[m + 1]
            for c in range(first, first + 1 if end - first == 2 else end):  # Two actions, one cut.
                low, high = 1.0, 0.0
                for i in mixed.positions:
                    low = min(low, solution.profiles[i, c])
                    high = max(high, solution.profiles[i, c])
                if high - low > _NARROWEST:
                    middle = (low + high) / 2
                    at = _rounded(middle + _LEAN * (mixed.marginals[c] - middle), high - low)
                    promise = mixed.errors[c] * (high - low)
                    anchored = len(inside) > 0 and low < inside[0][c] < high
                    if anchored:
                        promise, at = _ANCHOR_PREFERENCE * promise, inside[0][c]
                    cuts.append(Option(promise, mixed.state, m, c - first, low, at, high, anchored))
    return cuts


@kernel
def _most_promising(cuts: list[Option]) -> int:
    top = 0
    for i in range(len(cuts)):
        if cuts[i].promise > cuts[top].promise:
            top = i
    return top


@in_place
def _rounded(point: float, width: float) -> float:
    """A short dyadic number within width/256 of `point`."""
    grid = 1 / 128
    while 128 * grid > width:
        grid /= 2
    return float(grid * np.rint(point / grid))
