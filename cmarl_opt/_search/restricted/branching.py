"""Where to cut a box of rows that may randomise: where its relaxation gains most by cheating.

It can cheat in two ways. Its columns may *disagree* about a row with slopes, each believing what
suits it. And at one point it may *correlate* the agents' corners, or give a row without slopes
another distribution than elsewhere.
"""

from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats

from .columns import Columns, Layout
from .interior import Iterate
from .leaves import Cut, FloatLeaf

_LEAN = 0.8
"""How far a cut lies from the middle of its range toward the relaxation's solution."""
_NARROWEST = 2.0**-36


class _Cheating(NamedTuple):
    means: Floats  # [row, action], as is the next
    variances: Floats
    gains: Floats  # [row]


def advice(
    layout: Layout, columns: Columns, iterate: Iterate, leaf: FloatLeaf
) -> tuple[Floats, Cut | None]:
    """The rows that the relaxation plays on average, and a cut unless the box is too narrow."""
    rows, variances, gains = _correlation(layout, columns, iterate, leaf)
    if len(sloped := layout.sloped_rows):
        disagreement = _disagreement(layout, columns, iterate)
        dominates = (disagreement.gains > gains[sloped])[:, None]
        variances[sloped] = np.where(dominates, disagreement.variances, variances[sloped])
        gains[sloped] += disagreement.gains

    corners = columns.corners
    variances = np.where(corners.most - corners.least > _NARROWEST, variances, -1.0)
    scores = np.where(variances.max(axis=1) >= 0, gains * np.sqrt(corners.widths), -1.0)
    row = int(scores.argmax())
    action = int(variances[row].argmax())
    if variances[row, action] < 0:
        return layout.game.normalised(rows), None
    at = _cut_point(corners.least[row, action], corners.most[row, action], rows[row, action])
    return layout.game.normalised(rows), Cut(row, action, at)


def _disagreement(layout: Layout, columns: Columns, iterate: Iterate) -> _Cheating:
    """For the rows with slopes only."""
    lp, shares = columns.programme, iterate.occupations / iterate.occupations.sum()
    beliefs = iterate.beliefs / iterate.occupations[:, None]
    believed = beliefs @ lp.corners
    earned = shares @ (lp.corner_terms(iterate.blocks)[0] * (believed - shares @ believed))
    places = np.add.reduceat(
        beliefs[:, :, None] * columns.sloped_corners, lp.pattern.first_corners, 1
    )
    means = np.einsum("c,cra->ra", shares, places)
    variances = np.einsum("c,cra->ra", shares, (places - means) ** 2)
    return _Cheating(means, variances, np.abs(earned @ lp.pattern.coordinate_rows))


def _correlation(layout: Layout, columns: Columns, iterate: Iterate, leaf: FloatLeaf) -> _Cheating:
    """The gain is what each agent's corners earn over its mean, with the others' unchanged."""
    game, view, tuples = layout.game, layout.game.view, columns.tuples
    shares = game.per_step * iterate.occupations[:-1]
    first_tuples = np.searchsorted(tuples.points, np.arange(layout.points))
    usage = np.add.reduceat(shares[:, None] * tuples.played, first_tuples, axis=1)
    sums = game.summed(usage)
    means = sums / sums.sum(axis=1, keepdims=True)
    # How a row with slopes differs between points counts as disagreement.
    at_point = usage / usage.sum(axis=2, keepdims=True)
    usual = np.where(layout.has_slopes[game.rows, None], at_point, means[game.rows])
    squares = shares[:, None] * (tuples.played - usual[:, tuples.points]) ** 2
    variances = game.summed(np.add.reduceat(squares, first_tuples, axis=1))

    future = (view.moves @ (view.discount * leaf.potential)).reshape(view.available.shape)
    q = (np.einsum("k,ksa->sa", leaf.weights, view.signals) + future)[:, :, None]
    gains = np.zeros(len(means))
    for m, table in enumerate(tuples.tables):
        deviation = table - usual[m, :, None, : table.shape[2]]
        changes = tuples.means(q, [*tuples.tables[:m], deviation, *tuples.tables[m + 1 :]])
        gains += np.bincount(game.rows[m, tuples.points], shares * changes[:, 0], len(means))
    # What gains nothing at the multipliers may still help to meet a limit.
    return _Cheating(
        means, variances, np.abs(gains) + 1e-6 * variances.sum(axis=1) * ~layout.has_slopes
    )


def _cut_point(least: float, most: float, mean: float) -> float:
    """A short dyadic number between the middle of a range and `mean`."""
    middle, grid = (least + most) / 2, 2.0 ** np.floor(np.log2(most - least) - 6)
    return float(grid * np.rint((middle + _LEAN * (min(max(mean, least), most) - middle)) / grid))
