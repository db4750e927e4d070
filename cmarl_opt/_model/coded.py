"""Long vectors with few distinct values, so that work is done once for each value."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, Generic, Self, TypeVar

import numpy as np

from cmarl_opt._base.arrays import Ints

_Item = TypeVar("_Item", covariant=True)
_Result = TypeVar("_Result")
_Key = TypeVar("_Key", bound=Hashable)


class Coded(Generic[_Item]):
    """A vector whose entry i is `values[codes[i]]`."""

    def __init__(self, values: Sequence[_Item], codes: Ints) -> None:
        self.values, self.codes = tuple(values), codes

    def take(self, positions: Any) -> Self:
        """The entries at `positions`, with only the values that they use."""
        codes = self.codes[positions]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = [self.values[code] for code in used.nonzero()[0].tolist()]
        return type(self)(values, (used.cumsum() - 1)[codes])

    def map(self, function: Callable[[_Item], _Result]) -> "Coded[_Result]":
        return Coded(list(map(function, self.values)), self.codes)

    def padded(self, value: Any, length: int) -> "Coded[_Item]":
        """With `length` more entries at the end, all `value`."""
        codes = np.pad(self.codes, (0, length), constant_values=len(self.values))
        return Coded([*self.values, value], codes)

    def where(self, test: Callable[[_Item], object]) -> Ints:
        """The positions of the entries that pass `test`."""
        return np.flatnonzero(np.array([bool(test(v)) for v in self.values], bool)[self.codes])

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[_Item]:
        return map(self.values.__getitem__, self.codes.tolist())

    def __getitem__(self, index: int) -> _Item:
        value: _Item = self.values[self.codes[index]]
        return value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Coded):
            return NotImplemented
        shared = coded([*self.values, *other.values]).codes
        return np.array_equal(shared[self.codes], shared[other.codes + len(self.values)])


def coded(items: Iterable[_Key]) -> Coded[_Key]:
    """`items`, with their distinct values in the order in which they first appear."""
    numbers: dict[_Key, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, items), np.int64)
    return Coded(list(numbers), codes)


def coded_by(keys: Iterable[object], items: Sequence[_Result]) -> Coded[_Result]:
    """As `coded`, where items count as equal if their keys are."""
    codes = coded(keys).codes
    return Coded([items[first] for first in distinct(codes)[0].tolist()], codes)


def combined(function: Callable[..., _Result], *tables: Coded[Any]) -> Coded[_Result]:
    """`function` of the tables' entries at each position, called once for each combination."""
    first_places, kinds = distinct(tables[0].codes)
    for table in tables[1:]:
        first_places, kinds = distinct(kinds * len(table.values) + table.codes)
    arguments = (Coded(table.values, table.codes[first_places]) for table in tables)
    return Coded(list(map(function, *arguments)), kinds)


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The first position of each distinct non-negative key, and each key's rank among them."""
    span = int(keys.max(initial=-1)) + 1
    if span > 4 * len(keys) + 1000:
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    first_places = np.full(span, len(keys))
    np.minimum.at(first_places, keys, np.arange(len(keys)))
    used = first_places < len(keys)
    return first_places[used], (used.cumsum() - 1)[keys]


def distinct_runs(keys: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """As `distinct`, for the runs of keys from each start to the next."""
    lengths = np.diff(starts)
    kinds = np.zeros(len(lengths), np.int64)
    kinds[lengths == 1] = 1 + keys[starts[:-1][lengths == 1]]
    longer, data = np.flatnonzero(lengths > 1), keys.tobytes()
    offsets = (keys.itemsize * starts[ends] for ends in (longer, longer + 1))
    runs = [data[first:last] for first, last in zip(*(o.tolist() for o in offsets), strict=True)]
    kinds[longer] = 1 + kinds.max(initial=0) + coded(runs).codes
    return distinct(kinds)


def starts_of(lengths: Ints) -> Ints:
    """Where runs of these lengths start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)], dtype=np.int64)
