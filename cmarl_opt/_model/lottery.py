"""Correlated play as a lottery over deterministic policies."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Ints
from cmarl_opt._base.budget import Budget

from .chain import QUICK_EXACT_STATES, Chain
from .floats import float_game
from .game import Game
from .policy import deterministic_table

_MOST_PARTS = 50


def deterministic_parts(
    game: Game, table: Any, budget: Budget
) -> list[tuple[Fraction | float, Ints]]:
    """(weight, joint action at each point), by Carathéodory's construction; none if too many.

    Each part takes as much of the table's occupation measure as fits, which empties a cell. A
    vertex of the LP has at most K cells beyond one per point, so K + 1 parts use it up. Past
    `QUICK_EXACT_STATES` points this is done in floating point.
    """
    exact = len(game.reachable_points) <= QUICK_EXACT_STATES
    negligible = 0 if exact else 1e-12
    visits = _visit_counter(game, exact, budget)
    shares = np.array(table, object if exact else float)
    left, points = visits(shares)[:, None] * shares, np.arange(len(shares))
    parts: list[tuple[Fraction | float, Ints]] = []
    while (live := left.max(axis=1) > negligible).any() and left.sum() > 1000 * negligible:
        if len(parts) > max(_MOST_PARTS, len(game.constraints)):
            return []
        choices = np.where(live, left.argmax(axis=1), shares.argmax(axis=1))
        own = visits(deterministic_table(choices.tolist(), game.joint_count))
        visited = live & (own > negligible)
        weight = min(left[points, choices][visited] / own[visited])
        left[points, choices] -= weight * own
        parts.append((weight if exact else float(weight), choices))
    return parts


def _visit_counter(game: Game, exact: bool, budget: Budget) -> Callable[[Any], Any]:
    """The function from a joint table to the discounted share of time at each point."""
    tables = None if exact else float_game(game)

    def visits(table: Any) -> Any:
        budget.spend()
        if tables is None:
            return np.array(Chain(game, table, budget=budget).visits(), object)
        return tables.visits(np.array(table, float))

    return visits
