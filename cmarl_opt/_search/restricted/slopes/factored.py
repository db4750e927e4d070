"""The linear algebra of a small programme: every coefficient is written out, and factored."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.linalg.lapack import dpotrf, dpotrs

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search import settings

from .flows import DenseFlows
from .programme import Curvature, Pattern, Programme


class _Places(NamedTuple):
    """A coordinate's *block* is the variables in its g: its slopes, and its prices."""

    blocks: Ints  # [coordinate, member], padded with a spare variable after the last
    sources: Ints  # as `blocks`: the row of (flows, at_points) that has its coefficients
    at_points: Floats  # [point, column]: −1 at the point's own; then a row of zeros
    pairs: tuple[Ints, Ints]  # of coordinates of one row
    entries: Ints  # flat positions in the matrix, [pair, member, member]


@lru_cache(maxsize=8)
def _places(pattern: Pattern) -> _Places:
    rows, points = pattern.row_of_coordinate, pattern.targets.shape[1]
    coordinate, price = np.nonzero(np.arange(len(rows))[:, None] == pattern.targets.ravel())
    member = points + np.arange(len(price)) - coordinate.searchsorted(coordinate)
    shape = len(rows), member.max(initial=points - 1) + 1
    blocks, sources = np.full(shape, pattern.size), np.full(shape, 2 * points)
    blocks[:, :points] = np.arange(points, pattern.slices[0].stop).reshape(-1, points)
    sources[:, :points] = np.arange(points)
    blocks[coordinate, member] = pattern.slices[1].start + price
    sources[coordinate, member] = points + price % points
    at_points = np.zeros((points + 1, len(pattern.tuples.points) + 1))
    at_points[pattern.tuples.points, np.arange(len(pattern.tuples.points))] = -1
    left, right = np.nonzero(rows[:, None] == rows)
    entries = blocks[left, :, None] * (pattern.size + 1) + blocks[right, None]
    return _Places(blocks, sources, at_points, (left, right), entries.ravel())


class FactoredSystem:
    def __init__(self, lp: Programme) -> None:
        assert isinstance(lp.flows, DenseFlows)
        flows = lp.flows.matrix
        pattern, self.places = lp.pattern, _places(lp.pattern)
        at_points, (left, right) = self.places.at_points, self.places.pairs
        _, prices, self.multipliers = pattern.slices
        self.plain = np.zeros((pattern.size + 1, len(lp.rewards)))
        """[variable, column]: the coefficients in d"""
        self.plain[: len(flows)], self.plain[:-1][self.multipliers] = flows, lp.signals
        by_price = lp.priced[:, None] * -at_points[:-1, :-1]
        self.plain[prices, :-1] = by_price.reshape(-1, by_price.shape[2])
        self.sloped = np.concatenate([flows, at_points])[self.places.sources]
        """[coordinate, member, column]: the coefficients in g"""
        self.pair_sides = self.sloped[left], self.sloped[right].mT
        self.pair_rows = pattern.row_of_coordinate[left]
        self.pair_corners = (lp.corners[:, left] * lp.corners[:, right]).T

    def terms(self, y: Floats) -> Floats:
        slopes = y.take(self.places.blocks, mode="clip")[:, None] @ self.sloped
        return np.concatenate([(y @ self.plain[:-1])[None], slopes[:, 0]])

    def transposed(self, numbers: Floats) -> Floats:
        sums = self.plain @ numbers[0]
        sums[self.places.blocks] += (self.sloped @ numbers[1:, :, None])[:, :, 0]
        return np.asarray(sums[:-1])

    def prepare(self, curvature: Curvature) -> bool:
        weights, means, scales, totals, of_multipliers = curvature
        roots = np.sqrt(weights)
        at_means = self.plain * roots
        at_means[self.places.blocks] += (means * roots)[:, None] * self.sloped
        matrix = dsyrk(1.0, at_means.T, trans=1, lower=1)

        (left, right), (lefts, rights) = self.places.pairs, self.pair_sides
        covariances = (
            self.pair_corners @ scales - totals[self.pair_rows] * means[left] * means[right]
        )
        entries = matrix.T.reshape(-1)  # a view: LAPACK's matrices are stored by column
        entries[self.places.entries] += ((lefts * covariances[:, None]) @ rights).ravel()
        diagonal = entries[:: len(matrix) + 1]
        diagonal[:-1][self.multipliers] += of_multipliers
        diagonal += settings.FACTOR_REGULARISATION * (diagonal + 1e-6 * diagonal.max())
        self.cholesky, failed = dpotrf(matrix, lower=1, overwrite_a=True, clean=False)
        self.side = np.zeros(len(matrix))
        return not failed

    def solve(self, side: Floats) -> Floats:
        self.side[:-1] = side
        return np.asarray(dpotrs(self.cholesky, self.side, lower=1)[0][:-1])
