"""The one rule by which distributions, in games and in policies, are checked and repaired.

A row may be off by what rounding explains: 1e-6, or more if its type or its digits are coarser.
A slightly negative entry becomes 0, and the shortfall or excess goes to the first largest entry.
"""

import math
from collections.abc import Sequence
from decimal import Context, Inexact
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Ints, spans
from cmarl_opt._base.cautions import caution
from cmarl_opt._base.errors import InputError, RepairWarning
from cmarl_opt._base.numbers import ZERO, decimal_text, epsilon, rational, short_text, total

from .coded import distinct_runs, starts_of
from .tables import Place, Rationals

TOLERANCE = Fraction(1, 10**6)
_FLOAT64_NOISE = Fraction(1, 10**14)
_FEWEST_DIGITS = 3
"""Shorter decimals are taken as meant exactly: 0.3 three times is a mistake, not a rounding."""


class Repairs:
    """Makes distributions sum to exactly 1, and keeps count for a single warning."""

    def __init__(self, tolerance: Fraction = TOLERANCE) -> None:
        self.tolerance, self.count = tolerance, 0
        self.largest = ZERO

    def distribution(self, numbers: Sequence[Any]) -> Sequence[Fraction]:
        """One row, from numbers of any type."""
        return self._repaired(list(map(rational, numbers)), epsilon(numbers), copies=1)

    def rows(
        self, entries: Rationals, starts: Ints, place: Place, epsilon: float = 0.0
    ) -> Rationals:
        """The rows from each start to the next; empty ones are passed over.

        `epsilon` is that of the floating-point type that the numbers came in.
        """
        first_places, kinds = distinct_runs(entries.codes, starts)
        copies = np.bincount(kinds).tolist()
        rows = list(entries.runs(starts, first_places))
        changed = False
        for kind in np.argsort(first_places).tolist():
            try:
                row = rows[kind] and self._repaired(rows[kind], epsilon, copies[kind])
            except InputError as error:
                raise InputError(f"{place(int(first_places[kind]))}: {error}") from None
            changed |= row is not rows[kind]
            rows[kind] = row
        if not changed:
            return entries
        offsets = starts_of(np.diff(starts)[first_places])
        repaired = Rationals.of(entry for row in rows for entry in row)
        return repaired.take(spans(offsets[kinds], np.diff(starts)))

    def warn(self) -> None:
        if self.count:
            caution(
                f"repaired {self.count} distribution(s) that did not sum to exactly 1, or were "
                f"slightly negative; the largest change was {decimal_text(self.largest, 'up', 3)}",
                RepairWarning,
            )

    def _repaired(self, row: list[Fraction], epsilon: float, copies: int) -> list[Fraction]:
        change = ZERO
        if any(entry.numerator < 0 for entry in row):
            change = -check_probability(min(row), epsilon)
            row = [max(entry, ZERO) for entry in row]
        if (found := total(row)) != 1:
            missing = 1 - found
            if abs(missing) > self.tolerance and not _is_rounding(abs(missing), row, epsilon):
                raise InputError(
                    f"the probabilities sum to {decimal_text(found)}; "
                    f"make them sum to 1, within {decimal_text(self.tolerance)}"
                )
            change, row = max(change, abs(missing)), list(row)
            row[row.index(max(row))] += missing
        if change and change > _FLOAT64_NOISE:
            self.count += copies
            self.largest = max(self.largest, change)
        return row


def check_probability(entry: Fraction, epsilon: float = 0.0) -> Fraction:
    """`entry`, unless it is further below 0 than rounding explains."""
    if entry.numerator < 0 and -entry > max(TOLERANCE, Fraction(epsilon)):
        raise InputError(f"the probability {short_text(entry)} is negative")
    return entry


def _is_rounding(error: Fraction, row: Sequence[Fraction], epsilon: float) -> bool:
    """Whether the row's type or its digits explain the error, and its largest entry can bear it."""
    of_type = epsilon * (2 + math.log2(max(len(row), 1)))
    explained = error <= of_type or error < _rounding_of_digits(row)
    return explained and error < max(row)


def _rounding_of_digits(row: Sequence[Fraction]) -> Fraction:
    """The most that printing can have lost, to so many decimal places or significant digits."""
    context = Context(traps=[Inexact])
    try:
        decimals = [context.divide(*p.as_integer_ratio()).normalize(context) for p in row if p]
    except Inexact:
        return ZERO
    digits = max((len(d.as_tuple().digits) for d in decimals), default=0)
    if digits < _FEWEST_DIGITS:
        return ZERO
    last_place = min(int(d.as_tuple().exponent) for d in decimals)
    places = (max(last_place, d.adjusted() + 1 - digits) for d in decimals)
    return total([Fraction(10) ** place for place in places]) / 2
