"""Two trees for one bound, each with its own rule for choosing splits.

No test at a node tells which rule suits a game, but their trees soon do. The one whose bound is
lower after equal work gets most of the further work, and the lower bound is the answer.
"""

import math
from bisect import bisect_left
from fractions import Fraction
from functools import cached_property

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.numbers import ONE, ZERO, Extended
from cmarl_opt._proof.cost import Ledger
from cmarl_opt._proof.parts import UpperBound
from cmarl_opt._search import log
from cmarl_opt._search.restricted.choices import ChoiceRelaxation
from cmarl_opt._search.restricted.leaves import Weights, value_bound
from cmarl_opt._search.restricted.row_game import RowGame

from .arrays import Arrays
from .kernels import settings
from .layout import Layout
from .tree import LineTree


class Race:
    """Bounds the Lagrangian at `weights`, or without them the value of the feasible policies."""

    def __init__(
        self, game: RowGame, weights: Weights | None, budget: Budget, ledger: Ledger
    ) -> None:
        self.game, self.weights, self.budget, self.ledger = game, weights, budget, ledger
        floats = None if weights is None else np.array(weights, float)
        self._choices = ChoiceRelaxation(game, floats, budget)
        self.first = self._choices.solve()
        """The relaxation in which every point chooses for itself."""
        self._first_bound = self.first.leaf.bound if weights else value_bound(self.first.leaf)
        self.bound: Extended = self._first_bound
        self.stuck: Stop | None = None
        self._suggestion = self.first.suggestion
        self._history: dict[LineTree, list[tuple[int, float]]] = {}
        """For each tree, its steps and its bound after each turn."""
        self._cost = ledger.leaf()
        ledger.enter(self, self._cost)

    @property
    def size(self) -> int:
        return max(sum(tree.arrays.size for tree in self._history), 1)

    def take_suggestion(self) -> Floats | None:
        """Rows that the last turn came upon, once."""
        rows, self._suggestion = self._suggestion, None
        return rows

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return float(self.bound) - float(value) <= 4 * self._lowest.blur(value)

    def refine(self, value: Extended, target: Extended) -> None:
        """Give one tree a turn toward `target`. Some policy is known to reach `value`."""
        tree = self._next(float(value))
        self.ledger.require_room(tree.forecast.cost * (1 + settings.SPARE_SHARE) - self._cost)
        self._suggestion = tree.refine(value, target)
        self._history[tree].append((tree.arrays.steps, float(tree.bound)))
        lowest = self._lowest
        self.bound, self.stuck = min(self._first_bound, lowest.bound), tree.stuck
        self._cost = lowest.forecast.cost
        self.ledger.enter(self, self._cost)

    def proved(self, ceiling: Extended, claim: Extended) -> UpperBound:
        """The proof of a scaled `ceiling` that is not under `bound`, which is `claim` unscaled."""
        return self._lowest.proved(ceiling, claim)

    @property
    def _lowest(self) -> LineTree:
        return min(self._history or [self._planted(by_conflict=True)], key=lambda tree: tree.bound)

    def _next(self, value: float) -> LineTree:
        lowest = self._lowest
        if len(self._history) == 1:
            if lowest.arrays.steps < settings.STEPS_BEFORE_RACING or lowest.is_nearly_done:
                return lowest
            log.note(self.budget, "a second tree starts, which splits at the frontier")
            return self._planted(by_conflict=False)
        if lowest.is_nearly_done:
            return lowest
        equal_work = min(tree.arrays.steps for tree in self._history)
        bounds = {
            tree: turns[bisect_left(turns, (equal_work,))][1]
            for tree, turns in self._history.items()
        }
        ahead, behind = sorted(bounds, key=bounds.__getitem__)
        is_tie = bounds[behind] - bounds[ahead] < lowest.blur(value) + 1e-9
        lead = 1 if is_tie else settings.LEADERS_SHARE
        return ahead if ahead.arrays.steps <= lead * behind.arrays.steps else behind

    def _planted(self, *, by_conflict: bool) -> LineTree:
        arrays = Arrays(self.game, self._layout, by_conflict=by_conflict)
        tree = LineTree(arrays, self._line_weights, self._choices, self.ledger)
        self._history[tree] = [(0, math.inf)]
        return tree

    @cached_property
    def _line_weights(self) -> list[Weights]:
        """The reward and each limit alone decide every policy. The root's λ prunes sooner."""
        if self.weights:
            return [self.weights]
        signals = range(len(self.game.offsets))
        alone = [tuple(ONE if i == k else ZERO for i in signals) for k in (0, *self.game.missable)]
        simple = (
            Fraction(weight).limit_denominator(settings.LINE_DENOMINATOR)
            for weight in self.first.leaf.weights.tolist()
        )
        return list(dict.fromkeys([tuple(simple), *alone]))

    @cached_property
    def _layout(self) -> Layout:
        first, available = self.first.leaf, self.game.view.available
        roots = [
            first
            if np.array_equal(weights, first.weights)
            else self._choices.planned(available, weights).leaf
            for weights in np.array(self._line_weights, float)
        ]
        is_limit = np.array([not (self.weights or line[0]) for line in self._line_weights])
        return Layout.of(self.game, roots, is_limit)
