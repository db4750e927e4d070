"""Policies as a certificate holds them, with the values that the checker derives for them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.interval import Interval
from cmarl_opt._base.numbers import ONE, ZERO, exact_text
from cmarl_opt._model.chain import QUICK_EXACT_STATES, Chain
from cmarl_opt._model.policy import Policy, Row
from cmarl_opt._proof.door import CheckedGame
from cmarl_opt._search.scaling import PolicyText

from .row_game import RowGame

_WHOLE = 10**15
_SIMPLE = 1000
_NEAR_SIMPLE = 1e-8


@dataclass(frozen=True, eq=False)
class Witness:
    policy: PolicyText
    potentials: list[list[str]]
    values: list[Interval]
    """V_0 … V_K, in the user's units."""
    gains: list[Fraction]
    """The least that the gains can be."""

    @property
    def feasible(self) -> bool:
        return min(self.gains[1:], default=0) >= 0


class Candidate:
    """A policy that floating point found. Its witnesses are made only when they are needed."""

    def __init__(self, rows: Floats, gains: Floats, exact_rows: list[Row] | None = None) -> None:
        self.rows, self.gains, self.exact_rows = rows, gains, exact_rows
        self.witnesses: dict[bool, Witness] = {}


class Notary:
    """Turns candidates into witnesses."""

    def __init__(self, game: RowGame, checked: CheckedGame) -> None:
        self.game, self.checked = game, checked
        self.seconds = 0.0
        """What the last witness took, so that a time limit can leave room for the final ones."""
        points = len(game.space.points)
        self.exact_is_trivial = points <= QUICK_EXACT_STATES / 3
        self.exact_is_quick = points <= QUICK_EXACT_STATES or (
            bool(game.view.stages) and game.deterministic
        )

    def witness(self, candidate: Candidate, *, exact: bool = False) -> Witness:
        """In decimals with floating-point potentials, or in simple fractions with exact ones."""
        if exact not in candidate.witnesses:
            make = self._exact if exact else self._rounded
            began = time.perf_counter()
            candidate.witnesses[exact] = self._judged(*make(candidate))
            self.seconds = time.perf_counter() - began
        return candidate.witnesses[exact]

    def _rounded(self, candidate: Candidate) -> tuple[PolicyText, list[list[str]]]:
        game, shares = self.game, _whole_shares(candidate.rows)
        values = game.view.state_values(game.view.joint(game.tables(shares / _WHOLE)))
        texts = [[_decimal(share) for share in row] for row in shares.tolist()]
        tables = self._everywhere(texts, "0", "1")
        return tables, game.scaling.float_potentials(values)

    def _exact(self, candidate: Candidate) -> tuple[PolicyText, list[list[str]]]:
        rows = candidate.exact_rows or list(map(_fractions, _whole_shares(candidate.rows).tolist()))
        policy = Policy(map(tuple, self._everywhere(rows, ZERO, ONE)))
        potentials = Chain(self.game.space.game, policy).state_values()
        texts = self._everywhere([list(map(exact_text, row)) for row in rows], "0", "1")
        return texts, [list(map(exact_text, own)) for own in potentials]

    def _everywhere(self, rows: Sequence[Sequence[Any]], zero: Any, one: Any) -> list[list[Any]]:
        """[agent][point][action]. A row that no policy reaches plays its first action."""
        space, actions = self.game.space, self.game.available.shape[1]
        pure = [[one if a == first else zero for a in range(actions)] for first in range(actions)]
        every = [pure[first] for first in space.available.argmax(axis=1).tolist()]
        for number, row in zip(self.game.class_rows.tolist(), rows, strict=True):
            every[number] = list(row)
        tables = []
        for own, count in zip(space.rows.tolist(), space.game.action_counts, strict=True):
            cut = every if count == actions else [row[:count] for row in every]
            tables.append([cut[number] for number in own])
        return tables

    def _judged(self, policy: PolicyText, potentials: list[list[str]]) -> Witness:
        game, scaling = self.game.space.game, self.game.scaling
        values = self.checked.policy_values(policy, potentials)
        terms = zip(values, (ZERO, *game.floors), scaling.exponents, strict=True)
        gains = [
            (Fraction(value.lower) - limit) / game.total_discount / Fraction(10) ** exponent
            for value, limit, exponent in terms
        ]
        return Witness(policy, potentials, values, gains)


def _whole_shares(rows: Floats) -> Any:
    shares = np.rint(rows * _WHOLE).astype(np.int64)
    shares[np.arange(len(shares)), shares.argmax(axis=1)] += _WHOLE - shares.sum(axis=1)
    return shares


def _decimal(share: int) -> str:
    return str(share // _WHOLE) if share % _WHOLE == 0 else f"0.{share:015d}".rstrip("0")


def _fractions(shares: list[int]) -> Row:
    """The simple fractions that a row of decimals seems to stand for, or else the decimals."""
    row = tuple(Fraction(share, _WHOLE) for share in shares)
    simple = tuple(share.limit_denominator(_SIMPLE) for share in row)
    near = all(abs(a - b) < _NEAR_SIMPLE for a, b in zip(row, simple, strict=True))
    return simple if near and sum(simple) == 1 else row
