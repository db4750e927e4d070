"""A node's LP in rational arithmetic: the primal simplex method, from any starting basis.

It serves where floating point fails or cannot resolve the tolerance. The basis that floating
point ended on is usually optimal already, and then two linear solves are all it takes. The LP
is the one in `kernels`, in the user's units.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat

from cmarl_opt._base.budget import Budget
from cmarl_opt._base.numbers import ZERO, from_flint, to_flint
from cmarl_opt._model.policy import Row, deterministic_table, product_row
from cmarl_opt._search import settings

from .exact_boxes import ExactBox, Profile, RowBounds, contains, corners
from .exact_cells import ExactCells


class Column(NamedTuple):
    """A state with one distribution per agent. The slack of constraint k has state −1 − k."""

    state: int
    profile: Profile

    @staticmethod
    def slack(constraint: int) -> "Column":
        return Column(-1 - constraint, ())


@dataclass(frozen=True)
class ExactSolution:
    value: Fraction | None
    """None if the box is infeasible; the duals are then a ray."""
    multipliers: list[Fraction]
    potential: list[Fraction]
    basis: list[Column]
    occupations: list[Fraction]


class ExactRelaxation:
    def __init__(self, cells: ExactCells, actions: Sequence[int], budget: Budget) -> None:
        """`actions` says how the joint action divides among the agents."""
        self.cells, self.actions, self.budget = cells, tuple(actions), budget
        self.game, self.states = cells.game, len(cells.available)
        self.size = self.states + len(self.game.constraints)
        self.is_practical = self.size <= settings.LARGEST_EXACT_BASIS
        # Breaking ties at random ends any cycle; a fixed seed keeps the result repeatable.
        self.ties = random.Random(0)

    @cached_property
    def pivot_work(self) -> float:
        """It grows with the length of the game's numbers, as in a best response to float rows."""
        bits = sum(scale.bit_length() for scale in self.cells.scales) / self.states
        return self.plain_pivot_work(max(bits / settings.PLAIN_BITS, 1) ** 1.25)

    def plain_pivot_work(self, factor: float = 1) -> float:
        """For short numbers. Unlike `pivot_work`, it builds nothing."""
        pricing = max(2, len(self.actions) ** 2 / 2) * self.cells.available.size
        return 400 + pricing + factor * (self.size**2 + self.size**3 / 300)

    def solve(
        self, box: ExactBox, start: Sequence[Column], margins: Sequence[Fraction] = ()
    ) -> ExactSolution:
        """Solve over a box, with each limit tightened by its margin."""
        tuples = sum(prod(len(corners(row)[0]) for row in rows) for rows in box.values())
        self.budget.commit(work := self.pivot_work + tuples)
        basis, (matrix, costs) = list(start), self._matrix(start)
        try:
            occupations = matrix.solve(self._right_side(margins)).entries()
        except ZeroDivisionError:  # Floating point took a singular basis for a regular one.
            return self.solve(box, self._policy_basis(self.first_actions), margins)
        stale = [not contains(box, *column) for column in basis]

        while True:
            # While any occupation is out of bounds, the objective is to bring it in.
            errors = [(x < 0) - (x > 0 and cut) for x, cut in zip(occupations, stale, strict=True)]
            feasible = not any(errors)
            duals = matrix.transpose().solve(fmpq_mat(self.size, 1, costs if feasible else errors))
            entering = self._price(box, duals, int(feasible))
            if entering is None:
                break
            self.budget.commit(work)
            vector, (cost,) = self._matrix([entering])
            direction = matrix.solve(vector).entries()
            leaving = self._ratio_test(occupations, direction, stale)
            step = occupations[leaving] / direction[leaving]
            occupations = [x - step * d for x, d in zip(occupations, direction, strict=True)]
            occupations[leaving], basis[leaving] = step, entering
            costs[leaving], stale[leaving] = cost, False
            for row in range(self.size):
                matrix[row, leaving] = vector[row, 0]

        value = from_flint(sum(map(mul, costs, occupations), fmpq())) * self.game.total_discount
        numbers = list(map(from_flint, duals.entries()))
        return ExactSolution(
            value=value if feasible else None,
            multipliers=numbers[self.states :],
            potential=numbers[: self.states],
            basis=basis,
            occupations=list(map(from_flint, occupations)),
        )

    def whole_bounds(self, state: int) -> tuple[RowBounds, ...]:
        table, agents = self.cells.available[state].reshape(self.actions), range(len(self.actions))
        masks = (table.any(axis=tuple(set(agents) - {m})).tolist() for m in agents)
        return tuple(RowBounds((ZERO,) * len(mask), tuple(map(Fraction, mask))) for mask in masks)

    @cached_property
    def first_actions(self) -> list[Profile]:
        """The policy in which every agent plays its first available action."""
        return list(map(self._pure, self.cells.available.argmax(axis=1).tolist()))

    def _pure(self, joint: int) -> Profile:
        actions = zip(np.unravel_index(joint, self.actions), self.actions, strict=True)
        return tuple(deterministic_table([int(action)], count)[0] for action, count in actions)

    def _policy_basis(self, policy: Sequence[Profile]) -> list[Column]:
        slacks = map(Column.slack, range(self.size - self.states))
        return [*map(Column._make, enumerate(policy)), *slacks]

    def _right_side(self, margins: Sequence[Fraction]) -> fmpq_mat:
        limits = zip(self.game.floors, margins or [ZERO] * len(self.game.floors), strict=True)
        entries = [*self.cells.initial, *(-limit - margin for limit, margin in limits)]
        return fmpq_mat(self.size, 1, [to_flint(x / self.game.total_discount) for x in entries])

    def _matrix(self, columns: Sequence[Column]) -> tuple[fmpq_mat, list[fmpq]]:
        """These columns side by side, and their costs."""
        matrix, costs = fmpq_mat(self.size, len(columns)), [fmpq()] * len(columns)
        for position, (state, profile) in enumerate(columns):
            matrix[state if state >= 0 else self.states - 1 - state, position] = 1
            for joint, share in enumerate(product_row(profile) if profile else ()):
                if share:
                    weight = to_flint(share) / self.cells.scales[state]
                    for row, coefficient in self.cells.terms(state, joint):
                        if row < self.size:
                            matrix[row, position] -= weight * coefficient
                        else:
                            costs[position] += weight * coefficient
        return matrix, costs

    def _price(self, box: ExactBox, duals: fmpq_mat, weight: int) -> Column | None:
        """A column that improves the objective: a slack if one does, or else the best."""
        numerators, denominator = duals.numer_denom()
        numbers = list(map(int, numerators.entries()))
        for k, multiplier in enumerate(numbers[self.states :]):
            if multiplier < 0:
                return Column.slack(k)

        gains = self.cells.gains([*numbers, weight * int(denominator)])
        best, choice = ZERO, None
        for state in np.flatnonzero((gains > 0).any(axis=1)).tolist():
            table, scale = gains[state].reshape(self.actions), self.cells.scales[state]
            for points, total in map(corners, box.get(state, ())):
                table, scale = np.tensordot(table, points, (0, 1)), scale * total
            if (gain := Fraction(table.max(), scale)) > best:
                best, choice = gain, (state, int(table.argmax()), table.shape)
        if choice is None:
            return None
        state, number, shape = choice
        if state not in box:
            return Column(state, self._pure(number))
        picks = zip(map(corners, box[state]), np.unravel_index(number, shape), strict=True)
        rows: list[Row] = [tuple(Fraction(n, total) for n in at[i]) for (at, total), i in picks]
        return Column(state, tuple(rows))

    def _ratio_test(self, occupations: list[fmpq], direction: list[fmpq], stale: list[bool]) -> int:
        """The first occupation to reach 0, from either side. A stale 0 may not move at all."""
        steps = {
            i: x / d
            for i, (x, d) in enumerate(zip(occupations, direction, strict=True))
            if (d > 0 and x >= 0) or (d < 0 and (x < 0 or (x == 0 and stale[i])))
        }
        shortest = min(steps.values())
        tied = [i for i, step in steps.items() if step == shortest]
        return self.ties.choice([i for i in tied if stale[i]] or tied)
