"""A quasi-Newton method for a box's programme, whose steps cost the non-zeros × the coordinates.

Each maximum, over a row's corners and over a point's tuples, gives way to a log-sum-exp at some
*temperature*. The potential is then the value of a soft MDP, and the start's excess is a smooth,
convex function of the other variables. Its gradient is by how much that MDP's occupations and
beliefs miss the dual's equations. L-BFGS descends it from the parent's answer, in the metric of
`blocks.py`.

The temperature follows the gap, so that boxes of all sizes look alike to the method.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings

from .blocks import BlockInverse
from .programme import Curvature, Goal, Programme, Solution

_LEAST_LOG = -60.0
"""Less would change no sum, and might underflow."""


def minimise(lp: Programme, y: Floats, goal: Goal, budget: Budget) -> Solution:
    """From the parent's y."""
    scale, found = goal.gap(goal.parent), []
    for _ in range(settings.MOST_COOLINGS):
        found.append(_settled(_Smoothed(lp, scale, budget), y, goal))
        y, best = found[-1].y, min(found, key=lambda solution: lp.bound(solution.excess))
        bound = lp.bound(best.excess) + goal.error
        is_fine_enough = bound < goal.parent and scale < 2 * goal.gap(bound)
        if bound <= goal.cutoff or is_fine_enough or budget.over:
            break
        scale /= settings.COOLING
    return best


def _settled(function: "_Smoothed", y: Floats, goal: Goal) -> Solution:
    """Descend until the box closes, or the steps gain little."""
    lp, values = function.lp, []
    for point in islice(_descent(function, y), settings.DESCENT_STEPS):
        bound, closing = lp.tried(point.solution, goal)
        if closing:
            return closing
        values.append(lp.per_step * point.value)
        least = settings.LEAST_DESCENT * max(goal.gap(bound), function.scale / settings.COOLING)
        if function.budget.over:
            return point.solution
        if len(values) > 3 and values[-4] - values[-1] < least:
            break
    return lp.tightened(point.solution, goal.gap(bound) / 50)


class _Softmax(NamedTuple):
    logs: Floats
    """How far each option is below the best, in units of the temperature; at most 0."""
    shares: Floats


class _Point(NamedTuple):
    solution: Solution
    value: float
    gradient: Floats
    corners: _Softmax  # [corner, column]
    tuples: _Softmax  # [tuple]


def _descent(function: "_Smoothed", y: Floats) -> Iterator[_Point]:
    """Ever lower points, for as long as any are found."""
    multipliers = function.lp.pattern.slices[2]
    history: deque[tuple[Floats, Floats]] = deque(maxlen=settings.REMEMBERED_STEPS)
    point, trust = function.at(y), 0.5
    for number in count():
        yield point
        if number % settings.STEPS_PER_METRIC == 0:
            try:
                inverse = BlockInverse(function.lp, function.curvature(point))
            except np.linalg.LinAlgError:
                return
        y, step = point.solution.y, -point.gradient
        step[multipliers] *= (y[multipliers] > 0) | (step[multipliers] > 0)
        amounts = []
        for move, change in reversed(history):
            amounts.append(move @ step)
            step -= amounts[-1] * change
        step = trust * inverse.solve(step)
        for (move, change), amount in zip(history, reversed(amounts), strict=True):
            step += (amount - change @ step) * move

        lower, length = _line_search(function, point, step)
        if lower is None:
            return
        move, change = lower.solution.y - y, lower.gradient - point.gradient
        if (curvature := move @ change) > 0:
            history.append((move / curvature**0.5, change / curvature**0.5))
        point, trust = lower, min(trust * (length**0.5 if length < 1 else 1.3), 1.5)


def _line_search(function: "_Smoothed", start: _Point, step: Floats) -> tuple[_Point | None, float]:
    """A lower point, and the share of the step that leads to it."""
    multipliers, length = function.lp.pattern.slices[2], 1.0
    for _ in range(8):
        y = start.solution.y + length * step
        np.maximum(y[multipliers], 0.0, out=y[multipliers])
        point, slope = function.at(y), float(start.gradient @ (y - start.solution.y))
        if point.value < start.value + 1e-4 * min(slope, 0.0):
            return point, length
        if function.budget.over:
            break
        length *= min(0.5, max(0.1, slope / 2 / (slope + start.value - point.value)))
    return None, 0.0


