"""Names for the kinds of NumPy array, and ways to get one and to gather its slices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges from each start, of each length, joined end to end."""
    shifts: Ints = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return shifts + np.arange(len(shifts))


def as_array(value: Any) -> Any:
    """A user's array, tensor or frame as a NumPy array. A masked array keeps its mask."""
    try:
        return value if np.ma.isMaskedArray(value) else np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # a tensor on a GPU, or with gradients
        raise InputError(f"cannot be read as an array: {error}") from None
