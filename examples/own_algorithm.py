"""Put an algorithm of your own into the comparison: gradient ascent with a quadratic penalty."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import cmarl_opt
from cmarl_opt.algorithms import FloatGame


def penalty_method(game: FloatGame, start: Sequence[Any], steps: int) -> Iterator[Sequence[Any]]:
    policy = start
    for t in range(1, steps + 1):
        yield policy
        values, local = game.local_values(policy)  # V[k], and Q[agent][k, state, action]
        missed = np.maximum(game.limits + 0.01 - values[1:], 0)  # It aims just inside the limits.
        weights = np.concatenate([[1], 300 * missed])
        step = 0.1 / np.sqrt(t)
        raised = [
            table * np.exp(step * np.tensordot(weights, q, 1))
            for table, q in zip(policy, local, strict=True)
        ]
        policy = [table / table.sum(axis=1, keepdims=True) for table in raised]


print(cmarl_opt.compare("example1", algorithms={"penalty": penalty_method}, steps=500))
