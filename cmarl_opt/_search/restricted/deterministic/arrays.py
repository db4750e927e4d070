"""Lay a game and its lines out for the kernels, and call them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search.compiling.runner import run
from cmarl_opt._search.restricted.leaves import FloatLeaf
from cmarl_opt._search.restricted.row_game import RowGame
from cmarl_opt._search.scaling import EPSILON

from .kernels import settings
from .kernels.entry import grow_or_thin
from .kernels.structures import (
    ENTRIES,
    FORCED,
    NODES,
    SPLIT,
    STEPS,
    Advice,
    Box,
    Entries,
    Lines,
    Moves,
    Nodes,
    Search,
    Thinning,
    Walk,
)

_Columns = TypeVar("_Columns", Entries, Nodes)
_TINY = 1e-300


class Arrays:
    """A tree's state. Its bounds are totals over all steps, in the units of `Scaling.view`."""

    def __init__(self, game: RowGame, roots: Sequence[FloatLeaf], is_limit: Flags) -> None:
        """Each of `roots` starts a line."""
        self.game, self.is_limit = game, is_limit
        moves, leaving = _moves(game)
        values = np.array([root.potential for root in roots])
        weights = np.array([root.weights for root in roots])
        lines, self.errors = _lines(game, moves, leaving, weights, values, is_limit)
        self.slots = slots = values.size
        choices, own = np.asarray(lines.ranked)[:, 0], np.arange(slots, dtype=np.int32)

        points, by_row = moves.points, game.available.shape
        bars, options = (~game.available).astype(np.int32), game.available.sum(axis=1)
        whole, reals = np.zeros((12, points + 1), np.int32), np.zeros((5, points + 1))
        self.search = Search(
            moves,
            lines,
            Box(*_views(bars, options, values.ravel(), choices, own)),
            Entries(*_views(own, values.ravel(), choices, own)),
            Nodes(*_views(*whole[:8, :1], *reals[:2, :1])),
            Walk(*_views(np.zeros(points, np.int64), *whole[8:11], reals[2])),
            Advice(
                *_views(*reals[3:], np.zeros(by_row), np.zeros((moves.agents, by_row[1]))),
                *_views(game.available.argmax(axis=1)),
            ),
            *_views(np.array([1, slots, 0, 0, 0], np.int64)),
        )
        self.nodes.parent[0], self.nodes.top[0] = -1, np.inf
        self._no_thinning = self._thinning(0, 0)

    @property
    def nodes(self) -> Nodes:
        return self.search.nodes

    @property
    def size(self) -> int:
        return int(self.search.counts[NODES])

    @property
    def entry_count(self) -> int:
        return int(self.search.counts[ENTRIES])

    @property
    def steps(self) -> int:
        return int(self.search.counts[STEPS])

    @property
    def span(self) -> float:
        """The most by which two policies can differ in the objective."""
        return float(self.search.lines.span[0])

    def set_cutoffs(self, objective: Floats | float, limits: Floats) -> None:
        np.asarray(self.search.lines.cutoff)[:] = np.where(self.is_limit, limits, objective)

    def grow(self, threshold: float, steps: int, budget: Budget) -> int | None:
        """Take about so many steps on the leaves above a threshold. A complete node ends that."""
        self.search = search = self.search._replace(
            entries=_with_room(self.search.entries, self.entry_count, 4 * self.slots + steps // 8),
            nodes=_with_room(self.nodes, self.size, 4 + steps // 64),
        )
        one_node = len(search.moves.weight) * len(self.is_limit)
        work = (steps + one_node) / settings.STEPS_PER_WORK
        node = run(
            grow_or_thin, work, budget, search, self._no_thinning, threshold, self.steps + steps
        )
        return node if node >= 0 else None

    def thinned(self) -> Thinning:
        """What a proof of the present cutoffs needs, in arrays."""
        thinning = self._thinning(self.entry_count, self.size)
        # With no time to spend, it never waits for the compiler.
        count = run(grow_or_thin, 0, Budget(0), self.search, thinning, 0.0, 0)
        demand, passed_on, preorder, terms = map(np.asarray, thinning)
        demand[: self.slots] = np.inf  # The root's lines are written whole.
        return Thinning(demand, passed_on, preorder[:count], terms)

    def best_leaf(self) -> int:
        nodes, node = self.nodes, 0
        while nodes.status[node] == SPLIT:
            never = nodes.child[node]
            node = never if nodes.top[never] > nodes.top[never + 1] else never + 1
        return node

    def allowed(self, node: int) -> Flags:
        """[row, action]: a node's box."""
        nodes, allowed = self.nodes, self.game.available.copy()
        while node:
            parent = nodes.parent[node]
            row, action = nodes.row[parent], nodes.action[parent]
            if node == nodes.child[parent]:
                allowed[row, action] = False
            else:
                allowed[row, :action] = allowed[row, action + 1 :] = False
            node = parent
        return allowed

    def set_top(self, leaf: int, bound: float) -> None:
        nodes, node = self.nodes, leaf
        nodes.top[node] = bound
        while (node := nodes.parent[node]) >= 0:
            nodes.top[node] = max(nodes.top[nodes.child[node]], nodes.top[nodes.child[node] + 1])

    def force_split(self, leaf: int, budget: Budget) -> None:
        self.nodes.status[leaf] = FORCED
        self.set_top(leaf, np.inf)
        self.grow(np.finfo(float).max, 0, budget)

    def _thinning(self, entries: int, nodes: int) -> Thinning:
        numbers = np.full(entries, np.inf), np.zeros(self.slots)
        return Thinning(*_views(*numbers, np.zeros(nodes, np.int32), np.zeros(1, np.int64)))


def _moves(game: RowGame) -> tuple[Moves, Floats]:
    """The moves, and for each cell 1 − γ·P(stay)."""
    view, discount = game.view, game.space.game.discount
    (chances, successors, starts), (points, joints) = view.sparse_rows, view.available.shape
    cells = np.arange(points * joints).repeat(np.diff(starts))
    stays = successors == cells // joints
    # As a sum of positive terms, this keeps its digits even where the discount rounds to 1.
    moving = float(1 - discount) + view.discount * np.bincount(cells, chances * ~stays, len(starts))
    leaving = np.ones(points * joints)
    leaving[cells[stays]] = np.maximum(moving[cells[stays]], _TINY**0.25)
    weights = view.discount * chances / leaving[cells]
    kept = ~stays & (weights > 0)
    first = np.bincount(cells[kept] + 1, minlength=len(starts)).cumsum()
    actions = np.indices(view.action_counts).reshape(len(game.rows), -1).T
    start = np.flatnonzero(view.initial)
    index = np.int32
    tables = _views(
        *(first.astype(index), successors[kept].astype(index), weights[kept]),
        *(
            game.rows.T.astype(index),
            actions.astype(index),
            start.astype(index),
            view.initial[start],
        ),
    )
    return Moves(*tables, points, joints, len(game.rows), view.total_discount), leaving  # type: ignore[call-arg]


def _lines(
    game: RowGame, moves: Moves, leaving: Floats, weights: Floats, values: Floats, is_limit: Flags
) -> tuple[Lines, Floats]:
    """The lines, and for each the most by which rounding can make a bound too low."""
    view, total = game.view, 1 / max(game.per_step, _TINY**0.25)
    first, successor, weight = map(np.asarray, moves[:3])
    lengths, signals = np.diff(first), view.signals.reshape(len(view.signals), -1)
    longest_sum = lengths.max() + len(moves.start) + len(signals)
    padding = EPSILON * (4 * longest_sum + settings.LEAST_PADDING)

    rewards = (weights @ signals + padding * (weights @ np.abs(signals))) / leaving
    cells = np.arange(len(lengths)).repeat(lengths)
    q = rewards + [np.bincount(cells, weight * own[successor], len(lengths)) for own in values]
    q = np.where(view.available.ravel(), q + padding * np.abs(q), -np.inf)
    excess = ((q - values.repeat(moves.joints, axis=1)) * leaving).max(axis=1, initial=0)
    q = q.reshape(-1, moves.joints)
    ranked = np.argsort(-q, axis=1, kind="stable")

    # Padding covers what grows with a value. The rest is no larger than the root's values.
    sizes, owed = np.abs(values).max(axis=1), weights @ game.offsets * total
    errors = total * (excess + 4 * padding * sizes) + _TINY
    errors += padding * (4 * sizes + weights @ np.abs(game.offsets) * total)
    spans = total * np.maximum(weights @ view.spreads, _TINY)
    tables = _views(
        *(rewards, ranked.astype(np.int32), np.take_along_axis(q, ranked, 1), owed),
        *(padding * sizes / 16, spans, np.zeros(len(weights)), is_limit.astype(np.int8)),
        np.arange(len(weights)),
    )
    return Lines(*tables, float(padding)), errors  # type: ignore[call-arg]


def _views(*arrays: Any) -> list[memoryview]:
    """Each of a copy."""
    return [np.array(array, order="C").data for array in arrays]


def _with_room(columns: _Columns, used: int, wanted: int) -> _Columns:
    if used + wanted <= len(columns[0]):
        return columns
    longer = [np.zeros(used + used // 2 + wanted, column.format) for column in columns]
    for new, old in zip(longer, columns, strict=True):
        new[:used] = old[:used]
    return columns._make(new.data for new in longer)
