"""Lay out the root LP for the kernels, and divide its joint action among the agents."""

import math
from collections.abc import Sequence

import numpy as np

from cmarl_opt._base.arrays import Ints
from cmarl_opt._search.scaling import EPSILON, LARGEST_SIGNAL, Scaling

from .kernels.structures import Basis, FloatBox, RootLP, SparseColumns


def joint_programme(scaling: Scaling) -> RootLP:
    """The LP of one agent that owns the joint action."""
    view, limits = scaling.view, scaling.step_limits
    (states, joints), constraints = view.available.shape, len(limits)
    cells, slacks, usable = states * joints, np.arange(constraints), np.flatnonzero(view.available)
    # A limit that no policy can miss is left out, so that its size cannot harm the rest.
    signals = view.signals[1:].reshape(constraints, cells) * (limits[:, None] > -LARGEST_SIGNAL)
    signal_rows, signal_cells = np.nonzero(signals)
    probabilities, successors, first_moves = view.sparse_rows
    blocks = [  # (columns, rows, values)
        (usable, usable // joints, np.ones(len(usable))),
        (np.arange(cells).repeat(np.diff(first_moves)), successors, -view.discount * probabilities),
        (signal_cells, states + signal_rows, -signals[signal_rows, signal_cells]),
        (cells + slacks, states + slacks, np.ones(constraints)),
    ]
    columns, rows, values = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(columns, kind="stable")
    starts = np.searchsorted(columns[order], np.arange(cells + constraints + 1))
    return RootLP(
        matrix=SparseColumns(
            starts.astype(np.uint32), rows[order].astype(np.uint32), values[order]
        ),
        costs=np.concatenate([view.signals[0].ravel(), np.zeros(constraints)]),
        usable=np.concatenate([view.available.ravel(), np.ones(constraints, bool)]),
        right_side=np.concatenate([scaling.per_step * view.initial, -limits]),
        offsets=np.array([0, joints]),
        coordinates=np.arange(joints).reshape(joints, 1),
        allowed=view.available.astype(float),
        kinds=np.zeros((states, 1), np.int64),
        rounding=rounding_error(scaling),
    )


def divided(lp: RootLP, actions: Sequence[int], kinds: Ints | None = None) -> RootLP:
    """A joint programme for agents with so many actions. By default no two are interchangeable."""
    offsets, agents = np.cumsum([0, *actions]), len(actions)
    available, axes = lp.allowed.reshape(-1, *actions), set(range(1, agents + 1))
    allowed = [available.max(axis=tuple(axes - {m})) for m in sorted(axes)]
    return lp._replace(
        offsets=offsets,
        coordinates=np.ascontiguousarray(np.indices(actions).reshape(agents, -1).T + offsets[:-1]),
        allowed=np.ascontiguousarray(np.hstack(allowed)),
        kinds=np.tile(np.arange(agents), (len(available), 1)) if kinds is None else kinds,
    )


def rounding_error(scaling: Scaling) -> float:
    """A bound on the rounding error of a leaf's bound, per unit of its potential and multipliers.

    The longest chain of roundings is a column, its contraction, and the sum over the start.
    """
    view = scaling.view
    column = int(np.diff(view.sparse_rows.indptr).max()) + 2 * len(view.limits)
    start = math.ceil(np.count_nonzero(view.initial) * scaling.per_step)
    return 2 * LARGEST_SIGNAL * EPSILON * (column + sum(view.action_counts) + start + 12)


def whole_box(lp: RootLP) -> FloatBox:
    bounds, widest = np.zeros((0, lp.allowed.shape[1])), int(np.diff(lp.offsets).max())
    return FloatBox(
        np.zeros(0, np.int64), bounds, bounds, np.zeros(1, np.int64), np.zeros((0, widest))
    )


def as_basis(lp: RootLP, positions: Ints, columns: Ints) -> Basis:
    """Pure columns, given by number, as owners and profiles."""
    states, joints = len(lp.allowed), len(lp.coordinates)
    cells = np.flatnonzero(columns < states * joints)
    owners = columns - states * (joints - 1)
    owners[cells] = columns[cells] // joints
    profiles = np.zeros((len(owners), lp.allowed.shape[1]))
    profiles[cells[:, None], lp.coordinates[columns[cells] % joints]] = 1.0
    return Basis(positions, owners, profiles)
