"""The cells of the reachable points as linear forms in integers, for pricing them all at once.

A cell's form is r_0 w + Σ λ_k r_k + γ Σ P(s'|s,a) u(s'), over a denominator common to its state.
The variables are ordered as the LP's rows are, u and then λ, and the weight w comes last.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Ints
from cmarl_opt._base.numbers import ZERO
from cmarl_opt._search.scaling import Scaling


class _Forms(NamedTuple):
    starts: Ints  # [cell + 1], into the next two
    variables: Ints
    coefficients: Any  # Python integers
    scales: Any  # [state]: the denominators


class ExactCells:
    """Nothing is built until it is used, since most searches stay in floating point."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling, self.game, self.available = scaling, scaling.game, scaling.view.available

    @cached_property
    def initial(self) -> list[Fraction]:
        start = dict(self.game.initial)
        return [start.get(point, ZERO) for point in self.scaling.points.tolist()]

    @property
    def scales(self) -> Any:
        return self._forms.scales

    def terms(self, state: int, joint: int) -> Iterator[tuple[int, int]]:
        """(variable, coefficient) for one cell."""
        starts, variables, coefficients, _ = self._forms
        cell = state * self.available.shape[1] + joint
        own = slice(starts[cell], starts[cell + 1])
        return zip(variables[own].tolist(), coefficients[own], strict=True)

    def gains(self, numbers: Sequence[int]) -> Any:
        """[state, joint action]: (form − u(state)) × scale at these numbers; 0 if unavailable."""
        starts, variables, coefficients, scales = self._forms
        x = np.array(numbers, object)
        forms = np.add.reduceat(coefficients * x[variables], starts[:-1])
        gains = forms.reshape(self.available.shape) - (scales * x[: len(scales)])[:, None]
        return np.where(self.available, gains, 0)

    @cached_property
    def _forms(self) -> _Forms:
        game, (states, joints) = self.game, self.available.shape
        cells, numbered = game.cells_at(self.scaling.points), np.arange(states * joints)
        _, successors, first_moves = self.scaling.view.sparse_rows
        # The last step has no moves.
        entries = game.transitions.entries(cells)[0][: len(successors)]
        tables = [game.transitions.probabilities.take(entries)]
        places = [(numbered.repeat(np.diff(first_moves)), successors)]
        for k, signal in enumerate([*game.signal_tables[1:], game.signal_tables[0]]):
            tables.append(signal.take(cells))
            places.append((numbered, np.full(len(cells), states + k)))
        ratios = [
            np.array([value.as_integer_ratio() for value in table.values], object).reshape(-1, 2)
            for table in tables
        ]
        ratios[0] *= np.array(game.discount.as_integer_ratio(), object)
        owners, variables = map(np.concatenate, zip(*places, strict=True))
        order = np.argsort(owners, kind="stable")
        parts = [own[table.codes] for own, table in zip(ratios, tables, strict=True)]
        numerators, denominators = np.concatenate(parts)[order].T
        starts = np.searchsorted(owners[order], np.arange(len(cells) + 1))
        scales = np.lcm.reduceat(denominators, starts[:-1:joints])
        coefficients = numerators * (scales[owners[order] // joints] // denominators)
        return _Forms(starts, variables[order], coefficients, scales)
