"""One tree's arrays, and the calls of the kernels on them."""

import sys
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings
from cmarl_opt._search.compiling.runner import run
from cmarl_opt._search.restricted.row_game import RowGame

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
    Nodes,
    Search,
    Thinning,
    View,
    Walk,
)
from .layout import Layout, viewed


class Arrays:
    def __init__(self, game: RowGame, layout: Layout, *, by_conflict: bool) -> None:
        self.game, self.errors, self.is_limit = game, layout.errors, layout.is_limit
        self.slots = layout.values.size
        slots, values = np.arange(self.slots), layout.values.ravel()
        choices, points = np.asarray(layout.lines.ranked)[:, 0], layout.moves.points
        box = Box(
            bars=viewed(~game.available, np.int32),
            options=viewed(game.available.sum(axis=1), np.int64),
            value=viewed(values),
            choice=viewed(choices, np.int32),
            latest=viewed(slots, np.int32),
        )
        entries = Entries(
            slot=viewed(slots, np.int32),
            value=viewed(values),
            choice=viewed(choices, np.int32),
            previous=viewed(slots, np.int32),
        )
        advice = Advice(
            inflow=_zeros(points),
            visits=_zeros(points),
            score=_zeros(game.available.shape),
            best_q=_zeros((len(game.rows), game.available.shape[1])),
            suggested=viewed(game.available.argmax(axis=1), np.int64),
            by_conflict=by_conflict,
        )
        nodes = Nodes._make([*(_zeros(1, np.int64) for _ in range(8)), _zeros(1), _zeros(1)])
        nodes.parent[0], nodes.top[0] = -1, np.inf
        walk = Walk._make([*(_zeros(points, np.int64) for _ in range(4)), _zeros(points)])
        counts = viewed([1, self.slots, 0, 0, 0], np.int64)
        lines = layout.lines._replace(order=viewed(layout.lines.order, np.int64))
        self.search = Search(layout.moves, lines, box, entries, nodes, walk, advice, counts)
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
    def top(self) -> float:
        """The greatest bound of a leaf."""
        return float(self.nodes.top[0])

    @property
    def span(self) -> float:
        """The most by which two policies can differ in the objective."""
        return float(self.search.lines.span[0])

    def set_cutoffs(self, objective: Floats | float, limits: Floats) -> None:
        np.asarray(self.search.lines.cutoff)[:] = np.where(self.is_limit, limits, objective)

    def grow(self, threshold: float, steps: int, budget: Budget) -> int | None:
        """Take about so many steps on the leaves above a threshold. A complete node ends that."""
        self.search = search = self.search._replace(
            entries=_with_room(self.search.entries, self.entry_count, 2 * self.slots + steps // 8),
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

    def suggestion(self) -> Floats | None:
        """The rows that settled the last conflicts at least loss."""
        advice = self.search.advice
        return np.eye(advice.score.shape[1])[advice.suggested] if advice.by_conflict else None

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

    def force_split(self, leaf: int, budget: Budget) -> int | None:
        self.nodes.status[leaf] = FORCED
        self.set_top(leaf, np.inf)
        return self.grow(sys.float_info.max, 0, budget)

    def _thinning(self, entries: int, nodes: int) -> Thinning:
        demand = np.full(entries, np.inf).data
        return Thinning(demand, _zeros(self.slots), _zeros(nodes, np.int64), _zeros(1, np.int64))


def _zeros(shape: Any, kind: type = float) -> View:
    return np.zeros(shape, kind).data


def _with_room(columns: Entries | Nodes, used: int, wanted: int) -> Any:
    if used + wanted <= len(columns[0]):
        return columns
    longer = [_zeros(used + used // 2 + wanted, column.format) for column in columns]
    for new, old in zip(longer, columns, strict=True):
        new[:used] = old[:used]
    return type(columns)(*longer)
