"""Mirror ascent on any number of rows: natural policy gradient within the linearised limits.

A step multiplies each probability by exp(rate × its advantage for the Lagrangian). Its multipliers
are those under which the limits hold to first order, and a step that still misses one is taken
again with that error as a margin. Each try costs one sparse solve of the policy's chain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search import settings

from .row_game import Derivatives, RowGame

Evaluate = Callable[[Floats], Derivatives]

_LEAST_LOG = -40.0
"""Of a probability, so that a few steps can always bring it back."""


class _Iterate(NamedTuple):
    logs: Floats  # [row, action]: of the probabilities
    derivatives: Derivatives


def mirror_ascent(
    game: RowGame, start: Floats, weights: Floats, limits: Ints, evaluate: Evaluate
) -> tuple[Floats, Floats]:
    """The last rows, and the multipliers of `limits`."""

    def tried(logs: Floats) -> _Iterate:
        return _Iterate(logs, evaluate(np.exp(logs)))

    def merit(iterate: _Iterate) -> float:
        gains = iterate.derivatives.gains
        return float(weights @ gains + penalties @ np.minimum(gains[limits], 0.0))

    uniform = game.normalised(np.ones(start.shape))
    here = tried(np.log(start + settings.UNIFORM_SHARE * (uniform - start)))
    multipliers, penalties = np.zeros((2, len(limits)))
    rate, rises = 1.0, []
    for _ in range(settings.MIRROR_STEPS):
        step = _Step(game, here, weights, limits, rate, multipliers)
        logs, multipliers = step.within(np.zeros(len(limits)), multipliers)
        there = tried(logs)
        if ((slacks := there.derivatives.gains[limits]) < 0).any():
            errors = np.maximum(step.slacks(logs) - slacks, 0.0)
            there = tried(step.within(1.2 * errors, multipliers)[0])
        penalties = np.maximum(2 * multipliers, penalties / 2)
        rises.append(max(0.0, merit(there) - merit(here)))
        here, rate = (there, 1.5 * rate) if rises[-1] else (here, rate / 4)
        if len(rises) > 8 and not sum(rises[-8:]) > settings.LEAST_MIRROR_GAIN * abs(merit(here)):
            break
    return np.exp(here.logs), multipliers


class _Step:
    """The rows that are best for the linearised game, less a charge for their divergence."""

    def __init__(
        self,
        game: RowGame,
        here: _Iterate,
        weights: Floats,
        limits: Ints,
        rate: float,
        last_multipliers: Floats,
    ) -> None:
        # A limit that is out of reach must not throw the rows as far as they can go.
        self.most = min(2 * last_multipliers.max(initial=0) + 0.5, settings.MOST_MULTIPLIER)
        self.available, self.logs, rows = game.available, here.logs, np.exp(here.logs)
        gains, gradients, visits = here.derivatives
        gradients = gradients - (gradients * rows).sum(axis=2, keepdims=True)
        self.gains, self.gradients = gains[limits], gradients[limits]
        self.objective = np.tensordot(weights, gradients, 1)
        self.rates = rate / np.maximum(visits, 1e-12)[:, None]

    def slacks(self, logs: Floats) -> Floats:
        return np.asarray(self.gains + np.tensordot(self.gradients, np.exp(logs)))

    def within(self, margins: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
        """With slacks of at least `margins`, by Newton's method on the multipliers; and those."""
        logs, dual = self._best(multipliers, margins)
        for _ in range(20 * bool(len(margins))):
            rows, spare = np.exp(logs), self.slacks(logs) - margins
            if not np.abs(np.minimum(spare, multipliers)).max() > 1e-13 + margins.max() / 50:
                break
            change = self._newton(rows, spare, multipliers) - multipliers
            for length in 0.25 ** np.arange(6):
                if (trial := self._best(multipliers + length * change, margins))[1] < dual:
                    break
            else:
                break
            (logs, dual), multipliers = trial, multipliers + length * change
        return logs, multipliers

    def _newton(self, rows: Floats, spare: Floats, multipliers: Floats) -> Floats:
        """The multipliers that minimise the dual function's quadratic model."""
        centred = self.gradients - (self.gradients * rows).sum(axis=2, keepdims=True)
        sides = (centred * np.sqrt(rows * self.rates)).reshape(len(spare), -1)
        hessian = sides @ sides.T
        root = np.linalg.cholesky(hessian + (1e-10 * hessian.trace() + 1e-30) * np.eye(len(spare)))
        best = nnls(
            root.T, root.T @ multipliers - np.linalg.solve(root, spare), maxiter=100 * len(spare)
        )[0]
        return np.asarray(np.minimum(best, self.most))

    def _best(self, multipliers: Floats, margins: Floats) -> tuple[Floats, float]:
        """The logs that are best for these multipliers, and the step's dual function."""
        logs = self.logs + self.rates * (
            self.objective + np.tensordot(multipliers, self.gradients, 1)
        )
        highest = logs.max(axis=1, keepdims=True)
        logs = np.where(self.available, np.maximum(logs - highest, _LEAST_LOG), -np.inf)
        totals = np.log(np.exp(logs).sum(axis=1, keepdims=True))
        dual = ((highest + totals) / self.rates).sum() + multipliers @ (self.gains - margins)
        return logs - totals, float(dual)
