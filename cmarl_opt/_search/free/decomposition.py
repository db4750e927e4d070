"""Solve a constrained MDP as a blend of deterministic policies, with no basis over the states.

This is Dantzig–Wolfe decomposition. A small *master* LP finds the best blend of the policies
so far, and its duals are multipliers. Policy iteration finds the best policy for those, which
bounds the value from above and joins the master. The multipliers are held to a box around the
best ones yet, which keeps them from swinging while few policies are known.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._base.budget import Budget
from cmarl_opt._model.floats import FloatGame, Plan
from cmarl_opt._model.linear import solved

_NEGLIGIBLE = 1e-13
_UNSEEN = 1e-18
_MOST_MASTER_PIVOTS = 500


class Blend(NamedTuple):
    """Values are per step."""

    multipliers: Floats
    plan: Plan
    """The best policy for the multipliers."""
    bound: float
    occupation: Floats
    """[state, joint action]"""
    value: float
    shortfall: float
    """The sum of the amounts by which the blend misses its limits."""
    work: float


class _Policy(NamedTuple):
    choices: Ints
    visits: Floats
    values: Floats  # V_0 … V_K


class Start(NamedTuple):
    """A guess at the answer, and how far off the multipliers may be."""

    multipliers: Floats
    choices: Ints
    radius: float

    @classmethod
    def near(cls, multipliers: Floats, choices: Ints) -> "Start":
        return cls(multipliers, choices, 0.01 * (0.1 + multipliers.max(initial=0)))


def decompose(
    view: FloatGame,
    limits: Floats,
    start: Start,
    width_at: Callable[[float], float],
    budget: Budget,
    penalty: float = 1e6,
) -> Blend:
    """A blend within `width_at` its value of the best, or the latest if the budget runs out.

    No multiplier exceeds `penalty`, so a limit that costs more than that to meet is missed.
    """
    states, per_step = np.arange(len(view.initial)), 1 / view.total_discount
    master, policies = _Master(limits), []
    multipliers, choices, radius = start
    centre, best, bound, gap, work = multipliers, None, math.inf, radius, 0.0
    values, visits, width = None, None, width_at(1.0)
    for _ in range(100 + 100 * len(limits)):
        size = view.total_discount if values is None else np.abs(values).max() + 1e-9
        accuracy = max(max(min(gap, 1e-2), width) / 20 / size, 1e-14)
        weights = np.append(1.0, multipliers)
        plan = view.plan(weights, choices, guess=values, accuracy=accuracy, budget=budget)
        choices, values = plan.choices, plan.state_values
        upper = plan_bound(view, plan, multipliers, limits)
        if upper < bound or best is None:
            radius *= 3 if np.abs(multipliers - centre).max(initial=0) > 0.99 * radius else 1
            centre, best, bound = multipliers, plan, upper
            width = width_at(bound)

        inflow = per_step * view.initial
        visits = view.chain_solver(choices).solve(
            inflow, transposed=True, guess=visits, accuracy=1e-14
        )
        policies.append(_Policy(choices, visits, view.signals[:, states, choices] @ visits))
        master.add(policies[-1].values)
        work += 600 + len(view.sparse_rows.data) / 100 + (2 + len(limits)) * len(states) / 3
        while True:
            lows, highs = np.maximum(centre - radius, 0), np.minimum(centre + radius, penalty)
            multipliers, estimate = master.solve(lows, highs)
            gap = bound - estimate
            loose = bound - master.penalised_value(penalty) > width
            if not (gap <= width / 2 and loose and radius < 2 * penalty):
                break
            radius *= 4  # The best multipliers lie outside the box.
        if not gap > width / 2 or budget.over:
            break

    occupation = np.zeros(view.available.shape)
    for share, policy in zip(master.shares, policies, strict=True):
        if share > _NEGLIGIBLE:
            occupation[states, policy.choices] += share * policy.visits * (policy.visits > _UNSEEN)
    assert best is not None
    return Blend(centre, best, bound, occupation, master.penalised_value(0), master.shortfall, work)


def plan_bound(view: FloatGame, plan: Plan, multipliers: Floats, limits: Floats) -> float:
    """The checker's B per step, with a plan's values as the potential."""
    excess = (plan.action_values - plan.state_values[:, None]).max()
    start = view.initial @ plan.state_values / view.total_discount
    return float(start + excess - multipliers @ limits)


def played(blend: Blend) -> Floats:
    """A blend as one joint table. In the states that it avoids, it follows its plan."""
    mass = blend.occupation.sum(axis=1, keepdims=True)
    table = np.asarray(blend.plan.choices[:, None] == np.arange(blend.occupation.shape[1]), float)
    return np.asarray(np.divide(blend.occupation, mass, out=table, where=mass > 0))


class _Master:
    """The best blend of known policies, with slack bought and sold at the ends of the box.

    Its columns are the slack bought for each limit, the slack sold, and then the policies.
    Neither a new policy nor new prices make a basis infeasible, so the primal simplex goes on.
    """

    def __init__(self, limits: Floats) -> None:
        self.count = len(limits)
        self.right_side = np.append(limits, 1.0)
        unit = np.eye(self.count + 1, self.count)
        self.matrix, self.costs = np.hstack([unit, -unit]), np.zeros(2 * self.count)
        self.basis = np.zeros(0, np.int64)
        self.amounts = np.zeros(0)

    def add(self, values: Floats) -> None:
        self.matrix = np.column_stack([self.matrix, np.append(values[1:], 1.0)])
        self.costs = np.append(self.costs, values[0])
        if not len(self.basis):
            slacks = np.arange(self.count) + self.count * (values[1:] >= self.right_side[:-1])
            self.basis = np.append(slacks, 2 * self.count)

    def solve(self, lows: Floats, highs: Floats) -> tuple[Floats, float]:
        """The multipliers between `lows` and `highs`, and the master's value."""
        self.costs[: 2 * self.count] = np.append(-highs, lows)
        for _ in range(_MOST_MASTER_PIVOTS):
            basic = self.matrix[:, self.basis]
            duals = solved(basic.T, self.costs[self.basis])
            gains = self.costs - duals @ self.matrix
            gains[self.basis] = 0
            entering = gains.argmax()
            sides = np.column_stack([self.right_side, self.matrix[:, entering]])
            amounts, direction = solved(basic, sides).T
            self.amounts = np.zeros(len(self.costs))
            self.amounts[self.basis] = amounts
            blocking = np.flatnonzero(direction > 1e-10)
            if not gains[entering] > 1e-14 * (1 + np.abs(duals).sum()) or not len(blocking):
                break
            steps = (np.maximum(amounts[blocking], 0) + 1e-16) / direction[blocking]
            self.basis[blocking[steps.argmin()]] = entering
        return np.clip(-duals[:-1], lows, highs), float(self.costs @ self.amounts)

    @property
    def shares(self) -> Floats:
        return self.amounts[2 * self.count :]

    @property
    def shortfall(self) -> float:
        bought = self.amounts[: self.count]
        return float(bought[bought > _NEGLIGIBLE].sum())

    def penalised_value(self, penalty: float) -> float:
        return float(self.costs[2 * self.count :] @ self.shares) - penalty * self.shortfall
