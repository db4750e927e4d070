"""The operations on whole vectors, in which the kernels spend their time.

Each is written twice: as a loop for the compiler, and in NumPy for the interpreter.
"""

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._search.compiling.marks import compiled_as

from .structures import SparseColumns


def _assign(target: Floats, source: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@compiled_as(_assign)
def assign(target: Floats, source: Floats) -> None:
    target[: len(source)] = source


def _add(target: Floats, weight: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += weight * source[i]


@compiled_as(_add)
def add(target: Floats, weight: float, source: Floats) -> None:
    target += weight * source


def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compiled_as(_dot)
def dot(left: Floats, right: Floats) -> float:
    total: float = 0.0 + (left * right).cumsum()[-1]  # `sum` would add in another order.
    return total


def _largest(values: Floats) -> float:
    size = 0.0
    for value in values:
        size = max(size, abs(value))
    return size


@compiled_as(_largest)
def largest(values: Floats) -> float:
    """The greatest absolute value."""
    size: float = np.fmax.reduce(np.abs(values), initial=0.0)
    return size


def _reduce_costs(
    weight: float, costs: Floats, duals: Floats, matrix: SparseColumns, result: Floats
) -> None:
    starts, rows, values = matrix
    for j in range(len(costs)):
        total = 0.0
        for e in range(starts[j], starts[j + 1]):
            total += values[np.uint64(e)] * duals[rows[np.uint64(e)]]
        result[j] = weight * costs[j] - total


@compiled_as(_reduce_costs)
def reduce_costs(
    weight: float, costs: Floats, duals: Floats, matrix: SparseColumns, result: Floats
) -> None:
    """result = weight · costs − duals · matrix."""
    starts, rows, values = matrix
    columns = np.arange(len(costs)).repeat(starts[1:] - starts[:-1])
    result[: len(costs)] = weight * costs - np.bincount(columns, values * duals[rows], len(costs))
