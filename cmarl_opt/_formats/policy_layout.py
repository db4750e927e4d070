"""Which row of a user's table is played in which state, and at which step.

A table has a row per state or a row per observation. Names decide which, or else the number of
rows does. Where both would fit, it is by state unless the user says otherwise.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Ints
from cmarl_opt._base.errors import InputError, located
from cmarl_opt._model.chain import next_points, signal_at
from cmarl_opt._model.game import Game
from cmarl_opt._model.observations import Observations, whole_state

from .nested import Level, LevelNames, opened

Per = Literal["state", "observation"]

_SINK = "done"
"""The state that `from_gymnasium` adds, which a learner on the original environment never saw."""


class Sheet(NamedTuple):
    """The rows for one step, or for all steps."""

    step: int | None
    axis: LevelNames
    rows: Any
    """In the order of `axis`. The last may be missing, if the choice there changes nothing."""
    played: Ints
    """[state], into `rows`."""


class RowFinder:
    """Finds the rows of one agent's table, or with no agent those of a joint table."""

    def __init__(
        self, game: Game, agent: int | None, observations: Observations | None, per: Per | None
    ) -> None:
        self.game, self.agent = game, agent
        choices = {"state": whole_state(game)}
        if observations is not None:
            choices["observation"] = observations
        self.options = [
            (LevelNames(noun, own.labels), own.seen)
            for noun, own in choices.items()
            if per in (None, noun) or len(choices) == 1
        ]

    def sheets(self, table: Any, by_step: bool, expected: str) -> Iterator[Sheet]:
        """One sheet per step, or a single one for a table that ignores the step."""
        count, steps = len(self.game.states), range(self.game.horizon or 1)
        level = opened(table)
        if by_step:
            tables = LevelNames("step", list(map(str, steps))).arranged(table, expected)
        elif steps[1:] and level and not level.keys and len(level.entries) == len(steps) * count:
            tables = [level.entries[t * count : (t + 1) * count] for t in steps]
        else:
            yield self._sheet(None, table, expected)
            return
        for step, own in enumerate(tables):
            with located(f"step {step}"):
                sheet = self._sheet(step, own, expected)
            yield sheet

    def _sheet(self, step: int | None, table: Any, expected: str) -> Sheet:
        level = opened(table) or Level(None, ())
        named = [option for option in self.options if level.keys and option[0].named(level.keys)]
        options = named or self.options
        for axis, played in options:
            if len(level.entries) == len(axis):
                return Sheet(step, axis, axis.arranged(level, expected), played)
        for axis, played in options:
            if len(level.entries) == len(axis) - 1 > 0 and self._ends_in_sink(axis, played):
                shorter = LevelNames(axis.noun, axis.names[:-1])
                return Sheet(step, axis, shorter.arranged(level, expected), played)
        options[0][0].arranged(table, expected)  # says what is wrong
        raise InputError(expected)

    def _ends_in_sink(self, axis: LevelNames, played: Ints) -> bool:
        if axis.names[-1] != _SINK or self.agent is None:
            return False
        game, m = self.game, self.agent
        for state in np.flatnonzero(played == len(axis) - 1).tolist():
            outcomes: dict[tuple[int, ...], object] = {}
            for joint, actions in enumerate(game.joint_actions):
                if all(mask[state, a] for mask, a in zip(game.action_masks, actions, strict=True)):
                    signals = range(len(game.constraints) + 1)
                    outcome = [signal_at(game, k, state, joint) for k in signals]
                    whole = outcome, next_points(game, state, joint)
                    if outcomes.setdefault(actions[:m] + actions[m + 1 :], whole) != whole:
                        return False
        return True
