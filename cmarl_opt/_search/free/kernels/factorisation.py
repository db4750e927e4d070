"""Solves with the reference basis B₀. Nothing else knows how it is factorised."""

from cmarl_opt._base.arrays import Floats
from cmarl_opt._search.compiling.marks import in_place
from cmarl_opt._search.settings import SETTLED_SWEEP

from .structures import Factorisation, SparseColumns
from .vectors import add, assign, largest


@in_place
def solve_basis(factors: Factorisation, vector: Floats, transposed: bool, result: Floats) -> None:
    """result = B₀⁻¹ vector, or vector B₀⁻¹ if `transposed`."""
    if len(factors.inverse):
        lines = factors.inverse[0 if transposed else 1]
        result.fill(0.0)
        for i in range(len(vector)):
            if vector[i] != 0:
                add(result, vector[i], lines[i])
        return
    order_in, order_out = factors.orders[int(transposed)], factors.orders[1 - int(transposed)]
    right_side, current, previous = factors.scratch[0], factors.scratch[1], result
    for i in range(len(vector)):
        right_side[order_in[i]] = vector[i]
    previous.fill(0.0)
    for _ in range(factors.sweeps):
        assign(current, right_side)
        if factors.sweeps > 1:
            _add_remainder(factors.parts, previous, transposed, current)
        _substitute(factors.parts, factors.diagonal, transposed, current)
        add(previous, -1.0, current)
        if largest(previous) <= SETTLED_SWEEP * largest(current):
            break
        assign(previous, current)
    for i in range(len(vector)):
        result[i] = current[order_out[i]]


@in_place
def _add_remainder(parts: SparseColumns, x: Floats, transposed: bool, result: Floats) -> None:
    """result += E x, or x E."""
    starts, rows, values = parts
    for j in range(len(x)):
        for e in range(starts[2 * len(x) + j], starts[2 * len(x) + j + 1]):
            if transposed:
                result[j] += values[e] * x[rows[e]]
            else:
                result[rows[e]] += values[e] * x[j]


@in_place
def _substitute(parts: SparseColumns, diagonal: Floats, transposed: bool, x: Floats) -> None:
    """x becomes (LU)⁻¹ x, or x (LU)⁻¹."""
    starts, rows, values = parts
    size = len(x)
    if transposed:
        for j in range(size):
            for e in range(starts[size + j], starts[size + j + 1]):
                x[j] -= values[e] * x[rows[e]]
            x[j] /= diagonal[j]
        for j in range(size - 1, -1, -1):
            for e in range(starts[j], starts[j + 1]):
                x[j] -= values[e] * x[rows[e]]
        return
    for j in range(size):
        if x[j] != 0:
            for e in range(starts[j], starts[j + 1]):
                x[rows[e]] -= values[e] * x[j]
    for j in range(size - 1, -1, -1):
        if x[j] != 0:
            x[j] /= diagonal[j]
            for e in range(starts[size + j], starts[size + j + 1]):
                x[rows[e]] -= values[e] * x[j]
