"""Where an LP solution is not a product policy. Only a state with two or more columns can be."""

from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._search.compiling.marks import in_place, kernel
from cmarl_opt._search.settings import LEAST_CORRELATION

from .structures import RootLP, Solution
from .vectors import add


class MixedState(NamedTuple):
    """The columns that a solution mixes in one state."""

    state: int
    positions: Ints
    marginals: Floats  # [coordinate]
    errors: Floats  # [coordinate]: Σ |ν − product of marginals| over the cells that contain it
    error: float


@kernel
def correlated(lp: RootLP, solution: Solution) -> list[MixedState]:
    """The states whose play differs from the product of its marginals."""
    owners, occupations = solution.owners, solution.occupations
    counts = np.zeros(len(owners), np.int64)
    for i in range(len(owners)):
        counts[owners[i]] += occupations[i] > LEAST_CORRELATION
    mixed_states = []
    for state in range(len(lp.allowed)):
        if counts[state] > 1:
            positions, found = np.empty(counts[state], np.int64), 0
            for i in range(len(owners)):
                if owners[i] == state and occupations[i] > LEAST_CORRELATION:
                    positions[found] = i
                    found += 1
            mixed = _mixed_state(lp, solution, state, positions)
            if mixed.error > LEAST_CORRELATION:
                mixed_states.append(mixed)
    return mixed_states


@kernel
def _mixed_state(lp: RootLP, solution: Solution, state: int, positions: Ints) -> MixedState:
    occupations, profiles = solution.occupations, solution.profiles
    mass, marginals = 0.0, np.zeros(profiles.shape[1])
    for i in positions:
        mass += occupations[i]
    for i in positions:
        add(marginals, occupations[i] / mass, profiles[i])
    errors, error = np.zeros(len(marginals)), 0.0
    for joint in lp.coordinates:
        difference = mass * _probability(marginals, joint)
        for i in positions:
            difference -= occupations[i] * _probability(profiles[i], joint)
        error += abs(difference)
        for coordinate in joint:
            errors[coordinate] += abs(difference)
    return MixedState(state, positions, marginals, errors, error)


@in_place
def _probability(profile: Floats, joint: Ints) -> float:
    probability = 1.0
    for coordinate in joint:
        probability *= profile[coordinate]
    return probability
