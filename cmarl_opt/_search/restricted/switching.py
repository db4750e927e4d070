"""Local search over deterministic rows: switch those whose gradients promise most."""

from collections.abc import Iterator

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings

from .row_game import RowGame


def switch(game: RowGame, rows: Floats, weights: Floats | None, budget: Budget) -> Floats:
    """Rows that no trial improves: in the Lagrangian of `weights`, or else within the limits."""

    def merit(gains: Floats) -> Floats:
        """Of gains[k, …]."""
        if weights is not None:
            return np.tensordot(weights, gains, 1)
        return np.asarray(gains[0] + settings.SWITCH_PENALTY * np.minimum(gains[1:], 0).sum(axis=0))

    gains, gradients, _ = game.derivatives(rows)
    for _ in range(settings.MOST_SWITCHES):
        changes = gradients - (gradients * rows).sum(axis=2, keepdims=True)
        promises = merit(gains[:, None, None] + changes) - merit(gains)
        for trial in _trials(game, rows, np.where(game.available, promises, 0.0)):
            if budget.over:
                return rows
            trial_gains, trial_gradients, _ = game.derivatives(trial)
            if merit(trial_gains) > merit(gains) + 1e-13:
                rows, gains, gradients = trial, trial_gains, trial_gradients
                break
        else:
            break
    return rows


def _trials(game: RowGame, rows: Floats, promises: Floats) -> Iterator[Floats]:
    """Switch the promising rows of one agent, or ever fewer of them; then single rows."""
    best, promise = game.pure(promises), promises.max(axis=1)
    order = np.argsort(-promise, kind="stable")[: np.count_nonzero(promise > 1e-13)]
    groups = []
    own = order[game.first_uses[order, 0] == game.first_uses[order[:1], 0]]
    while len(own) > 1:
        groups.append(own)
        own = own[: len(own) // 4]
    for group in [*groups, *order[: settings.SINGLE_SWITCHES]]:
        trial = rows.copy()
        trial[group] = best[group]
        yield trial
