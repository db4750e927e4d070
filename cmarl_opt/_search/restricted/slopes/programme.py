"""The linear programme that finds a box's best leaf, under rule 11 of the proof.

It has a *column* for each point and tuple of corners, and a last one for the start. Its variables y
are the potential and the slopes [1 + coordinate, point], the prices [slot, point] and the
multipliers. They give each column the *terms* (d, g_1 … g_F), which are linear in y, and

    excess = reward + d + Σ_rows max over the row's corners θ of θ·g.

The programme minimises the start's excess, while no other is above 0 and no multiplier below it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search import settings

from .flows import Flows
from .tuples import Tuples


@dataclass(frozen=True, eq=False)
class Pattern:
    """All of a programme but its numbers. Boxes with equally many corners have the same."""

    tuples: Tuples
    row_of_coordinate: Ints
    """Here rows, coordinates and corners are only those with slopes."""
    corner_counts: Ints  # [row]
    targets: Ints
    """[slot, point]: the coordinate whose g the price is taken from, or their number for none."""
    multiplier_count: int

    @cached_property
    def row_of_corner(self) -> Ints:
        return np.arange(len(self.corner_counts)).repeat(self.corner_counts)

    @cached_property
    def row_sums(self) -> Floats:
        """[row, corner]: 1 at the row's own."""
        return np.asarray(np.arange(len(self.corner_counts))[:, None] == self.row_of_corner, float)

    @cached_property
    def own_coordinates(self) -> Floats:
        """[corner, coordinate]: 1 where both are of one row."""
        return np.asarray(self.row_of_corner[:, None] == self.row_of_coordinate, float)

    @cached_property
    def row_of_price(self) -> Ints:
        """As `targets`, for rows."""
        return np.append(self.row_of_coordinate, len(self.corner_counts))[self.targets]

    @cached_property
    def price_places(self) -> Ints:
        """`targets`, as flat positions in [coordinate, point]."""
        points = self.targets.shape[1]
        return np.ravel(self.targets * points + np.arange(points))

    @cached_property
    def slices(self) -> tuple[slice, slice, slice]:
        """Where y has its three parts."""
        potentials = (1 + len(self.row_of_coordinate)) * self.targets.shape[1]
        prices = potentials + self.targets.size
        return slice(potentials), slice(potentials, prices), slice(prices, None)

    @property
    def size(self) -> int:
        return int(self.slices[2].start) + self.multiplier_count

    def parts(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        potentials, prices, multipliers = self.slices
        by_point = y[potentials].reshape(-1, self.targets.shape[1])
        return by_point, y[prices].reshape(self.targets.shape), y[multipliers]

    def row_maxima(self, by_corner: Floats) -> Floats:
        """[row, column] from [corner, column]."""
        return np.asarray(by_corner[self._padded_corners].max(axis=0))

    @cached_property
    def _padded_corners(self) -> Ints:
        counts = self.corner_counts
        places = np.minimum(np.arange(counts.max(initial=1))[:, None], counts - 1)
        return np.asarray(counts.cumsum() - counts + places)


class Curvature(NamedTuple):
    """A quadratic form in y, in whose metric both methods step. Summed over the columns, it is

    weight · (d + means·g)² + Σ_corners scale · ((θ − means)·g)²,   plus Σ of_multipliers · λ².
    """

    weights: Floats  # [column]
    means: Floats  # [coordinate, column]
    scales: Floats  # [corner, column]
    totals: Floats  # [row, column]: the sums of `scales`
    of_multipliers: Floats


class Solution(NamedTuple):
    """Values of the variables, and roughly of the dual's."""

    y: Floats
    g: Floats  # [coordinate, column]
    excess: Floats  # [column]
    occupations: Floats
    """ν[column]: how often it is played. The start's is 1."""
    beliefs: Floats
    """[coordinate, column]: where in its box the column takes each row to be."""


class Goal(NamedTuple):
    """What a box should be solved for. Bounds are scaled and per step."""

    cutoff: float
    """The box closes at this one."""
    parent: float
    """This one is known already."""
    error: float
    """About how much rounding adds to any."""
    width: float
    """Of the box's narrowest row."""

    def gap(self, bound: float) -> float:
        """The scale on which a better bound matters."""
        return max(min(bound - self.cutoff, settings.WIDEST_GAP), 10 * self.error, 1e-300)


@dataclass(frozen=True, eq=False)
class Programme:
    pattern: Pattern
    per_step: float
    rewards: Floats  # [column]
    signals: Floats  # [multiplier, column]
    flows: Flows
    priced: Floats  # [slot, tuple]: what a price adds to d
    corners: Floats  # [corner, coordinate]; 0 for the coordinates of other rows

    def terms(self, y: Floats) -> Floats:
        """[1 + coordinate, column]"""
        pattern, repeats = self.pattern, self.pattern.tuples.per_point
        potentials, prices, multipliers = pattern.parts(y)
        terms = self.flows.of(potentials)
        terms[0] += multipliers @ self.signals
        terms[0, :-1] += np.einsum("sc,sc->c", self.priced, prices.repeat(repeats, axis=1))
        taken = np.bincount(pattern.price_places, prices.ravel(), potentials.size)
        terms[1:, :-1] -= taken.reshape(potentials.shape)[:-1].repeat(repeats, axis=1)
        return terms

    def transposed(self, numbers: Floats) -> Floats:
        """The transpose of `terms`."""
        pattern, tuples = self.pattern, self.pattern.tuples
        taken = np.zeros((len(numbers), len(tuples.firsts)))
        taken[:-1] = tuples.by_point(numbers[1:, :-1])
        prices = tuples.by_point(self.priced * numbers[0, :-1]).ravel()
        prices -= taken.take(pattern.price_places)
        potentials = self.flows.transposed(numbers).ravel()
        return np.concatenate([potentials, prices, self.signals @ numbers[0]])

    def excess(self, terms: Floats) -> Floats:
        maxima = self.pattern.row_maxima(self.corners @ terms[1:])
        return np.asarray(self.rewards + terms[0] + maxima.sum(axis=0))

    def by_row(self, y: Floats, terms: Floats) -> Floats:
        """[row, column]: what its slopes and prices add to the excess."""
        pattern, tuples = self.pattern, self.pattern.tuples
        rows, columns = len(pattern.corner_counts), len(self.rewards)
        paid = self.priced * pattern.parts(y)[1].repeat(tuples.per_point, axis=1)
        places = pattern.row_of_price[:, tuples.points] * columns + np.arange(columns - 1)
        prices = np.bincount(places.ravel(), paid.ravel(), (rows + 1) * columns)
        return pattern.row_maxima(self.corners @ terms[1:]) + prices.reshape(-1, columns)[:-1]

    def bound(self, excess: Floats) -> float:
        """What y proves, per step."""
        return float(self.per_step * excess[-1] + excess[:-1].max())

    def tried(self, solution: Solution, goal: Goal) -> tuple[float, Solution | None]:
        """About the bound that `tightened` gives, and its answer if that closes the box."""
        tuples, excess = self.pattern.tuples, solution.excess
        visits = tuples.by_point(solution.occupations[:-1])
        highest = np.maximum.reduceat(excess[:-1], tuples.firsts)
        estimate = float(self.per_step * (excess[-1] + visits @ highest)) + goal.error
        if not estimate <= goal.cutoff:
            return estimate, None
        if self.bound(excess) + goal.error > goal.cutoff:
            solution = self.tightened(solution, (goal.cutoff - estimate) / 2)
        bound = self.bound(solution.excess) + goal.error
        return bound, solution if bound <= goal.cutoff else None

    def tightened(self, solution: Solution, accuracy: float) -> Solution:
        """With the best potential for its other variables, by policy iteration."""
        best, excess = solution, solution.excess
        for _ in range(settings.MOST_TIGHTENINGS):
            chosen = self.pattern.tuples.best(excess[:-1])
            values = self.flows.values(chosen, solution.excess[chosen])
            excess = solution.excess + self.flows.of(values[None])[0]
            if self.bound(excess) < self.bound(best.excess):
                best = solution._replace(y=solution.y.copy(), excess=excess)
                best.y[: len(values)] += values
            if not excess[:-1].max() > accuracy:
                break
        return best
