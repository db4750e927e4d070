"""A rough inverse of a `Curvature`, in time that follows the game's non-zeros.

It pretends that all columns of a point move as their weighted mean does. In terms of (I − γP) times
the potential and the slopes, the form then falls into one small *block* for each point, which also
has the point's prices. Only a *border* joins the blocks: the multipliers, and the start. All that
becomes exact as the box shrinks.
"""

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._search import settings

from .programme import Curvature, Programme


class BlockInverse:
    """Making one raises `LinAlgError` if floating point finds it singular."""

    def __init__(self, lp: Programme, curvature: Curvature) -> None:
        self.pattern, tuples, weights = lp.pattern, lp.pattern.tuples, curvature.weights[:-1]
        shares = weights / tuples.by_point(weights).repeat(tuples.per_point)
        self.chain = lp.flows.chain(shares, settings.ROUGH_SOLVE)
        # A multiplier takes its signal's values along, which leaves it only the advantages.
        self.values, advantages = tuples.by_point(lp.signals[:, :-1] * shares), lp.signals[:, :-1]
        if len(advantages):
            self.values = self.chain.values(self.values)
            advantages = advantages + lp.flows.of(self.values)[:, :-1]

        covariances = _covariances(lp, curvature)
        blocks, across, corner = _blocks(lp, curvature, covariances[:-1], advantages)
        # What the mean move leaves out falls on the blocks of the successors.
        own = blocks[:, : 1 + len(curvature.means), : 1 + len(curvature.means)]
        passed_on = lp.flows.variances(shares) @ own.reshape(len(own), -1)
        own += settings.VARIANCE_WEIGHT * passed_on.reshape(own.shape)
        diagonal = np.einsum("xii->xi", blocks)
        diagonal += settings.BLOCK_REGULARISATION * diagonal + (diagonal == 0)
        self.inverses = np.linalg.inv(blocks)
        visits = self.chain.visits(lp.flows.start[None])[0]
        self._eliminate_border(across, corner, visits, covariances[-1])

    def _eliminate_border(
        self, across: Floats, corner: Floats, visits: Floats, start: Floats
    ) -> None:
        """The `start`'s covariance acts on its slopes: the blocks', summed by `visits`."""
        (points, size, multipliers), count = across.shape, len(start)
        border = np.zeros((points, size, multipliers + count))
        border[:, :, :multipliers] = across
        border[:, 1 : 1 + count, multipliers:] = visits[:, None, None] * np.eye(count)
        self.shifts = (self.inverses @ border).reshape(points * size, multipliers + count)
        own, factors = np.eye(multipliers + count), -np.eye(multipliers + count)
        own[:multipliers, :multipliers], factors[multipliers:, multipliers:] = corner, start
        inverse = np.linalg.inv(own + factors @ (border.reshape(self.shifts.shape).T @ self.shifts))
        self.from_multipliers, self.from_blocks = inverse[:, :multipliers], inverse @ factors

    def solve(self, side: Floats) -> Floats:
        potentials, prices, multipliers = self.pattern.parts(side)
        by_point = np.concatenate([self.chain.visits(potentials).T, prices.T], axis=1)
        border = self.from_blocks @ (by_point.ravel() @ self.shifts)
        border += self.from_multipliers @ (multipliers + self.values @ potentials[0])
        blocks = (self.inverses @ by_point[:, :, None]).ravel() - self.shifts @ border
        blocks, multipliers = blocks.reshape(by_point.shape).T, border[: len(multipliers)]
        values = self.chain.values(blocks[: len(potentials)])
        values[0] += multipliers @ self.values
        return np.concatenate([values.ravel(), blocks[len(values) :].ravel(), multipliers])


def _blocks(
    lp: Programme, curvature: Curvature, covariances: Floats, advantages: Floats
) -> tuple[Floats, Floats, Floats]:
    """[point, member, member], [point, member, multiplier] and [multiplier, multiplier]."""
    tuples, targets = lp.pattern.tuples, lp.pattern.targets
    means, roots = curvature.means[:, :-1], np.sqrt(curvature.weights[:-1])
    ones = np.ones((1, len(roots)))
    taken = np.concatenate([means, 0 * ones])[targets[:, tuples.points], np.arange(len(roots))]
    sides = np.concatenate([ones, means, taken - lp.priced]) * roots
    sides, advantages = tuples.on_grid(sides).transpose(1, 0, 2), advantages * roots
    blocks = sides @ sides.mT
    coordinates = np.arange(len(means))
    members = np.concatenate([coordinates[:, None].repeat(len(blocks), axis=1), targets])
    in_g = (members.T[:, :, None] == coordinates).astype(float)
    blocks[:, 1:, 1:] += in_g @ covariances @ in_g.mT
    across = -sides @ tuples.on_grid(advantages).transpose(1, 2, 0)
    return blocks, across, advantages @ advantages.T + np.diag(curvature.of_multipliers)


def _covariances(lp: Programme, curvature: Curvature) -> Floats:
    """[point, coordinate, coordinate], summed over each point's columns; the start's is last."""
    tuples, rows = lp.pattern.tuples, lp.pattern.row_of_coordinate
    scales = np.add.reduceat(curvature.scales, np.append(tuples.firsts, len(tuples.points)), axis=1)
    moments = (lp.corners.T * scales.T[:, None]) @ lp.corners
    means = curvature.means * np.sqrt(curvature.totals)[rows]
    by_point = tuples.on_grid(means[:, :-1]).transpose(1, 0, 2)
    moments[:-1] -= by_point @ by_point.mT
    moments[-1] -= np.outer(means[:, -1], means[:, -1])
    return np.asarray(moments * (rows[:, None] == rows))
