"""Local optimisation over rows that may randomise, with exact gradients."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize import minimize

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._base.budget import Budget, Stopped
from cmarl_opt._search import settings

from .mirror import Evaluate, mirror_ascent
from .row_game import Derivatives, RowGame


def ascend(
    game: RowGame, rows: Floats, weights: Floats | None, budget: Budget
) -> tuple[Floats, Floats]:
    """A local maximum from `rows`, and the weights of the Lagrangian that is stationary there.

    With `weights` it maximises that Lagrangian, and without, the value within the limits. The rows
    that are tried do not depend on the time left, and the best of them is the answer.
    """
    limits = game.missable[: len(game.missable) * (weights is None)]
    weights = np.eye(len(game.offsets))[0] if weights is None else weights
    if not game.freedom:
        return rows, weights
    trail, stationary = _Trail(game, rows, weights, limits, budget), weights.copy()
    is_small = game.freedom <= settings.MOST_QUADRATIC_VARIABLES
    method = _sequential_quadratic if is_small else mirror_ascent
    try:
        last, stationary[limits] = method(game, rows, weights, limits, trail.evaluate)
    except Stopped:
        return trail.best, weights
    rows = game.normalised(np.where(last > settings.NEGLIGIBLE_PROBABILITY, last, 0.0))
    return trail.best if trail.beats(rows) else rows, np.maximum(stationary, 0.0)


class _Trail:
    """Evaluates rows, and remembers the best that are within the limits."""

    def __init__(
        self, game: RowGame, start: Floats, weights: Floats, limits: Ints, budget: Budget
    ) -> None:
        self.game, self.weights, self.limits, self.budget = game, weights, limits, budget
        self.best, self._value = start, -np.inf

    def evaluate(self, rows: Floats) -> Derivatives:
        """Raises `Stopped` once the budget is over, which ends any optimiser."""
        self.budget.spend()
        derivatives = self.game.derivatives(rows)
        gains, value = derivatives.gains, float(self.weights @ derivatives.gains)
        if value > self._value and gains[self.limits].min(initial=0) >= 0:
            self.best, self._value = self.game.normalised(rows), value
        return derivatives

    def beats(self, rows: Floats) -> bool:
        """Whether `best` is better, by more than it takes to put these rows on a limit."""
        gains = self.game.gains(rows)
        is_near = gains[self.limits].min(initial=0) > -settings.NEARLY_FEASIBLE
        to_beat = self.weights @ gains + settings.ROUNDING_LOSS if is_near else -np.inf
        return bool(self._value > to_beat)


def _sequential_quadratic(
    game: RowGame, start: Floats, weights: Floats, limits: Ints, evaluate: Evaluate
) -> tuple[Floats, Floats]:
    """SLSQP. Each row's likeliest action takes what the others leave."""
    every, rest = np.arange(len(start)), start.argmax(axis=1)
    free = game.available.copy()
    free[every, rest] = False
    owners = np.nonzero(free)[0]
    sums = (np.flatnonzero(free.sum(axis=1) > 1)[:, None] == owners).astype(float)

    def rows_at(x: Floats) -> Floats:
        rows = np.zeros(free.shape)
        rows[free] = x
        rows[every, rest] = 1 - rows.sum(axis=1)
        return rows

    @lru_cache(maxsize=1)
    def evaluated(key: bytes) -> tuple[Floats, Floats]:
        gains, gradients, _ = evaluate(rows_at(np.frombuffer(key)))
        return gains, gradients[:, free] - gradients[:, owners, rest[owners]]

    # SLSQP starts from the identity as its Hessian, so the objective's scale sets its first step.
    first_gains, first_gradients = evaluated(start[free].tobytes())
    steepest = float(np.abs(weights @ first_gradients).max())
    scale = -1 / max(steepest, 1e-2 * abs(float(weights @ first_gains)), 1e-12)

    def loss(x: Any) -> float:
        return float(scale * weights @ evaluated(x.tobytes())[0])

    def gradient(x: Any) -> Any:
        return scale * weights @ evaluated(x.tobytes())[1]

    inequalities: Any = {
        "type": "ineq",
        "fun": lambda x: np.concatenate([evaluated(x.tobytes())[0][limits], 1 - sums @ x]),
        "jac": lambda x: np.concatenate([evaluated(x.tobytes())[1][limits], -sums]),
    }
    options: Any = {"ftol": 1e-12, "maxiter": 60}
    result = minimize(
        loss,
        np.ravel(start[free]),
        jac=gradient,
        method="SLSQP",
        bounds=[(0.0, 1.0)] * len(owners),
        constraints=[inequalities] if len(limits) + len(sums) else [],
        options=options,
    )
    return rows_at(result.x), np.nan_to_num(result["multipliers"][: len(limits)] / -scale)


def within_limits(game: RowGame, rows: Floats, margin: float) -> Floats:
    """Rows nearby whose slacks are at least `margin`, as far as a few Newton steps get.

    Only the probabilities that are strictly between 0 and 1 move.
    """
    held = np.zeros(len(game.missable), bool)
    for _ in range(8):
        gains, gradients, _ = game.derivatives(rows)
        slacks, freedom = gains[game.missable], rows * (1 - rows)
        if not (slacks < margin / 2).any() or not freedom.any() or not np.isfinite(gains).all():
            break
        held |= slacks < margin
        gradients = gradients[game.missable[held]]
        centred = gradients - (gradients * rows).sum(axis=2, keepdims=True)
        directions = (rows * centred).reshape(len(centred), -1)
        effects = centred.reshape(len(centred), -1) @ directions.T
        amounts = np.linalg.lstsq(effects, margin - slacks[held], rcond=1e-12)[0]
        rows = game.normalised(rows + (amounts @ directions).reshape(rows.shape))
    return rows
