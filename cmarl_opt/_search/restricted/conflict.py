"""Where a plan that chooses point by point is at odds with rows that must choose once."""

import numpy as np

from cmarl_opt._base.arrays import Floats

from .row_game import RowGame

_NEGLIGIBLE = 1e-14
_HUGE = 1e300


def settle(game: RowGame, action_values: Floats, occupation: Floats) -> Floats:
    """Rows near a plan, whose `action_values` and `occupation` are by point and joint action."""
    occupation = np.where(occupation > _NEGLIGIBLE, occupation, 0.0)
    usage = game.summed(game.view.marginals(occupation))
    if not game.deterministic:
        return game.normalised(usage)
    return game.pure(1e-9 * usage - _regrets(game, action_values, occupation.sum(axis=1)))


def _regrets(game: RowGame, action_values: Floats, visits: Floats) -> Floats:
    """[row, action]: what playing it loses over all the row's uses, if the other agents adapt."""
    counts, visited = game.view.action_counts, np.flatnonzero(visits)
    by_agent = action_values[visited].reshape(-1, *counts)
    losses = [np.zeros((len(visits), count)) for count in counts]
    for m, loss in enumerate(losses):
        own = by_agent.max(axis=tuple(1 + other for other in range(len(counts)) if other != m))
        shortfalls = np.minimum(own.max(axis=1, keepdims=True) - own, _HUGE)
        loss[visited] = visits[visited, None] * shortfalls
    return game.summed(losses)
