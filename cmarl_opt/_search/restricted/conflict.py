"""Where a plan that chooses point by point is at odds with rows that must choose once."""

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._search import settings

from .leaves import Cut
from .row_game import RowGame

_HUGE = 1e300


def settle(
    game: RowGame, box: Flags, action_values: Floats, occupation: Floats
) -> tuple[Floats, Cut | None]:
    """Rows near a plan, and for deterministic ones a cut of the row that is dearest to settle.

    `action_values` and `occupation` are the plan's, by point and joint action. There is no cut once
    the box leaves one action in every row that is visited.
    """
    occupation = np.where(occupation > settings.UNUSED_OCCUPATION, occupation, 0.0)
    usage = game.summed(game.view.marginals(occupation))
    if not game.deterministic:
        return game.normalised(usage), None
    regrets = np.where(box, _regrets(game, action_values, occupation.sum(axis=1)), np.inf)
    actions = (regrets - 1e-9 * usage).argmin(axis=1)
    unsettled = (box.sum(axis=1) > 1) & usage.any(axis=1)
    # Ties in regret go to the row whose uses differ most, and then to the one most visited.
    rows, visits = np.arange(len(actions)), usage.sum(axis=1)
    scores = regrets[rows, actions] + 1e-6 * (visits - usage[rows, actions]) + 1e-12 * visits
    row = int(np.where(unsettled, scores, -np.inf).argmax())
    cut = Cut(row, int(actions[row]), None) if unsettled.any() else None
    return np.eye(usage.shape[1])[actions], cut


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
