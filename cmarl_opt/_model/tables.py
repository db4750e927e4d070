"""Exact tables in arrays. A table has few distinct numbers, so each is held and converted once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from operator import mul
from typing import Any, TypeVar

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats, Ints, spans
from cmarl_opt._base.errors import InputError
from cmarl_opt._base.numbers import number, total

from .coded import Coded, coded, coded_by, combined, distinct_runs, starts_of

Distribution = tuple[tuple[int, Fraction], ...]
"""The positive entries of a distribution over states, as (state, probability), in order."""

Place = Callable[[int], str]
"""Names the entry or row at a position, for a message."""

_Value = TypeVar("_Value")


class Rationals(Coded[Fraction]):
    """A vector of exact numbers."""

    @classmethod
    def of(cls, entries: Iterable[Fraction]) -> "Rationals":
        listed = list(entries)
        table = coded_by((entry.as_integer_ratio() for entry in listed), listed)  # Quicker to hash.
        return cls(table.values, table.codes)

    @classmethod
    def merged(cls, table: Coded[Fraction]) -> "Rationals":
        """`table`, with equal values under one code."""
        values = cls.of(table.values)
        return cls(values.values, values.codes[table.codes])

    def times(self, other: "Rationals") -> "Rationals":
        return Rationals.merged(combined(mul, self, other))

    def totals(self, keys: Ints, count: int) -> "Rationals":
        """For each key from 0 to `count` − 1, the sum of the entries that have it."""
        codes = self.codes[np.argsort(keys, kind="stable")]
        starts = starts_of(np.bincount(keys, minlength=count))
        first_places, kinds = distinct_runs(codes, starts)
        sums = list(map(total, Rationals(self.values, codes).runs(starts, first_places)))
        return Rationals.merged(Coded(sums, kinds))

    def runs(self, starts: Ints, chosen: Ints) -> Iterator[list[Fraction]]:
        """The entries from each chosen start to the next."""
        lengths = starts[chosen + 1] - starts[chosen]
        entries = list(Coded(self.values, self.codes[spans(starts[chosen], lengths)]))
        return (entries[first:last] for first, last in pairwise(starts_of(lengths).tolist()))

    def floats(self, exponent: int = 0) -> Floats:
        """Each entry divided by 10^exponent, with a single rounding."""
        return floats(self.values, exponent)[self.codes]


class Moves:
    """The non-zero transition probabilities, by cell and then by next state."""

    def __init__(self, starts: Ints, successors: Ints, probabilities: Rationals) -> None:
        self.starts = starts
        """[cell + 1], into the other two. An unavailable cell has no entries."""
        self.successors, self.probabilities = successors, probabilities

    @classmethod
    def of_entries(
        cls, cells: Ints, successors: Ints, probabilities: Rationals, cell_count: int
    ) -> "Moves":
        """From entries in any order. Repeated ones are added up, and zeros are dropped."""
        width = int(successors.max(initial=0)) + 1
        keys = cells * width + successors
        if (np.diff(keys) <= 0).any():
            keys, slots = np.unique(keys, return_inverse=True)
            probabilities = probabilities.totals(slots, len(keys))
        kept = probabilities.where(bool)
        cells, successors = np.divmod(keys[kept], width)
        starts = starts_of(np.bincount(cells, minlength=cell_count))
        return cls(starts, successors, probabilities.take(kept))

    @classmethod
    def of_rows(cls, rows: Mapping[int, Mapping[int, Fraction]], cell_count: int) -> "Moves":
        """From {cell: {next state: probability}}."""
        cells = np.repeat(np.array(list(rows), np.int64), [len(row) for row in rows.values()])
        successors = np.array([state for row in rows.values() for state in row], np.int64)
        probabilities = Rationals.of(p for row in rows.values() for p in row.values())
        return cls.of_entries(cells, successors, probabilities, cell_count)

    @cached_property
    def available(self) -> Flags:
        """[cell]: whether it has any entry."""
        return np.diff(self.starts) > 0

    @property
    def cells(self) -> Ints:
        """[entry]: the cell that it belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def entries(self, cells: Ints) -> tuple[Ints, Ints]:
        """The positions of these cells' entries, and how many each cell has."""
        lengths = self.starts[cells + 1] - self.starts[cells]
        return spans(self.starts[cells], lengths), lengths

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[Distribution]:
        pairs = tuple(zip(self.successors.tolist(), self.probabilities, strict=True))
        return (pairs[first:last] for first, last in pairwise(self.starts.tolist()))

    def __getitem__(self, cell: int) -> Distribution:
        span = slice(self.starts[:-1][cell], self.starts[1:][cell])
        values, codes = self.probabilities.values, self.probabilities.codes[span].tolist()
        return tuple(zip(self.successors[span].tolist(), [values[c] for c in codes], strict=True))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Moves)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.successors, other.successors)
            and self.probabilities == other.probabilities
        )


def exact(numbers: Any, place: Place) -> Rationals:
    """A user's numbers, from a list or a one-dimensional array."""
    if isinstance(numbers, np.ndarray) and numbers.dtype.kind in "biuf":
        values = np.unique(numbers)
        table = Coded(list(values), np.searchsorted(values, numbers))
        return Rationals.merged(converted(table, number, place))
    listed = numbers.tolist() if isinstance(numbers, np.ndarray) else numbers
    return Rationals.merged(converted(_by_type_and_value(listed), number, place))


def converted(table: Coded[Any], convert: Callable[[Any], _Value], place: Place) -> Coded[_Value]:
    """`table.map(convert)`, where an error names the first entry that has the value at fault."""
    values: list[_Value] = []
    try:
        for value in table.values:
            values.append(convert(value))
    except InputError as error:
        raise InputError(f"{place(int(np.argmax(table.codes == len(values))))}: {error}") from None
    return Coded(values, table.codes)


def floats(values: Iterable[Fraction], exponent: int = 0) -> Floats:
    """Each value divided by 10^exponent, with a single rounding."""
    up, down = 10 ** max(-exponent, 0), 10 ** max(exponent, 0)
    try:
        return np.array([v.numerator * up / (v.denominator * down) for v in values], float)
    except OverflowError:
        raise InputError("a number is too large for floating point; use larger units") from None


def _by_type_and_value(numbers: list[Any]) -> Coded[Any]:
    """Equal numbers of different types may be read differently, so they get different codes."""
    types = set(map(type, numbers))
    if types <= {str, int} or types == {float}:
        return coded(numbers)
    plain = (str, int, float, np.number)
    return coded_by(((type(x), x) if isinstance(x, plain) else id(x) for x in numbers), numbers)
