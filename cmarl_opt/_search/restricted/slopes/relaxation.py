"""From a box and its parent's leaf to its own leaf, and to advice on where to cut it."""

from dataclasses import replace

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings
from cmarl_opt._search.restricted.leaves import FloatLeaf, Relaxed, RowBox
from cmarl_opt._search.restricted.row_game import RowGame
from cmarl_opt._search.scaling import LARGEST_SIGNAL

from . import interior, smoothed
from .branching import advice
from .columns import Columns, Layout
from .programme import Goal

_HOPELESS = -1.25 * LARGEST_SIGNAL
"""No policy is worth this little, so a box with such a bound holds no feasible one."""


class SlopeRelaxation:
    def __init__(self, game: RowGame, weights: Floats | None, budget: Budget) -> None:
        """With `weights` it bounds that Lagrangian; without, the feasible policies' value."""
        self.game, self.budget = game, budget
        self.layout = Layout(game, weights)

    def solve(self, box: RowBox, parent: FloatLeaf, cutoff: float) -> Relaxed | None:
        """Bound a box within `parent`'s, no more tightly than `cutoff` calls for.

        None if the box has more tuples of corners than a leaf may.
        """
        layout = self.layout
        if (columns := layout.columns(box)) is None:
            return None
        lp, y = columns.programme, layout.variables(parent, columns)
        self.budget.spend(2000 + len(lp.rewards) * (1 + len(lp.corners)))
        constrained = len(layout.shares) > 0
        cutoff = max(cutoff, _HOPELESS) if constrained else cutoff
        widths = columns.corners.widths
        goal = Goal(cutoff, parent.bound, parent.error, float(widths[widths > 0].min(initial=1)))
        factoring = len(y) ** 2 * (len(lp.rewards) + len(y) / 3)
        if layout.is_dense and factoring <= settings.MOST_FACTORING:
            solution = interior.minimise(lp, y, goal, layout.steps_left, self.budget)
        else:
            solution = smoothed.minimise(lp, y, goal, self.budget)

        leaf = self._leaf(columns, solution.y, cutoff)
        if constrained and leaf.bound <= _HOPELESS:  # Without the reward, B is still negative.
            weights = np.concatenate([[0.0], leaf.weights[1:]])
            return Relaxed(replace(leaf, weights=weights, bound=leaf.bound + LARGEST_SIGNAL))
        if leaf.bound <= cutoff:
            return Relaxed(leaf)
        is_slow = leaf.bound - cutoff > (parent.bound - cutoff) / 2
        if constrained and is_slow and (excluding := self._excluding(box, leaf)):
            return Relaxed(excluding)
        # Steps that went astray must not be where the next box starts.
        astray = not leaf.bound + leaf.error < parent.bound + goal.gap(parent.bound)
        rows, cuts = advice(layout, columns, solution)
        return Relaxed(parent if astray else leaf, rows, cuts[0] if cuts else None, cuts[1:])

    def _excluding(self, box: RowBox, leaf: FloatLeaf) -> FloatLeaf | None:
        """Where the multipliers have grown large, a proof that the box holds no feasible policy.

        A limit that is missed by a hair needs larger ones than can be reached beside the reward.
        """
        if not (total := leaf.weights[1:].sum()) > settings.LARGE_MULTIPLIER:
            return None
        weights = np.concatenate([[0.0], leaf.weights[1:] / total])
        guess = FloatLeaf(weights, leaf.potential / total, 1 / total, leaf.error / total)
        relaxed = SlopeRelaxation(self.game, weights, self.budget).solve(box, guess, -1e-300)
        return relaxed.leaf if relaxed and relaxed.leaf.bound < 0 else None

    def _leaf(self, columns: Columns, y: Floats, cutoff: float) -> FloatLeaf:
        """The leaf of y, without the slopes of any row that the cutoff can spare."""
        game, lp, pattern = self.game, columns.programme, columns.programme.pattern
        weights, terms, y = self.layout.all_weights(y), lp.terms(y), y.copy()
        potentials, prices, _ = pattern.parts(y)
        largest = np.abs(potentials).max(axis=1)
        size = 2 * largest[0] + weights @ np.abs(game.offsets)
        size += 3 * len(game.rows) * (largest[1:].sum() + np.abs(prices).sum(axis=0).max())
        errors = game.rounding_error(weights @ columns.sizes + size)
        excess = lp.excess(terms)
        excess[:-1] += errors

        if (bound := lp.bound(excess)) <= cutoff:
            allowed = (bound + cutoff) / 2  # The rest is for rounding.
            by_row = lp.by_row(y, terms)
            for row in np.argsort(np.abs(by_row).max(axis=1)).tolist():
                if lp.bound(without := excess - by_row[row]) > allowed:
                    break
                excess = without
                potentials[1:][pattern.row_of_coordinate == row] = 0
                prices[pattern.row_of_price == row] = 0
        return self.layout.leaf(y, columns, lp.bound(excess), float(errors[excess[:-1].argmax()]))
