"""A leaf in rationals: the exact values of the best plan among the actions that a box allows."""

from collections.abc import Sequence
from fractions import Fraction
from operator import mul

import numpy as np
from flint import fmpq, fmpq_mat

from cmarl_opt._base.arrays import Flags
from cmarl_opt._base.budget import Budget
from cmarl_opt._base.numbers import from_flint, to_flint
from cmarl_opt._model.chain import next_points, signal_at

from .choices import ChoiceRelaxation
from .leaves import ExactLeaf, FloatLeaf, Weights
from .row_game import RowGame

_SIMPLE = 10**5
_DOUBT = 1e4
"""An action this many rounding errors below the best cannot be the best."""

_Action = tuple[fmpq, list[tuple[int, fmpq]]]
"""The weighted signals, and γP as (next point, entry)."""


def exact_leaf(
    floats: ChoiceRelaxation, box: Flags, weights: Weights, budget: Budget | None = None
) -> ExactLeaf:
    """`box` is [row, action]: whether it is allowed."""
    game, allowed, budget = floats.game, floats.allowed(box), floats.budget
    rough, plan = floats.planned(allowed, np.array(weights, float))
    margin = _DOUBT * rough.error / game.per_step
    q = plan.action_values
    doubtful = allowed & ~(q < q.max(axis=1, keepdims=True) - margin)
    work = (
        20.0 * np.diff(game.view.sparse_rows.indptr)[doubtful.ravel()].sum() + 20 * doubtful.sum()
    )
    budget.spend(work)

    actions = _actions(game, np.argwhere(doubtful).tolist(), weights)
    if game.view.stages:
        values = [fmpq()] * len(actions)
        for point in reversed(range(len(actions))):
            values[point] = max(_worth(action, values) for action in actions[point])
    else:
        values = _policy_iteration(actions, budget)

    exact, potential = game.space.game, list(map(from_flint, values))
    positions = np.searchsorted(game.space.points, [s for s, _ in exact.initial]).tolist()
    start = sum(p * potential[i] for (_, p), i in zip(exact.initial, positions, strict=True))
    limits = sum(map(mul, user_weights(game, weights)[1:], exact.floors))
    return ExactLeaf(weights, potential, (start - limits) / game.scaling.unit)


def simple_weights(leaf: FloatLeaf) -> Weights:
    """The simple fractions that a leaf's weights may stand for."""
    return tuple(Fraction(w).limit_denominator(_SIMPLE) for w in leaf.weights.tolist())


def single_weights(game: RowGame) -> list[Weights]:
    """For the reward alone, and for each limit alone. Together they decide any one policy."""
    signals = range(len(game.offsets))
    return [tuple(Fraction(i == k) for i in signals) for k in (0, *game.missable.tolist())]


def user_weights(game: RowGame, weights: Sequence[Fraction]) -> list[Fraction]:
    """Weights of the scaled signals, as weights of the user's."""
    exponents = game.scaling.exponents
    return [w * Fraction(10) ** (exponents[0] - e) for w, e in zip(weights, exponents, strict=True)]


def _actions(game: RowGame, cells: list[list[int]], weights: Weights) -> list[list[_Action]]:
    exact, points = game.space.game, game.space.points.tolist()
    position = {point: i for i, point in enumerate(points)}
    discount = to_flint(exact.discount)
    used = [(k, weight) for k, weight in enumerate(user_weights(game, weights)) if weight]
    actions: list[list[_Action]] = [[] for _ in points]
    for i, joint in cells:
        reward = sum((w * signal_at(exact, k, points[i], joint) for k, w in used), Fraction())
        moves = next_points(exact, points[i], joint)
        actions[i].append(
            (to_flint(reward), [(position[y], discount * to_flint(p)) for y, p in moves])
        )
    return actions


def _worth(action: _Action, values: list[fmpq]) -> fmpq:
    reward, moves = action
    return sum((p * values[following] for following, p in moves), reward)


def _policy_iteration(actions: list[list[_Action]], budget: Budget) -> list[fmpq]:
    size, played = len(actions), [own[0] for own in actions]
    while True:
        budget.spend(size**2 + size**3 / 300)
        matrix = fmpq_mat(size, size)
        for point, (_, moves) in enumerate(played):
            matrix[point, point] = 1
            for following, p in moves:
                matrix[point, following] -= p
        values = list(matrix.solve(fmpq_mat([[reward] for reward, _ in played])).entries())
        improved = False
        for point, own in enumerate(actions):
            best = max(own, key=lambda action: _worth(action, values))
            if _worth(best, values) > values[point]:
                played[point], improved = best, True
        if not improved:
            return values
