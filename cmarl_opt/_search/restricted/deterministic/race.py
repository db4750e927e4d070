"""Up to three trees for one bound: two of lines, with their own rules for splits, and a priced one.

No test at a node tells which suits a game, but the trees themselves soon do. The one whose bound is
lowest after equal work gets most of the further work, and the lowest bound is the answer.
"""

import math
from bisect import bisect_left
from functools import cached_property

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Stop
from cmarl_opt._base.notation import without_collection
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.parts import UpperBound
from cmarl_opt._search import log, settings
from cmarl_opt._search.found import Task
from cmarl_opt._search.restricted.choices import ChoiceRelaxation
from cmarl_opt._search.restricted.exact_choices import simple_weights, single_weights
from cmarl_opt._search.restricted.leaves import Weights
from cmarl_opt._search.restricted.row_game import RowGame

from .arrays import Arrays
from .layout import Layout
from .priced import PricedTree
from .tree import LineTree

_Runner = LineTree | PricedTree


class Race:
    """Bounds the Lagrangian at `weights`, or without them the value of the feasible policies."""

    def __init__(self, game: RowGame, weights: Weights | None, task: Task) -> None:
        self.game, self.weights, self.budget, self.ledger = game, weights, task.budget, task.ledger
        floats = None if weights is None else np.array(weights, float)
        self._choices = ChoiceRelaxation(game, floats, self.budget)
        self.first = self._choices.solve()
        """The relaxation in which every point chooses for itself."""
        self._first_bound = self._choices.bound_of(self.first.leaf)
        self.bound: Extended = self._first_bound
        self.stuck: Stop | None = None
        self._suggestion = self.first.suggestion
        self._waiting = self._entrants(task)
        self._history: dict[_Runner, list[tuple[int, float]]] = {}
        """For each tree, its steps and its bound after each turn."""
        self._cost = self.ledger.leaf()
        self.ledger.enter(self, self._cost)

    @property
    def size(self) -> int:
        return max(sum(tree.size for tree in self._history), 1)

    @property
    def is_small(self) -> bool:
        """Whether the game is small, and the trees have done little work."""
        steps = sum(tree.steps for tree in self._history) + 10 * len(
            self.game.view.sparse_rows.data
        )
        return steps < settings.STEPS_BEFORE_CLIMBING

    def take_suggestion(self) -> Floats | None:
        """Rows that the last turn came upon, once."""
        rows, self._suggestion = self._suggestion, None
        return rows

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return float(self.bound) - float(value) <= self._lowest.blur(value)

    def refine(self, value: Extended, target: Extended) -> None:
        """Give one tree a turn toward `target`. Some policy is known to reach `value`."""
        tree = self._next(value)
        self.ledger.require_room(tree.cost * (1 + settings.SPARE_SHARE) - self._cost)
        self._suggestion = tree.refine(value, target)
        self._history[tree].append((tree.steps, float(tree.bound)))
        lowest = self._lowest
        self.bound, self.stuck = min(self._first_bound, lowest.bound), tree.stuck
        self._cost = lowest.cost + self.ledger.leaf()
        self.ledger.enter(self, self._cost)

    def proved(self, ceiling: Extended, claim: Extended) -> UpperBound:
        """The proof of a scaled `ceiling` that is not under `bound`, which is `claim` unscaled."""
        with without_collection():
            return self._lowest.proved(ceiling, claim)

    def _entrants(self, task: Task) -> list[str]:
        """The trees that may suit the problem, in the order that they start."""
        if not task.space.policy_class.tied and not self._choices.fixed:
            return ["priced"]  # Without ties there are no conflicts, only limits.
        if not task.space.game.episodic:
            # Interpreted sweeps are slow round cycles, and no small game should need the compiler.
            return ["priced", "conflict", "frontier"]
        return ["conflict", "frontier", *["priced"] * (not self._choices.fixed)]

    @property
    def _lowest(self) -> _Runner:
        return min(self._history or [self._start_one()], key=lambda tree: tree.bound)

    def _next(self, value: Extended) -> _Runner:
        lowest = self._lowest
        is_priced = isinstance(lowest, PricedTree)
        head_start = settings.PRICED_HEAD_START if is_priced else settings.STEPS_BEFORE_RACING
        if lowest.is_nearly_done or (len(self._history) == 1 and lowest.steps < head_start):
            return lowest
        if self._waiting:
            return self._start_one()
        equal_work = (min(tree.steps for tree in self._history),)
        bounds = {t: turns[bisect_left(turns, equal_work)][1] for t, turns in self._history.items()}
        leading = min(bounds.values()) + lowest.blur(value) + 1e-9
        return min(
            bounds, key=lambda t: t.steps / (settings.LEADERS_SHARE if bounds[t] <= leading else 1)
        )

    def _start_one(self) -> _Runner:
        tree: _Runner
        log.note(self.budget, "a %s tree starts", kind := self._waiting.pop(0))
        if kind == "priced":
            tree = PricedTree(self._choices, self.first, self.weights, self.ledger)
        else:
            arrays = Arrays(self.game, self._layout, by_conflict=kind == "conflict")
            tree = LineTree(arrays, self._line_weights, self._choices, self.ledger)
        self._history[tree] = [(0, math.inf)]
        return tree

    @cached_property
    def _line_weights(self) -> list[Weights]:
        if self.weights:
            return [self.weights]
        return list(dict.fromkeys([simple_weights(self.first.leaf), *single_weights(self.game)]))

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
