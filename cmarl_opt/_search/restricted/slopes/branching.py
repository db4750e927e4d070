"""Where to cut a box of rows that may randomise: where its relaxation gains most by cheating.

It can cheat in two ways. An agent may *choose* a row's corner by the point and by the others'
corners. And the columns may *disagree* about a row with slopes, each believing what suits it.
"""

from collections.abc import Iterator

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats, Ints
from cmarl_opt._search import settings
from cmarl_opt._search.restricted.leaves import Cut

from .columns import Columns, Layout
from .programme import Programme, Solution
from .tuples import Tuples


def advice(layout: Layout, columns: Columns, solution: Solution) -> tuple[Floats, list[Cut]]:
    """The rows that the relaxation plays on average, and a few cuts, the best first."""
    lp, corners, tuples = columns.programme, columns.corners, columns.programme.pattern.tuples
    shares = np.maximum(lp.per_step * solution.occupations[:-1], 1e-200)
    usage = np.bincount(tuples.corners.ravel(), np.tile(shares, len(tuples.corners))).astype(float)
    visits = np.add.reduceat(usage, corners.starts)
    usage /= visits[tuples.row_of_corner]
    rows = np.add.reduceat(usage[:, None] * corners.all, corners.starts)

    gains = np.abs(_choosing(layout.rows, tuples, shares, solution.excess[:-1], usage))
    gains[layout.sloped_rows] += np.abs(_disagreeing(lp, solution))
    # What gains nothing at the multipliers may still help to meet a limit.
    squares = ((corners.all - rows[tuples.row_of_corner]) ** 2).sum(axis=1)
    gains += 1e-6 * visits * np.add.reduceat(usage * squares, corners.starts) * ~layout.has_slopes
    gains = np.nan_to_num(gains)
    # A wide row is the better guess. If it disappoints, a narrow one may be what holds the bound.
    cuttable = np.flatnonzero(corners.widths > settings.NARROWEST_CUT)
    first = cuttable[np.argsort(-(gains * np.sqrt(corners.widths))[cuttable])[:1]]
    others = cuttable[np.argsort(-gains[cuttable] / np.sqrt(corners.widths[cuttable]))]
    suggestion, cuts, most_cuts = layout.game.normalised(rows), [], settings.CUTS_TRIED
    for row in list(dict.fromkeys([*first.tolist(), *others[:most_cuts].tolist()]))[:most_cuts]:
        least, most = corners.least[row], corners.most[row]
        actions = np.flatnonzero(most - least > settings.NARROWEST_CUT)
        action = int(actions[0])
        if len(actions) > 2:
            variances = _dependence(layout.rows == row, tuples, shares, corners.all - rows[row])
            action = int(actions[(variances + 1e-12 * (most - least) ** 2)[actions].argmax()])
        mean = min(max(suggestion[row, action], least[action]), most[action])
        cuts.append(Cut(row, action, _cut_point(least[action], most[action], mean)))
    return suggestion, cuts


def _choosing(rows: Ints, tuples: Tuples, shares: Floats, excess: Floats, usage: Floats) -> Floats:
    """[row]: what its corners earn over their usual mixture, with the other agents' unchanged."""
    gains = []
    for places, (own, earned) in _by_agent(tuples, np.array([shares, excess])):
        mixture = usage[places] * own[:, 0, :, 0].astype(bool)  # The padding has no share.
        usual = (mixture[:, None, None] @ earned)[:, :, 0]
        gains.append((own * (earned - usual[:, :, None])).sum(axis=(1, 2, 3)))
    return np.asarray(np.bincount(rows.ravel(), np.ravel(gains)), float)


def _disagreeing(lp: Programme, solution: Solution) -> Floats:
    """[row with slopes]: what the columns' beliefs earn over their mean."""
    shares = solution.occupations / solution.occupations.sum()
    earned = (solution.g * (solution.beliefs - (solution.beliefs @ shares)[:, None])) @ shares
    return np.asarray(np.bincount(lp.pattern.row_of_coordinate, earned), float)


def _dependence(plays: Flags, tuples: Tuples, shares: Floats, deviations: Floats) -> Floats:
    """[action]: how its probability in one row varies with the point and the others' corners.

    `plays` is [agent, point], and `deviations` [corner, action] are from the row's mean.
    """
    variances = np.zeros(deviations.shape[1])
    for at, (places, (own,)) in zip(plays, _by_agent(tuples, shares[None]), strict=True):
        sums = own[at].mT @ deviations[places[at]][:, None]
        variances += (sums**2 / (own[at].sum(axis=2)[..., None] + 1e-300)).sum(axis=(0, 1, 2))
    return variances


def _by_agent(tuples: Tuples, numbers: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Each agent's corners on the grid, and `numbers` as [number, point, before, place, after]."""
    on_grid, before = tuples.on_grid(numbers), 1
    for places in tuples.grid_corners:
        yield places, on_grid.reshape(len(numbers), len(places), before, places.shape[1], -1)
        before *= places.shape[1]


def _cut_point(least: float, most: float, mean: float) -> float:
    """A short dyadic number between the middle of a range and `mean`, or just beside 0 or 1."""
    middle, grid = (least + most) / 2, 2.0 ** np.floor(np.log2(most - least) - 5)
    if most - least < settings.EDGE_RANGE and (least == 0 or most == 1):
        # The best rows may well have exactly that probability, and halving would only creep there.
        edge = float(most == 1)
        if abs(mean - edge) < 0.6 * (most - least):
            return float(abs(edge - grid))
    return float(grid * np.rint((middle + settings.CUT_LEAN * (mean - middle)) / grid))
