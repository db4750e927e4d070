"""Bound a box of deterministic policies by letting each point choose any action that it allows.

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
from .leaves import FloatLeaf, Relaxed, RowBox
from .row_game import RowGame

_MOST_PLANS = 200
_UNCERTAIN_SHARE = 0.05
"""The multipliers are good enough once better ones could close only this much of the gap."""
_POINTS_PER_SWEEP = 40
"""Sweeps from the parent's values save linear solves, which grow dearer with the points."""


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

    def solve(self, box: RowBox, parent: FloatLeaf | None, cutoff: float) -> Relaxed:
        """Bound a box within `parent`'s, no more tightly than `cutoff` calls for.

        The whole class has no parent, and is always solved, whatever the budget.
        """
        allowed = self.allowed(box)
        if parent:
            self.budget.spend(200 + allowed.size / 10)
        best = self.planned(allowed, parent.weights if parent else self.first_weights, parent)
        if best.leaf.bound <= cutoff:
            return Relaxed(best.leaf)
        if self.fixed:
            occupation = self._occupation(best.plan)
        else:
            best, occupation = self._best_multipliers(allowed, best, cutoff, rough=bool(parent))
            if best.leaf.infeasible or best.leaf.bound <= cutoff:
                return Relaxed(best.leaf)
        return Relaxed(best.leaf, *settle(self.game, box, best.plan.action_values, occupation))

    def _best_multipliers(
        self, allowed: Flags, first: _Planned, cutoff: float, *, rough: bool
    ) -> tuple[_Planned, Floats]:
        """The plan with the lowest bound, and the occupation measure of the plans' best mixture."""
        best = latest = first
        occupations, gains = [], []
        while True:
            occupations.append(self._occupation(latest.plan))
            values = np.tensordot(self.game.view.signals, occupations[-1])
            gains.append(np.nan_to_num(values - self.game.offsets))
            mix = best_mix(np.array(gains))
            least = mix.value + 2 * best.leaf.error if mix.feasible else -np.inf
            enough = _UNCERTAIN_SHARE * min(best.leaf.bound - cutoff, 1.0) if rough else 0.0
            stalled = np.array_equal(mix.weights, latest.leaf.weights) or len(gains) > _MOST_PLANS
            if best.leaf.bound - least <= enough or stalled or self.budget.over:
                break
            latest = self.planned(allowed, mix.weights, latest.leaf)
            if latest.leaf.bound < (0 if latest.leaf.infeasible else best.leaf.bound):
                best = latest
            if best.leaf.infeasible or best.leaf.bound <= cutoff:
                break
        return best, np.asarray(sum(share * occupations[i] for i, share in mix.shares.items()))

    def allowed(self, box: RowBox) -> Flags:
        """[point, joint action]"""
        return np.asarray(self.game.view.joint(self.game.tables(box.hi > 0)), bool)

    def planned(self, allowed: Flags, weights: Floats, near: FloatLeaf | None) -> _Planned:
        """The best plan for `weights`, and its values as a leaf."""
        game, view = self.game, self.game.view
        guess, choices = None, allowed.argmax(axis=1)
        if near is not None and not view.stages:
            guess = near.potential
            rewards = np.where(allowed, np.tensordot(weights, view.signals, 1), -np.inf)
            for _ in range(1 + min(len(guess), 300) // _POINTS_PER_SWEEP):
                q = rewards + (view.moves @ (view.discount * guess)).reshape(allowed.shape)
                choices = q.argmax(axis=1)
                guess = q[self._points, choices]
        plan = view.plan(
            weights, choices, allowed=allowed, guess=guess, accuracy=1e-14, budget=self.budget
        )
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
