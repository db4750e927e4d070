"""Put the time into the state: a copy of the game for each step, with the states `state@t`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cmarl_opt._base.limits import check_entries, check_size
from cmarl_opt._model.clock import END, without_note
from cmarl_opt._model.copies import copied
from cmarl_opt._model.game import Game


def clocked(game: Game, steps: int, *, stops: bool) -> Game:
    """If it `stops`, move number `steps` leads to an added state; if not, the time stays there."""
    times, count = steps + (not stops), len(game.states)
    check_size(times * count + stops, game.action_counts, len(game.constraints))
    check_entries(times * len(game.transitions.successors))

    def timed(names: Sequence[str]) -> tuple[str, ...]:
        return (*(f"{name}@{t}" for t in range(times) for name in names), *[END] * stops)

    next_times = np.arange(1, steps) if stops else np.minimum(np.arange(1, times + 1), steps)
    return copied(
        replace(game, description=without_note(game.description)),
        originals=np.tile(np.arange(count), times),
        layers=np.repeat(np.arange(times), count),
        next_layers=np.repeat(next_times, count),
        states=timed(game.states),
        agents=[replace(a, observes=a.observes and timed(a.observes)) for a in game.agents],
    )
