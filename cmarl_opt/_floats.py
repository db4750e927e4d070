"""A game in floating point, for the methods that find answers but cannot claim them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from ._errors import InputError
from ._game import Game

Floats = NDArray[np.float64]

_DENSE_STATES = 200  # Up to here a dense solve beats setting up a sparse one.


@dataclass(frozen=True, eq=False)
class FloatGame:
    """Arrays in the user's units, with `at_most` constraints negated: V_k ≥ limits[k − 1]."""

    discount: float
    action_counts: tuple[int, ...]
    initial: Floats  # [state]
    transitions: sparse.csr_array  # [cell, next state]
    signals: Floats  # [k, state, joint action]; k = 0 is the reward
    limits: Floats  # [k − 1]
    available: NDArray[np.bool_]  # [state, joint action]

    def chain(self, joint: Floats) -> sparse.csr_array:
        """P[state, next state] under the table `joint[state, joint action]`."""
        states, joint_count = joint.shape
        starts = np.arange(0, joint.size + 1, joint_count)
        mixer = sparse.csr_array(
            (joint.ravel(), np.arange(joint.size), starts), (states, joint.size)
        )
        return sparse.csr_array(mixer @ self.transitions)

    def state_values(self, joint: Floats) -> Floats:
        """V[k, state] under the table `joint[state, joint action]`."""
        rewards = np.einsum("ksa,sa->sk", self.signals, joint)
        chain = self.chain(joint)
        if len(joint) <= _DENSE_STATES:
            dense = np.eye(len(joint)) - self.discount * chain.toarray()
            return np.asarray(np.linalg.solve(dense, rewards), dtype=float).T
        system = sparse.csc_array(sparse.eye_array(len(joint)) - self.discount * chain)
        return np.asarray(splu(system).solve(rewards), dtype=float).T

    def conditional(self, occupation: Floats) -> Floats:
        """The joint table of an occupation measure. Unvisited states play their first action."""
        table = np.zeros_like(occupation)
        table[np.arange(len(table)), self.available.argmax(axis=1)] = 1
        mass = occupation.sum(axis=1, keepdims=True)
        return np.asarray(np.divide(occupation, mass, out=table, where=mass > 0))

    def action_values(self, state_values: Floats) -> Floats:
        """Q[k, state, joint action] from V[k, state]."""
        future = (self.transitions @ state_values.T).T.reshape(self.signals.shape)
        return self.signals + self.discount * future


def float_game(game: Game) -> FloatGame:
    shape = (len(game.states), game.joint_count)
    lengths = np.array([len(row) for row in game.transitions])
    initial = np.zeros(shape[0])
    initial[[s for s, _ in game.initial]] = floats(p for _, p in game.initial)
    transitions = sparse.csr_array(
        (
            floats(p for row in game.transitions for _, p in row),
            np.array([s for row in game.transitions for s, _ in row]),
            np.concatenate([[0], lengths.cumsum()]),
        ),
        shape=(lengths.size, shape[0]),
    )
    return FloatGame(
        discount=float(game.discount),
        action_counts=game.action_counts,
        initial=initial,
        transitions=transitions,
        signals=np.array([floats(signal).reshape(shape) for signal in game._signals]),
        limits=floats(game._limits),
        available=(lengths > 0).reshape(shape),
    )


def floats(values: Iterable[Fraction]) -> Floats:
    try:
        return np.array([value.numerator / value.denominator for value in values], dtype=float)
    except OverflowError:
        raise InputError("a number is too large for floating point; use larger units") from None


def product_table(tables: Sequence[Floats]) -> Floats:
    """The joint table `[state, joint action]` of per-agent tables `[state, action]`."""
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), tables)


def marginal_tables(joint: Floats, action_counts: Sequence[int]) -> list[Floats]:
    """Sum `joint[state, joint action]` over the other agents, for each agent."""
    axes = range(1, len(action_counts) + 1)
    table = joint.reshape(-1, *action_counts)
    return [table.sum(axis=tuple(other for other in axes if other != own)) for own in axes]
