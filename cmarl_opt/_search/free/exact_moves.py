"""Splitting and diving in exact arithmetic.

Both prefer simple rationals. A rational optimum on a curved constraint is proved only by a split
exactly at it, and as the boxes around it shrink it becomes the simplest number that they hold.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from cmarl_opt._base.numbers import ZERO
from cmarl_opt._model.policy import Row, product_row
from cmarl_opt._proof.play import Play
from cmarl_opt._search import settings

from .exact_boxes import ExactBox, Profile, RowBounds
from .exact_relaxation import Column, ExactRelaxation, ExactSolution


@dataclass(frozen=True)
class PlayedState:
    """What a solution plays in one state."""

    state: int
    columns: list[Column]
    marginals: Profile
    errors: list[Fraction]  # |ν − product of marginals| per joint action; empty for one column

    def extent(self, agent: int, action: int) -> tuple[Fraction, Fraction]:
        shares = [column.profile[agent][action] for column in self.columns]
        return min(shares), max(shares)


def played_states(solution: ExactSolution) -> list[PlayedState]:
    """One for each state that the solution visits."""
    played: dict[int, list[tuple[Fraction, Column]]] = {}
    for occupation, column in zip(solution.occupations, solution.basis, strict=True):
        if occupation > 0 and column.state >= 0:
            played.setdefault(column.state, []).append((occupation, column))
    return [_played_state(state, parts) for state, parts in played.items()]


def correlation(parts: list[PlayedState]) -> Fraction:
    return sum((error for played in parts for error in played.errors), ZERO)


def marginal_policy(lp: ExactRelaxation, parts: list[PlayedState]) -> list[Profile]:
    profiles = {played.state: played.marginals for played in parts}
    return [profiles.get(state, first) for state, first in enumerate(lp.first_actions)]


def choose_split(
    parts: list[PlayedState], incumbent: Play | None
) -> tuple[int, int, int, Fraction]:
    """(state, agent, action, point): where the error is largest, or through the incumbent."""
    options = []
    for played in (played for played in parts if any(played.errors)):
        joints = list(product(*(range(len(row)) for row in played.marginals)))
        for m, row in enumerate(played.marginals):
            for a, share in enumerate(row):
                low, high = played.extent(m, a)
                error = sum(
                    e for e, joint in zip(played.errors, joints, strict=True) if joint[m] == a
                )
                options.append((error * (high - low), played.state, m, a, low, share, high))
    _, state, m, a, low, share, high = max(options, key=lambda option: option[0])

    width = high - low
    if incumbent and low < (at := incumbent.rows[incumbent.uses[m, state]][a]) < high:
        return state, m, a, at
    simple = simplest(low + width / 10**6, high - width / 10**6)
    if simple.denominator**2 * width < Fraction(1, 20):  # too simple to be here by chance
        return state, m, a, simple
    target = (low + high) / 4 + share / 2
    return state, m, a, simplest(target - width / 8, target + width / 8)


def dive(
    lp: ExactRelaxation, box: ExactBox, solution: ExactSolution, turn: int
) -> list[Profile] | None:
    """Pin all agents but one near their marginals, until the solution is a product.

    `turn` rotates the free agent and the coarseness of the pins from one dive to the next.
    """
    agents = len(lp.actions)
    free, reach = turn % agents, Fraction(1, 64 ** (turn // agents % 2))
    for _ in range(settings.EXACT_DIVE_STEPS):
        if solution.value is None:
            return None
        parts = played_states(solution)
        if not correlation(parts):
            return marginal_policy(lp, parts)
        box = dict(box)
        for played in (played for played in parts if any(played.errors)):
            whole = lp.whole_bounds(played.state)
            pins = [whole[m] if m == free else _pin(played, m, reach) for m in range(agents)]
            box[played.state] = tuple(pins)
        solution = lp.solve(box, solution.basis)
    return None


def simplest(low: Fraction, high: Fraction) -> Fraction:
    """The rational with the least denominator in [low, high], by continued fractions."""
    wholes = []
    while math.ceil(low) > high:
        wholes.append(math.floor(low))
        low, high = 1 / (high - wholes[-1]), 1 / (low - wholes[-1])
    value = Fraction(math.ceil(low))
    for whole in reversed(wholes):
        value = whole + 1 / value
    return value


def _played_state(state: int, parts: list[tuple[Fraction, Column]]) -> PlayedState:
    columns = [column for _, column in parts]
    if len(parts) == 1:
        return PlayedState(state, columns, columns[0].profile, [])
    mass = sum(occupation for occupation, _ in parts)

    def mean(rows: list[Row]) -> Row:
        weighted = [[x * p / mass for p in row] for (x, _), row in zip(parts, rows, strict=True)]
        return tuple(sum(shares, ZERO) for shares in zip(*weighted, strict=True))

    agents = range(len(columns[0].profile))
    marginals = tuple(mean([column.profile[m] for column in columns]) for m in agents)
    joint = mean([product_row(column.profile) for column in columns])
    errors = [mass * abs(p - q) for p, q in zip(joint, product_row(marginals), strict=True)]
    return PlayedState(state, columns, marginals, errors)


def _pin(played: PlayedState, agent: int, reach: Fraction) -> RowBounds:
    """The bounds that hold just one simple distribution near an agent's marginal."""
    row = list(played.marginals[agent])
    largest = row.index(max(row))
    for a, share in enumerate(row):
        low, high = played.extent(agent, a)
        radius = min(reach * (high - low), Fraction(1, len(row) ** 2))
        row[a] = simplest(max(share - radius, ZERO), share + radius)
    row[largest] += 1 - sum(row)
    return RowBounds(tuple(row), tuple(row))
