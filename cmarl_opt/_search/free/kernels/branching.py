"""Choose a split by strong branching: solve both sides of the most promising few.

Every leaf must be written and checked, so a small tree is worth some extra solves.
"""

from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search.compiling.marks import in_place, kernel, merged
from cmarl_opt._search.settings import (
    ANCHOR_PREFERENCE,
    GOOD_SCORE,
    LEAN,
    LEAST_GAIN,
    MOST_CORNER_TUPLES,
    NARROWEST_RANGE,
    PUSH,
    TRIALS,
    TRIALS_ON_A_PLATEAU,
)

from .boxes import alike_agents, anchors_inside, bounds, narrowed, scratch_size
from .correlation import correlated
from .simplex import estimate, pure_prices, with_safe_bound
from .structures import (
    INFEASIBLE,
    OPTIMAL,
    Anchors,
    FloatBox,
    Reference,
    RootLP,
    Solution,
)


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


@merged
def branch(
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    parent: Solution,
    anchors: Anchors,
    cutoff: float,
    effort: float,
    may_split: bool,
) -> Branching:
    """Split a box. If there is nothing to split, both sides are the box with its own solution.

    Every side is solved at one place here, since each such place takes long to compile.
    """
    prices, cuts = pure_prices(lp, parent.duals), _cuts(lp, box, parent, anchors)
    if not may_split or parent.status != OPTIMAL or parent.bound <= cutoff:
        cuts.clear()
    best, best_score = Option(0.0, -1, 0, 0, 0.0, 0.0, 0.0, False), 0.0
    # Below and above the best cut, and then below and above the one on trial.
    sides, gains = [Side(box, parent, 0.0, 0) for _ in range(4)], np.zeros(4)
    trials, work, pushing = 0, parent.work, False
    while not pushing:
        most = TRIALS if best_score > GOOD_SCORE else TRIALS_ON_A_PLATEAU
        if len(cuts) and trials < most and best_score < 1 and (best_score == 0 or work <= effort):
            cut, first, needed = cuts.pop(_most_promising(cuts)), 0, best_score - LEAST_GAIN
        elif (gains[0] >= 1) != (gains[1] >= 1) and not best.anchored and work <= effort:
            # One side closes. Push the cut into the other, and keep it there if that stays so.
            cut, first, needed, pushing = (
                _pushed(best, gains[1] >= 1),
                int(gains[1] >= 1),
                1.0,
                True,
            )
        else:
            break
        trials += 1
        gains[2:].fill(-1.0)  # for a side that is not solved
        for above in (first, 1 - first):
            lo, hi = _side_bounds(lp, box, cut, above)
            child = narrowed(lp.offsets, box, cut.state, lo, hi)
            corner_tuples = scratch_size(lp.offsets, child) // 2
            if corner_tuples > MOST_CORNER_TUPLES:
                break
            solution = estimate(lp, reference, child, parent.basis, prices, lo[:0], cutoff, effort)
            gain = gains[2 + above] = _gain(parent.bound, solution.bound, solution.status, cutoff)
            sides[2 + above] = Side(child, solution, gain, corner_tuples)
            work += solution.work
            if gain < needed:  # No other side could make up for it.
                break
        score = (gains[2] + LEAST_GAIN) * (gains[3] + LEAST_GAIN)
        if min(gains[2], gains[3]) >= 0 and (pushing or score > best_score):
            best, best_score = cut, score
            for i in range(2):
                sides[i], gains[i] = sides[2 + i], gains[2 + i]

    for i in range(2):
        child, solution, gain, corner_tuples = sides[i]
        sides[i] = Side(child, with_safe_bound(lp, child, solution), gain, corner_tuples)
    alike = alike_agents(lp, box, max(best.state, 0), best.agent)
    return Branching(best.state, best.agent, best.action, best.at, alike, sides[0], sides[1], work)


@kernel
def _side_bounds(lp: RootLP, box: FloatBox, cut: Option, above: int) -> tuple[Floats, Floats]:
    lo, hi = bounds(lp, box, cut.state)
    (lo if above else hi)[lp.offsets[cut.agent] + cut.action] = cut.at
    if not above:
        for agent in alike_agents(lp, box, cut.state, cut.agent):
            hi[lp.offsets[agent] + cut.action] = cut.at
    return lo, hi


@in_place
def _pushed(cut: Option, downward: bool) -> Option:
    promise, state, agent, action, low, at, high, anchored = cut
    at = _rounded(at + PUSH * ((low if downward else high) - at), high - low)
    return Option(promise, state, agent, action, low, at, high, anchored)


@in_place
def _gain(parent_bound: float, bound: float, status: int, cutoff: float) -> float:
    gain = (parent_bound - bound) / min(parent_bound - cutoff, 1.0)
    return 1.0 if status == INFEASIBLE else min(max(gain, 0.0), 1.0)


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
                if high - low > NARROWEST_RANGE:
                    middle = (low + high) / 2
                    at = _rounded(middle + LEAN * (mixed.marginals[c] - middle), high - low)
                    promise = mixed.errors[c] * (high - low)
                    anchored = len(inside) > 0 and low < inside[0][c] < high
                    if anchored:
                        promise, at = ANCHOR_PREFERENCE * promise, inside[0][c]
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
