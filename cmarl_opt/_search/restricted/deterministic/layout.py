"""Lay a game and the lines of its root out for the kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._search import settings
from cmarl_opt._search.restricted.leaves import FloatLeaf
from cmarl_opt._search.restricted.row_game import RowGame
from cmarl_opt._search.scaling import EPSILON

from .kernels.structures import Lines, Moves, View

_LEAST_ERROR = 1e-300
_LEAST_LEAVING = 1e-75
"""Dividing by less could overflow. So near a discount of 1, only exact leaves close anything."""


class Layout(NamedTuple):
    """What all trees from one root have in common. Bounds are totals, as in `Scaling.view`."""

    moves: Moves
    lines: Lines
    values: Floats  # [line, point]
    errors: Floats  # [line]: the most by which rounding can make one of its bounds too low
    is_limit: Flags

    @classmethod
    def of(cls, game: RowGame, roots: Sequence[FloatLeaf], is_limit: Flags) -> "Layout":
        """Each of `roots` starts a line."""
        moves, leaving = _moves(game)
        weights = np.array([root.weights for root in roots])
        values = np.array([root.potential for root in roots])
        first, successor, weight = map(np.asarray, (moves.first, moves.successor, moves.weight))
        lengths, signals = np.diff(first), game.view.signals.reshape(len(game.offsets), -1)
        longest_sum = int(lengths.max()) + len(moves.start) + len(signals)
        padding = EPSILON * (4 * longest_sum + settings.LEAST_PADDING)

        rewards = (weights @ signals + padding * (weights @ np.abs(signals))) / leaving
        cells = np.arange(len(lengths)).repeat(lengths)
        q = rewards + [np.bincount(cells, weight * u[successor], len(lengths)) for u in values]
        q = np.where(game.view.available.ravel(), q + padding * np.abs(q), -np.inf)
        excess = ((q - values.repeat(moves.joints, axis=1)) * leaving).max(axis=1, initial=0)
        q = q.reshape(-1, moves.joints)
        ranked = np.argsort(-q, axis=1, kind="stable")

        # Padding covers the errors that grow with a value. The rest follow the root's values.
        total, sizes = 1 / max(game.per_step, _LEAST_LEAVING), np.abs(values).max(axis=1)
        errors = total * (excess + 4 * padding * sizes) + _LEAST_ERROR
        errors += padding * (4 * sizes + total * weights @ np.abs(game.offsets))
        lines = Lines(
            reward=viewed(rewards),
            ranked=viewed(ranked, np.uint32),
            ceiling=viewed(np.take_along_axis(q, ranked, 1)),
            owed=viewed(total * weights @ game.offsets),
            noise=viewed(padding * sizes / 16),
            span=viewed(total * weights @ game.view.spreads),
            cutoff=viewed(np.zeros(len(roots))),
            is_limit=viewed(is_limit, np.int8),
            order=viewed(range(len(roots)), np.int64),
            padding=padding,
        )
        return cls(moves, lines, values, errors, is_limit)


def _moves(game: RowGame) -> tuple[Moves, Floats]:
    """The moves, and for each cell 1 − γ·P(stay)."""
    view = game.view
    (chances, successors, starts), (points, joints) = view.sparse_rows, view.available.shape
    cells = np.arange(points * joints).repeat(np.diff(starts))
    stays = successors == cells // joints
    # As a sum of positive terms, this keeps its digits even where the discount rounds to 1.
    moving = view.discount * np.bincount(cells, chances * ~stays, len(starts))
    moving = moving + float(1 - game.space.game.discount)
    leaving = np.ones(points * joints)
    leaving[cells[stays]] = np.maximum(moving[cells[stays]], _LEAST_LEAVING)
    weights = view.discount * chances / leaving[cells]
    kept, start = ~stays & (weights > 0), np.flatnonzero(view.initial)
    moves = Moves(  # Unsigned indices spare compiled code a test at each use.
        first=viewed(np.bincount(cells[kept] + 1, minlength=len(starts)).cumsum(), np.uint32),
        successor=viewed(successors[kept], np.uint32),
        weight=viewed(weights[kept]),
        row=viewed(game.rows.T, np.uint32),
        action=viewed(np.indices(view.action_counts).reshape(-1, joints).T, np.uint32),
        start=viewed(start, np.int64),
        start_chance=viewed(view.initial[start]),
        points=points,
        joints=joints,
        agents=len(game.rows),
        total_discount=float(view.total_discount),
    )
    return moves, leaving


def viewed(numbers: Any, kind: type = float) -> View:
    """A copy, as the kernels take it."""
    return np.array(numbers, kind, order="C").data