class _Smoothed:
    def __init__(self, lp: Programme, scale: float, budget: Budget) -> None:
        """`scale` is the gap that it should resolve."""
        self.lp, self.scale, self.budget = lp, scale, budget
        self.temperature = settings.TEMPERATURE * scale
        share = settings.ROW_TEMPERATURE / max(len(lp.pattern.corner_counts), 1) ** 0.5
        self.row_temperatures = np.full(len(lp.rewards), share * self.temperature)
        self.row_temperatures[-1] *= settings.START_TEMPERATURE / lp.per_step

    def at(self, y: Floats) -> _Point:
        """The potential in y is only a guess at the soft MDP's value."""
        lp, pattern, tuples = self.lp, self.lp.pattern, self.lp.pattern.tuples
        terms = lp.terms(y)
        logs = lp.corners @ terms[1:]
        maxima = pattern.row_maxima(logs)
        logs -= maxima[pattern.row_of_corner]
        logs *= 1 / self.row_temperatures
        shares = np.exp(np.maximum(logs, _LEAST_LOG), dtype=np.float32).astype(float)
        totals = pattern.row_sums @ shares
        shares *= (1 / totals)[pattern.row_of_corner]
        excess = lp.rewards + terms[0] + maxima.sum(axis=0)
        bonus = self.row_temperatures * np.log(totals.prod(axis=0))

        values, soft, choice, visits = self._soft_plan(excess + bonus)
        y = np.concatenate([y[: len(values)] + values, y[len(values) :]])
        occupations = np.append(choice.shares * visits.repeat(tuples.per_point), 1.0)
        beliefs = lp.corners.T @ shares
        gradient = lp.transposed(np.concatenate([occupations[None], beliefs * occupations]))
        gradient[: len(values)] = 0
        solution = Solution(y, terms[1:], soft - bonus, occupations, beliefs)
        return _Point(solution, soft[-1], gradient, _Softmax(logs, shares), choice)

    def _soft_plan(self, excess: Floats) -> tuple[Floats, Floats, _Softmax, Floats]:
        """By soft policy iteration: the potential's rise, the new excess, a policy, its visits."""
        flows = self.lp.flows
        choice, rewards = self._soft_choice(excess)
        total = np.zeros(len(rewards))
        for rounds in count(1):
            chain = flows.chain(choice.shares, settings.FINE_SOLVE)
            values = chain.values(rewards[None])
            total, excess = total + values[0], excess + flows.of(values)[0]
            better, rewards = self._soft_choice(excess)
            is_settled = not rewards.max() > settings.SOFT_RESIDUAL * self.temperature
            if is_settled or rounds > 2 * settings.MOST_TIGHTENINGS or self.budget.over:
                break
            choice = better
        return total, excess, choice, chain.visits(flows.start[None])[0]

    def _soft_choice(self, excess: Floats) -> tuple[_Softmax, Floats]:
        """The softmax over each point's tuples, and their log-sum-exp."""
        tuples = self.lp.pattern.tuples
        highest = np.maximum.reduceat(excess[:-1], tuples.firsts)
        logs = (excess[:-1] - highest.repeat(tuples.per_point)) / self.temperature
        shares = np.exp(np.maximum(logs, _LEAST_LOG))
        totals = tuples.by_point(shares)
        shares /= totals.repeat(tuples.per_point)
        return _Softmax(logs, shares), highest + self.temperature * np.log(totals)

    def curvature(self, point: _Point) -> Curvature:
        """The Hessian with heavier tails, since what is unlikely now may not be after a step."""
        lp, pattern, tuples = self.lp, self.lp.pattern, self.lp.pattern.tuples
        tails = 1 / (1 - point.tuples.logs) ** 2
        tails /= tuples.by_point(tails).repeat(tuples.per_point)
        shares = point.tuples.shares + settings.HEAVY_TAILS * (tails - point.tuples.shares)
        visits = lp.flows.chain(shares, settings.ROUGH_SOLVE).visits(lp.flows.start[None])[0]
        visits = np.maximum(visits, 0.0) + settings.LEAST_VISITS * visits.mean()
        occupations = np.append(shares * visits.repeat(tuples.per_point), 1.0)
        scales = point.corners.shares + 4 * settings.HEAVY_TAILS / (1 - point.corners.logs)
        scales *= occupations / self.row_temperatures
        totals = pattern.row_sums @ scales
        means = lp.corners.T @ scales / totals[pattern.row_of_coordinate]
        # A multiplier that should fall goes no further than to 0.
        values, slopes = point.solution.y[pattern.slices[2]], point.gradient[pattern.slices[2]]
        of_multipliers = np.maximum(slopes, 0) / (values + 1e-9 * self.temperature) + 1e-12
        return Curvature(occupations / self.temperature, means, scales, totals, of_multipliers)
