"""Write a box as the linear programme of `interior.py`, and read its variables back as a leaf.

Each row has a *coordinate* for every available action but the last. How a row is held together
depends on where it is played:

- at several points: by slopes and prices, for as many rows as the programme has room for;
- by several agents at one point: by prices that sum to 0, which make their marginals agree;
- once: by nothing, since its corners already span all that it can do.

The start is a point of its own, before the game's, whose potential is the objective. Coordinates
are measured from the middle of their box, which keeps the programme well conditioned.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints, spans

from .interior import Pattern, Programme
from .leaves import FloatLeaf, RowBox, Slopes
from .row_game import RowGame
from .tuples import Corners, Tuples

_MOST_VARIABLES = 1200
_MOST_WORK = 1e9
_MOST_ENTRIES = 4_000_000
"""Limits on a programme: on its variables, on columns × variables², and on its dense tables."""
_MOST_GROWTH = 8
"""Splits add corners, and so columns. A box may take this many times what is allowed at first."""


class Columns(NamedTuple):
    """One column for each tuple of corners, and a last one for the start."""

    programme: Programme
    corners: Corners
    tuples: Tuples
    sloped_corners: Floats  # [corner, action], of the rows with slopes
    sizes: Floats  # [tuple, k]: the magnitude of each signal


class Layout:
    """What the programmes of all boxes have in common."""

    def __init__(self, game: RowGame, weights: Floats | None) -> None:
        """With `weights` the multipliers are fixed."""
        self.game, view = game, game.view
        self.weights = np.eye(len(game.offsets))[0] if weights is None else weights
        self.free_multipliers = game.missable[: len(game.missable) * (weights is None)]
        agents, self.points = game.rows.shape
        self.coordinates = game.available & (
            game.available.cumsum(axis=1) < game.available.sum(axis=1)[:, None]
        )
        self.last_actions = (game.available & ~self.coordinates).argmax(axis=1)

        # Number the uses of each row, and find the first agent that plays it at the same point.
        order = np.argsort(game.rows.ravel(), kind="stable")
        uses = np.bincount(game.rows.ravel())
        self.use_numbers = np.empty(game.rows.shape, np.int64)
        self.use_numbers.flat[order] = spans(np.zeros_like(uses), uses)
        leaders = (game.rows[:, None] == game.rows).argmax(axis=1)
        follows = leaders != np.arange(agents)[:, None]

        counts = self.coordinates.sum(axis=1)
        spread = (np.bincount(game.rows[~follows]) > 1) & (counts > 0)
        visits = view.visits(view.available / view.available.sum(axis=1, keepdims=True))
        priorities = np.bincount(game.rows.ravel(), np.tile(visits, agents))
        candidates = np.flatnonzero(spread)[np.argsort(-priorities[spread], kind="stable")]
        plain = self.points + 1 + len(self.free_multipliers) + counts[game.rows[follows]].sum()
        blocks = self.points + np.maximum.accumulate(uses[candidates])
        columns = int(np.count_nonzero(view.available))
        entries = view.available.size * (self.points + 2 * len(view.signals) + agents)
        self.fits = _fits(columns, plain) and entries <= _MOST_ENTRIES
        self.sloped_rows = np.sort(
            candidates[_fits(columns, plain + counts[candidates].cumsum() * blocks)]
        )
        self.block = self.points + int(uses[self.sloped_rows].max(initial=0))
        self.has_slopes = np.isin(np.arange(len(counts)), self.sloped_rows)
        self.sloped = np.argwhere(self.coordinates & self.has_slopes[:, None])
        """[coordinate, (row, action)]"""
        self.row_of_coordinate = np.searchsorted(self.sloped_rows, self.sloped[:, 0])
        self.priced = np.nonzero(self.sloped[:, 0, None, None] == game.rows)
        """(coordinate, agent, point) for each price of a row with slopes"""
        balanced = follows & ~self.has_slopes[game.rows]
        self.balanced = np.nonzero(balanced[:, :, None] & self.coordinates[game.rows])
        """(agent, point, action) for each price that the first agent's offsets"""
        self.leaders = leaders[self.balanced[:2]]
        self._pattern = lru_cache(maxsize=4)(self._new_pattern)
        if self.fits:
            moves = view.moves if isinstance(view.moves, np.ndarray) else view.moves.toarray()
            signals = view.signals.transpose(1, 2, 0)
            flows = view.discount * moves.reshape(self.points, -1, self.points)
            flows -= np.eye(self.points)[:, None]
            self._cells = np.concatenate([flows, signals, np.abs(signals)], axis=2)
            self.steps_left = view.chain_solver(view.available.argmax(axis=1)).solve(
                np.ones(self.points)
            )
            """A potential that takes exactly 1 off every column."""

    def columns(self, box: RowBox) -> Columns | None:
        """None if the box has too many tuples of corners."""
        if not self.fits:
            return None
        game, corners = self.game, Corners(box)
        count = corners.counts[game.rows].prod(axis=0, dtype=float).sum()
        variables = self.points + len(self.leaders) + len(self.sloped) * self.block
        entries = corners.table_size(game) * (self._cells.shape[2] + len(game.rows))
        if (
            count * variables**2 > _MOST_GROWTH * _MOST_WORK
            or entries > _MOST_GROWTH * _MOST_ENTRIES
        ):
            return None

        tuples = Tuples(game, corners)
        means = tuples.means(self._cells)
        end = self.points + len(self.weights)
        flows, signals, sizes = means[:, : self.points], means[:, self.points : end], means[:, end:]
        moved = tuples.played - corners.centres[game.rows[:, tuples.points]]
        plain, costs = self._plain_part(tuples.points, moved, flows, signals)

        counts, (row, action) = corners.counts[self.sloped_rows], self.sloped.T
        sloped_corners = corners.all[spans(corners.starts[self.sloped_rows], counts)]
        pattern = self._pattern(tuple(counts.tolist()), len(costs))
        in_row = pattern.row_of_corner[:, None] == self.row_of_coordinate
        programme = Programme(
            np.append(signals @ self.weights, 0.0),
            plain,
            *self._blocks_part(tuples.points, moved, plain[:, : self.points]),
            corners=in_row * (sloped_corners[:, action] - corners.centres[row, action]),
            pattern=pattern,
            costs=costs,
            multiplier_count=len(self.free_multipliers),
        )
        return Columns(programme, corners, tuples, sloped_corners, sizes)

    def _plain_part(
        self, at: Ints, moved: Floats, flows: Floats, signals: Floats
    ) -> tuple[Floats, Floats]:
        """The coefficients and costs of the potential, the start's, the prices, the multipliers."""
        start, (agent, point, action) = self.points, self.balanced
        multipliers = start + 1 + len(agent)
        plain = np.zeros((len(at) + 1, multipliers + len(self.free_multipliers)))
        plain[:-1, :start] = flows
        plain[-1, :start], plain[-1, start] = self.game.view.initial, -1
        if len(agent):
            differences = moved[agent, :, action] - moved[self.leaders, :, action]
            plain[:-1, start + 1 : multipliers] = differences.T * (at[:, None] == point)
        plain[:-1, multipliers:] = signals[:, self.free_multipliers]
        costs = np.zeros(plain.shape[1])
        costs[start] = 1
        costs[multipliers:] = -self.game.offsets[self.free_multipliers] / self.game.per_step
        return plain, costs

    def _blocks_part(self, at: Ints, moved: Floats, flows: Floats) -> tuple[Floats, Floats]:
        """`sloped` and `priced`. A block holds a slope for each point, and a price for each use."""
        row, action = self.sloped.T
        sloped, priced = np.zeros((2, len(row), len(flows), self.block))
        sloped[:, :, : self.points] = flows
        coordinate, agent, column = np.nonzero(row[:, None, None] == self.game.rows[:, at])
        place = (coordinate, column, self.points + self.use_numbers[agent, at[column]])
        sloped[place], priced[place] = -1, moved[agent, column, action[coordinate]]
        return sloped, priced

    def _new_pattern(self, corner_counts: tuple[int, ...], plain: int) -> Pattern:
        return Pattern(np.array(corner_counts, np.int64), self.row_of_coordinate, plain, self.block)

    def variables(self, leaf: FloatLeaf, columns: Columns) -> tuple[Floats, Floats]:
        """A leaf as the plain variables and the blocks of another box's programme."""
        potential, blocks = leaf.potential, np.zeros((len(self.sloped), self.block))
        balancing = np.zeros(len(self.balanced[0]))
        if slopes := leaf.slopes:
            moved = columns.corners.centres[*self.sloped.T] - slopes.centres
            potential = potential + moved @ slopes.values
            coordinate, agent, point = self.priced
            blocks[:, : self.points] = slopes.values
            blocks[coordinate, self.points + self.use_numbers[agent, point]] = slopes.prices[
                agent, point, self.sloped[coordinate, 1]
            ]
            balancing = slopes.prices[self.balanced]
        multipliers = leaf.weights[self.free_multipliers]
        return np.concatenate([potential, [0.0], balancing, multipliers]), blocks

    def slopes(self, plain: Floats, blocks: Floats, columns: Columns) -> Slopes:
        """The inverse of `variables`, for the part that depends on the rows."""
        prices = np.zeros((*self.game.rows.shape, self.game.available.shape[1]))
        coordinate, agent, point = self.priced
        prices[agent, point, self.sloped[coordinate, 1]] = blocks[
            coordinate, self.points + self.use_numbers[agent, point]
        ]
        balancing = plain[self.points + 1 :][: len(self.leaders)]
        prices[self.balanced] = balancing
        np.subtract.at(prices, (self.leaders, *self.balanced[1:]), balancing)
        centres, widths = (
            columns.corners.centres[*self.sloped.T],
            columns.corners.widths,
        )
        return Slopes(self.sloped, blocks[:, : self.points].copy(), centres, prices, widths)

    def all_weights(self, plain: Floats) -> Floats:
        weights = self.weights.copy()
        weights[self.free_multipliers] = plain[len(plain) - len(self.free_multipliers) :]
        return weights


def _fits(columns: int, variables: Ints) -> np.ndarray:
    return (variables <= _MOST_VARIABLES) & (
        columns * np.square(variables, dtype=float) <= _MOST_WORK
    )
