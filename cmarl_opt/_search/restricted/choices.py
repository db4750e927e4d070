"""Bound a class by letting each point choose its action for itself.

That is a constrained MDP. Its multipliers are found by cutting planes: plan for the current ones,
add the plan to those so far, and take the multipliers of their best mixture.
"""

from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._model.floats import Plan
from cmarl_opt._search.master import best_mix

from .conflict import settle
from .leaves import FloatLeaf, Relaxed
from .row_game import RowGame

_MOST_PLANS = 200


class _Planned(NamedTuple):
    leaf: FloatLeaf
    plan: Plan


class ChoiceRelaxation:
    def __init__(self, game: RowGame, weights: Floats | None, budget: Budget) -> None:
        """With `weights` it bounds that Lagrangian; without, the feasible policies' value."""
        self.game, self.budget = game, budget
        self.fixed = weights is not None or not len(game.missable)
        self.first_weights = np.eye(len(game.offsets))[0] if weights is None else weights
        self._points = np.arange(len(game.view.initial))
        self._signal_sizes = np.abs(game.view.signals)

    def solve(self) -> Relaxed:
        """It is always solved, whatever the budget."""
        allowed = self.game.view.available
        best = self.planned(allowed, self.first_weights)
        if self.fixed:
            occupation = self._occupation(best.plan)
        else:
            best, occupation = self._best_multipliers(best)
            if best.leaf.infeasible:
                return Relaxed(best.leaf)
        return Relaxed(best.leaf, settle(self.game, best.plan.action_values, occupation))

    def _best_multipliers(self, first: _Planned) -> tuple[_Planned, Floats]:
        """The plan with the lowest bound, and the occupation measure of the plans' best mixture."""
        best = latest = first
        occupations, gains = [], []
        while True:
            occupations.append(self._occupation(latest.plan))
            values = np.tensordot(self.game.view.signals, occupations[-1])
            gains.append(np.nan_to_num(values - self.game.offsets))
            mix = best_mix(np.array(gains))
            least = mix.value + 2 * best.leaf.error if mix.feasible else -np.inf
            stalled = np.array_equal(mix.weights, latest.leaf.weights) or len(gains) > _MOST_PLANS
            if best.leaf.bound <= least or stalled or self.budget.over:
                break
            latest = self.planned(self.game.view.available, mix.weights, latest.plan)
            if latest.leaf.bound < (0 if latest.leaf.infeasible else best.leaf.bound):
                best = latest
            if best.leaf.infeasible:
                break
        return best, np.asarray(sum(share * occupations[i] for i, share in mix.shares.items()))

    def planned(self, allowed: Flags, weights: Floats, near: Plan | None = None) -> _Planned:
        """The best plan for `weights` among the allowed joint actions, and its values as a leaf."""
        game, view = self.game, self.game.view
        choices = near.choices if near else allowed.argmax(axis=1)
        plan = view.plan(weights, choices, allowed=allowed, accuracy=1e-14, budget=self.budget)
        potential = plan.state_values
        if not np.isfinite(potential).all():  # Any potential gives a valid bound.
            potential = np.zeros_like(potential)
            rewards = np.where(allowed, np.tensordot(weights, view.signals, 1), -np.inf)
            plan = Plan(rewards.argmax(axis=1), potential, rewards)
        best = plan.action_values.argmax(axis=1)
        excess = (plan.action_values[self._points, best] - potential).max()
        signal_size = (weights @ self._signal_sizes[:, self._points, best]).max()
        size = signal_size + 2 * np.abs(potential).max() + weights @ np.abs(game.offsets)
        error = game.rounding_error(size)
        bound = game.per_step * (view.initial @ potential) + excess - weights @ game.offsets
        return _Planned(FloatLeaf(weights, potential, float(bound + error), float(error)), plan)

    def _occupation(self, plan: Plan) -> Floats:
        """[point, joint action]"""
        view = self.game.view
        start = self.game.per_step * view.initial
        occupation = np.zeros(view.available.shape)
        visits = view.chain_solver(plan.choices).solve(start, transposed=True)
        occupation[self._points, plan.choices] = visits
        return occupation
