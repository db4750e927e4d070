"""Boxes of rows, and the proofs that bound them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Cost, Estimates
from cmarl_opt._proof.parts import Decimals, Slope

from .row_game import RowGame

Weights = tuple[Fraction, ...]
"""(w, λ_1 … λ_K) for the scaled signals, where every leaf of a tree must have the same ones."""


class Cut(NamedTuple):
    row: int
    action: int
    at: float | None
    """None in a deterministic class, where one side never plays the action and one always does."""


class RowBox(NamedTuple):
    """lo ≤ rows ≤ hi. The bounds are dyadic, so their sums are exact."""

    lo: Floats
    hi: Floats

    def halves(self, cut: Cut) -> tuple["RowBox", "RowBox"]:
        below, above = RowBox(self.lo, self.hi.copy()), RowBox(self.lo.copy(), self.hi.copy())
        if cut.at is None:
            above.hi[cut.row] = 0
            below.hi[cut.row, cut.action], above.hi[cut.row, cut.action] = 0, 1
        else:
            below.hi[cut.row, cut.action] = above.lo[cut.row, cut.action] = cut.at
        return below, above


class Slopes(NamedTuple):
    """The part of a leaf that depends on the rows. A *coordinate* is one action of one row."""

    coordinates: Ints  # [coordinate, (row, action)]
    values: Floats  # [coordinate, point]
    centres: Floats  # [coordinate]: the probability at which the leaf's potential is given
    prices: Floats  # [agent, point, action]
    widths: Floats  # [row]: how far any of its probabilities can move within the box
    tuples: float  # of corners, over all points

    @property
    def sensitivity(self) -> int:
        """How many roundings of a slope or a price can add up in the leaf's bound."""
        agents, _, actions = self.prices.shape
        return int(3 * len(self.values) + 2 * agents * actions)

    def rounded(self, game: RowGame, places: int) -> tuple[Floats, list[Slope], list[Decimals]]:
        """What the rounded slopes add at the box's centre, and a leaf's slopes and prices."""
        decimals, counts = game.scaling.decimals, game.view.action_counts
        # A slope or a price is multiplied by a move within the box, so a narrow box needs fewer.
        needed = np.maximum(places + np.ceil(np.log10(self.widths + 1e-300)), 0).astype(int)
        scales, rows = 10.0**needed, self.coordinates[:, 0]
        values = np.rint(self.values * scales[rows, None]) / scales[rows, None]
        prices = np.rint(self.prices * scales[game.rows, None]) / scales[game.rows, None]

        slopes = []
        for row in np.unique(rows[values.any(axis=1)]).tolist():
            agent, point = game.first_uses[row].tolist()
            table = np.zeros((values.shape[1], counts[agent]))
            table[:, self.coordinates[rows == row, 1]] = values[rows == row].T
            slopes.append(Slope(point, agent, decimals(table, int(needed[row]))))
        tables = (own[:, :count] for own, count in zip(prices, counts, strict=True))
        priced = [decimals(table, int(needed.max())) for table in tables] if prices.any() else []
        return self.centres @ values, slopes, priced


@dataclass(frozen=True, slots=True, eq=False)
class FloatLeaf:
    weights: Floats
    potential: Floats
    bound: float
    """B, scaled and per step, with `error` added."""
    error: float
    slopes: Slopes | None = None

    @property
    def infeasible(self) -> bool:
        return not self.weights[0]

    def cost(self, estimates: Estimates) -> Cost:
        if (slopes := self.slopes) is None:
            return estimates.leaf()
        agents, _, actions = slopes.prices.shape
        rows = slopes.coordinates[slopes.values.any(axis=1), 0].tolist()
        not_zero = np.count_nonzero(slopes.values) + np.count_nonzero(slopes.prices)
        terms = slopes.tuples * (agents + len(rows))
        return estimates.sloped_leaf(len(set(rows)) + agents, actions, int(not_zero), terms)


@dataclass(frozen=True, slots=True, eq=False)
class ExactLeaf:
    weights: Weights
    potential: list[Fraction]
    """In the user's units."""
    bound: Fraction
    error: float = 0.0

    @property
    def infeasible(self) -> bool:
        return not self.weights[0]

    def cost(self, estimates: Estimates) -> Cost:
        return estimates.exact_leaf([*self.weights, *self.potential])


RowLeaf = FloatLeaf | ExactLeaf


class Relaxed(NamedTuple):
    """What solving a box gave. A leaf that is under the cutoff comes alone."""

    leaf: FloatLeaf
    suggestion: Floats | None = None
    """Rows near the relaxation's solution."""
    cut: Cut | None = None
    other_cuts: Sequence[Cut] = ()
    """To try in turn if `cut` gains little."""


def value_bound(leaf: RowLeaf) -> Extended:
    """What a leaf says of the feasible policies in its box."""
    return -math.inf if leaf.infeasible else leaf.bound
