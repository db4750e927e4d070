"""Choose how to factorise a reference basis, and lay the factors out for the kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints, spans
from cmarl_opt._model.linear import solved
from cmarl_opt._search import settings

from .kernels.structures import Factorisation, RootLP, SparseColumns


def exact_factors(lp: RootLP, columns: Ints, *, staged: bool) -> Factorisation:
    """The dense inverse where that wins, and otherwise sparse LU factors."""
    size = len(columns)
    if size > (settings.ALWAYS_DENSE // 4 if staged else settings.ALWAYS_DENSE):
        matrix = _sparse(lp, columns)
        factors = _sparse_factors(matrix, matrix, "COLAMD", sweeps=1)
        if size > settings.LARGEST_DENSE or len(factors.parts.rows) < settings.FILL_PER_ROW * size:
            return factors
    values, rows, lengths = _entries(lp, columns)
    dense = np.bincount(rows * size + np.arange(size).repeat(lengths), values, size * size)
    inverse = solved(dense.astype(float).reshape(size, size), np.eye(size))
    nothing = SparseColumns(np.zeros(0, np.uint32), np.zeros(0, np.uint32), np.zeros(0))
    unused = nothing, np.zeros(0), np.zeros((2, 0), np.int64), 0, np.zeros((2, 0))
    return Factorisation(np.array([inverse, inverse.T]), *unused, work=size / 400)


def can_factor(size: int, factoring_work: Callable[[], float]) -> bool:
    """Whether exact factors cost no more than the largest dense inverse does."""
    return size <= settings.LARGEST_DENSE or factoring_work() < settings.LARGEST_DENSE**3 / 20


def sweeping_factors(lp: RootLP, columns: Ints, discount: float) -> Factorisation:
    """Gauss–Seidel sweeps. They converge for a policy's cells in order, followed by the slacks."""
    from scipy import sparse

    matrix = _sparse(lp, columns)
    sweeps = 2 + math.ceil(40 / max(1 - discount, 1e-3))
    return _sparse_factors(matrix, sparse.tril(matrix, format="csc"), "NATURAL", sweeps)


def _sparse_factors(matrix: Any, factored: Any, order: Any, sweeps: int) -> Factorisation:
    """The factors of `factored`, and what they leave of `matrix`. NaN if it is singular."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    size, spoiler = matrix.shape[0], 1.0
    try:
        lu = splu(factored, order, diag_pivot_thresh=0.1 * (sweeps == 1))
    except RuntimeError:
        lu, spoiler = splu(sparse.eye_array(size, format="csc")), math.nan
    left = (factored - matrix).tocoo()
    remainder = sparse.csc_array(
        (left.data, (lu.perm_r[left.row], lu.perm_c[left.col])), left.shape
    )
    parts: Any = sparse.hstack([sparse.tril(lu.L, -1), sparse.triu(lu.U, 1), remainder], "csc")
    return Factorisation(
        inverse=np.zeros((0, 0, 0)),
        parts=SparseColumns(
            parts.indptr.astype(np.uint32), parts.indices.astype(np.uint32), parts.data
        ),
        diagonal=spoiler * lu.U.diagonal(),
        orders=np.array([lu.perm_r, lu.perm_c], np.int64),
        sweeps=sweeps,
        scratch=np.empty((2, size)),
        work=min(sweeps, 80) * (parts.nnz + 8 * size) / 800,
    )


def _sparse(lp: RootLP, columns: Ints) -> Any:
    from scipy import sparse

    values, rows, lengths = _entries(lp, columns)
    places = rows, np.arange(len(columns)).repeat(lengths)
    return sparse.csc_array((values, places), (len(columns), len(columns)))


def _entries(lp: RootLP, columns: Ints) -> tuple[Floats, Ints, Ints]:
    """The values and the rows of these columns, and how many each column has."""
    starts = lp.matrix.starts[columns].astype(np.int64)
    lengths = lp.matrix.starts[columns + 1] - starts
    entries = spans(starts, lengths)
    return lp.matrix.values[entries], lp.matrix.rows[entries].astype(np.int64), lengths
