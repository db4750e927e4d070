"""The tuples of corners of a box, one corner per agent, at every point."""

from functools import lru_cache
from math import prod

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search.free.kernels.boxes import vertices
from cmarl_opt._search.restricted.leaves import RowBox


class Corners:
    """The vertices of each row's box ∩ simplex."""

    def __init__(self, box: RowBox) -> None:
        by_row = list(map(_vertices, map(tuple, box.lo.tolist()), map(tuple, box.hi.tolist())))
        self.counts = tuple(map(len, by_row))
        self.all: Floats = np.concatenate(by_row)
        """[corner, action]"""
        counts = np.array(self.counts)
        self.starts = starts = counts.cumsum() - counts
        self.least = np.minimum.reduceat(self.all, starts)
        """[row, action], as are the next two"""
        self.most = np.maximum.reduceat(self.all, starts)
        self.centres = np.add.reduceat(self.all, starts) / counts[:, None]
        self.widths = (self.most - self.least).max(axis=1)
        """[row]"""


class Tuples:
    """The tuples in order of their points, for all boxes with these numbers of corners.

    Averages over a tuple's joint actions are taken one agent at a time, on a *grid* that gives each
    agent the same number of corners at every point.
    """

    def __init__(self, rows: Ints, corner_counts: Ints) -> None:
        """`rows` is [agent, point]."""
        starts, counts = corner_counts.cumsum() - corner_counts, corner_counts[rows]
        self.row_of_corner = np.arange(len(starts)).repeat(corner_counts)
        self.grid = (rows.shape[1], *counts.max(axis=1).tolist())
        self.grid_corners: list[Ints] = []
        """[agent][point, place], padded by repeating each row's last corner"""
        real = np.ones((rows.shape[1], 1), bool)
        for own, count, places in zip(rows, counts, map(np.arange, self.grid[1:]), strict=True):
            self.grid_corners.append(starts[own, None] + np.minimum(places, count[:, None] - 1))
            real = (real[:, :, None] & (places < count[:, None])[:, None]).reshape(len(own), -1)
        self._kept = slice(None) if real.all() else np.flatnonzero(real)
        self.points, *places_by_agent = np.unravel_index(np.flatnonzero(real), self.grid)
        self.corners: Ints = starts[rows[:, self.points]] + places_by_agent
        """[agent, tuple]"""
        self.per_point: Ints = real.sum(axis=1)
        self.firsts: Ints = self.per_point.cumsum() - self.per_point

    def by_point(self, numbers: Floats) -> Floats:
        """[…, point]: the sums of […, tuple]."""
        return np.add.reduceat(numbers, self.firsts, axis=-1)

    def on_grid(self, numbers: Floats) -> Floats:
        """[number, point, place] from [number, tuple], padded with 0."""
        if isinstance(self._kept, slice):
            return numbers.reshape(len(numbers), self.grid[0], prod(self.grid[1:]))
        padded = np.zeros((len(numbers), prod(self.grid)))
        padded[:, self._kept] = numbers
        return padded.reshape(len(numbers), self.grid[0], prod(self.grid[1:]))

    def best(self, numbers: Floats) -> Ints:
        """[point]: its first tuple with the greatest number."""
        highest = np.maximum.reduceat(numbers, self.firsts).repeat(self.per_point)
        ties = np.flatnonzero(~(numbers < highest))
        return ties[ties.searchsorted(self.firsts)]

    def means(self, tables: list[Floats], cells: Floats) -> Floats:
        """[number, tuple] from [point, joint action, number] and [agent][point, place, action]."""
        points, _, numbers = cells.shape
        for table in tables:  # The first axis, an action, becomes the last, a place.
            cells = cells.reshape(points, table.shape[2], -1).mT @ table.mT
        by_number = cells.reshape(points, numbers, -1).transpose(1, 0, 2)
        return by_number.reshape(numbers, -1)[:, self._kept]

    def spread(self, tables: list[Floats], numbers: Floats) -> Floats:
        """The transpose of `means`."""
        cells = self.on_grid(numbers).transpose(1, 0, 2)
        for table in reversed(tables):
            cells = table.mT @ cells.reshape(len(cells), -1, table.shape[1]).mT
        return cells.reshape(len(cells), -1, len(numbers))


@lru_cache(maxsize=4096)
def _vertices(lo: tuple[float, ...], hi: tuple[float, ...]) -> Floats:
    return np.array(vertices(np.array(lo), np.array(hi), 1.0))
