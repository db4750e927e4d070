"""The best mixture of a few policies: the small LP of every cutting-plane method here.

A policy's *gains* are its value, and then the slack of each constraint.

    maximise Σ_i share_i · value_i   such that   Σ_i share_i · slack_ik ≥ 0,   Σ_i share_i = 1

Its duals are the multipliers at which the policies' greatest Lagrangian is least. It is solved in
floating point, or exactly if the gains are an array of `Fraction`s.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import fmpq_mat

from cmarl_opt._base.numbers import ZERO, from_flint, to_flint
from cmarl_opt._model.linear import solved

from . import settings


class Mix(NamedTuple):
    shares: dict[int, Any]
    """By position, for at most K + 1 policies. If no mixture is feasible, the nearest one."""
    weights: Any
    """(1, λ) at which no policy's Lagrangian is above `value`; (0, λ) if none is feasible."""
    value: Any
    """The mixture's value; if none is feasible, the greatest Lagrangian, which is negative."""

    @property
    def feasible(self) -> bool:
        return bool(self.weights[0])


def best_mix(gains: Any) -> Mix:
    """`gains` is [policy, k]."""
    best, zero, zeros = int(gains[:, 0].argmax()), 0 * gains[0, 0], 0 * gains[0, 1:]
    if (gains[best, 1:] >= 0).all():
        return Mix({best: zero + 1}, np.append(zero + 1, zeros), gains[best, 0])
    master = Master(gains)
    multipliers, _ = master.solve(zeros, zeros + 1, weight=0)
    if master.shortfall:
        weights = np.append(zero, multipliers / (multipliers.sum() or 1))
        return Mix(master.shares, weights, (gains @ weights).max())
    multipliers, value = master.solve(zeros, None)
    return Mix(master.shares, np.append(zero + 1, multipliers), value)


class Master:
    """Slack may also be bought and sold, which holds each multiplier between the two prices.

    The columns are the slack bought for each limit, the slack sold, and then the policies. Neither
    a new policy nor new prices make a basis infeasible, so the primal simplex method goes on.
    """

    def __init__(self, gains: Any) -> None:
        self._limits = limits = gains.shape[1] - 1
        self._noise = ZERO if gains.dtype == object else settings.MASTER_NOISE
        unit = np.eye(limits + 1, dtype=gains.dtype)
        self._right_side, self._matrix = unit[-1], np.hstack([unit[:, :-1], -unit[:, :-1]])
        self._values = self._amounts = gains[:0, 0]
        self.add(gains)
        first = int(gains[:, 0].argmax())
        slacks = np.arange(limits) + limits * (gains[first, 1:] >= 0)
        self._basis = np.append(slacks, 2 * limits + first)

    def add(self, gains: Any) -> None:
        columns = np.vstack([gains[:, 1:].T, np.ones(len(gains), gains.dtype)])
        self._matrix = np.hstack([self._matrix, columns])
        self._values = np.append(self._values, gains[:, 0])

    def solve(self, lows: Any, highs: Any, weight: int = 1) -> tuple[Any, Any]:
        """The multipliers, and the objective, in which the policies' values have that `weight`.

        With no `highs` nothing can be bought, so the last solution must have had no `shortfall`.
        """
        basis, noise, first = self._basis, self._noise, 0
        if highs is None:
            first, highs = self._limits, lows
            basis[basis < first] += first
        costs = np.concatenate([-highs, lows, weight * self._values])
        for _ in range(settings.MOST_MASTER_PIVOTS):
            basic = self._matrix[:, basis]
            duals = _solved(basic.T, costs[basis, None])[:, 0]
            reduced = costs - duals @ self._matrix
            reduced[basis] = reduced[:first] = 0
            entering = reduced.argmax()
            sides = np.column_stack([self._right_side, self._matrix[:, entering]])
            amounts, direction = _solved(basic, sides).T
            self._amounts = np.zeros_like(costs)
            self._amounts[basis] = amounts
            blocking = np.flatnonzero(direction > 10_000 * noise)
            if not reduced[entering] > noise * (1 + np.abs(duals).sum()) or not len(blocking):
                break
            steps = (np.maximum(amounts[blocking], 0) + noise / 100) / direction[blocking]
            basis[blocking[steps.argmin()]] = entering
        multipliers = np.maximum(-duals[:-1], lows)
        return multipliers if first else np.minimum(multipliers, highs), costs @ self._amounts

    @property
    def shares(self) -> dict[int, Any]:
        shares = enumerate(self._amounts[2 * self._limits :].tolist())
        return {policy: share for policy, share in shares if share > 10 * self._noise}

    @property
    def shortfall(self) -> Any:
        """The sum of the amounts by which the mixture misses its limits."""
        bought = self._amounts[: self._limits]
        return bought[bought > 10 * self._noise].sum()

    @property
    def value(self) -> Any:
        return self._values @ self._amounts[2 * self._limits :]


def _solved(matrix: Any, sides: Any) -> Any:
    if matrix.dtype != object:
        return solved(matrix, sides)
    left, right = (fmpq_mat([list(map(to_flint, row)) for row in a]) for a in (matrix, sides))
    return np.array(list(map(from_flint, left.solve(right).entries()))).reshape(sides.shape)
