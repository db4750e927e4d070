"""Which agents are interchangeable, state by state."""

from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Ints
from cmarl_opt._model.game import Game


def agent_kinds(game: Game, points: Ints) -> Ints | None:
    """[point, agent]: the first agent that can swap actions with this one and change nothing.

    None if no two agents can, anywhere.
    """
    states, at = np.unique(points % len(game.states), return_inverse=True)
    counts, cells = game.action_counts, game.cells_at(states)
    entries, lengths = game.transitions.entries(cells)
    moves = game.transitions.successors[entries], game.transitions.probabilities.codes[entries]
    # Each cell gets a fingerprint: a sum of random numbers, one for each thing that it holds.
    random, prints = np.random.default_rng(0), np.zeros(len(cells), np.uint64)

    def drawn(codes: Ints) -> Any:
        return random.integers(2**63, size=codes.max() + 1).astype(np.uint64)[codes]

    np.add.at(prints, np.arange(len(cells)).repeat(lengths), drawn(moves[0]) * drawn(moves[1]))
    for signal in game.signal_tables:
        prints += drawn(signal.codes[cells]) * (lengths > 0)
    table = prints.reshape(-1, *counts)

    kinds = np.tile(np.arange(len(counts)), (len(states), 1))
    for agent, count in enumerate(counts):
        for earlier in (m for m in range(agent) if counts[m] == count > 1):
            if (open_ := (kinds[:, agent] == agent) & (kinds[:, earlier] == earlier)).any():
                same = table == table.swapaxes(1 + earlier, 1 + agent)
                kinds[open_ & same.reshape(len(states), -1).all(axis=1), agent] = earlier
    return kinds[at] if (kinds != np.arange(len(counts))).any() else None
