"""One way to open the nested tables that users bring: lists, dicts, arrays, tensors and frames."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import as_array
from cmarl_opt._base.errors import InputError, brief

from .naming import Names

_DEEPEST = 32


class Level(NamedTuple):
    """The outermost level of a table."""

    keys: list[Any] | None
    """None if the entries are in order, without names."""
    entries: Any


def opened(value: Any) -> Level | None:
    """The outermost level of `value`, or None if it is a single number or name."""
    if isinstance(value, Level):
        return value
    if isinstance(value, list | tuple):
        return Level(None, value)
    if isinstance(value, Mapping):
        return Level(list(value), list(value.values()))
    if not isinstance(array := plain(value), np.ndarray):
        return None
    names = [list(axis) for axis in getattr(value, "axes", ())]  # A frame's rows, then columns.
    rows = [Level(names[1], row) for row in array] if names[1:] else array
    return Level(names[0] if names else None, rows)


def plain(value: Any) -> Any:
    """A NumPy array or scalar for anything that offers one. A masked entry becomes NaN."""
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(as_array(value))
    if np.ma.is_masked(value):
        array = np.where(np.ma.getmask(value), np.nan, array)
    return (array.astype(int) if array.dtype == bool else array)[()]


def leading_shape(value: Any) -> tuple[int, ...]:
    """The length of `value`, of its first entry, of that one's first entry, and so on.

    Entries that are left out, as None or as an empty dict, are passed over.
    """
    shape: list[int] = []
    while len(shape) < _DEEPEST and (level := opened(value)):
        shape.append(len(level.entries))
        value = next((x for x in level.entries if x is not None and not _is_empty(x)), None)
    return tuple(shape)


def _is_empty(value: Any) -> bool:
    return isinstance(value, Mapping) and not value


class LevelNames(Names):
    """The names that one level of a table runs over."""

    def arranged(self, value: Any, expected: str, default: Any = ...) -> Any:
        """The entries of `value` in this order. A `default` stands in for any not named."""
        if (level := opened(value)) is None:
            raise InputError(
                f"found {brief(value)} in place of a list over {self.noun}s; {expected}"
            )
        if level.keys is None:
            if len(level.entries) != len(self):
                raise InputError(
                    f"found {len(level.entries)} {self.noun}s in place of {len(self)}; {expected}"
                )
            return level.entries
        positions = self.positions(level.keys)
        given = dict(zip(positions, level.entries, strict=True))
        if len(given) < len(positions):
            twice = int(np.bincount(positions).argmax())
            raise InputError(f"the {self.noun} {brief(self.names[twice])} is given twice")
        if default is ... and len(given) < len(self):
            missing = next(name for i, name in enumerate(self.names) if i not in given)
            raise InputError(f"nothing is given for the {self.noun} {brief(missing)}")
        return [given.get(i, default) for i in range(len(self))]
