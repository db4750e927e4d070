"""What an imported game remembers of its simulator, for the way back."""

import enum
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._model.game import Agent, Game

from .simulator import Identity, Simulator
from .table import Found
from .values import plain


@dataclass(frozen=True, eq=False, repr=False)
class Link:
    states: tuple[str, ...]
    agents: tuple[Agent, ...]
    names: list[Any]
    """The agents, as the simulator knows them."""
    observations: list[dict[int, Any]]
    """[agent][state], as the simulator gave them, wherever the agent has a choice."""
    actions: list[dict[Hashable, str]]
    """[agent]: the game's name for each of the simulator's actions."""
    numbers: dict[Identity, int]
    simulator: Simulator | None

    @classmethod
    def of(cls, game: Game, simulator: Simulator, states: Sequence[Found]) -> "Link":
        interface = simulator.interface
        observations: list[dict[int, Any]] = [{} for _ in game.agents]
        for s, state in enumerate(states):
            for m, seen in enumerate(interface.observations(state.observation)):
                if len(state.identity.sight.actions[m]) > 1:
                    observations[m][s] = seen
        actions = [
            {plain(action): str(plain(action)) for action in own} for own in interface.actions
        ]
        numbers = {state.identity: s for s, state in enumerate(states)}
        return cls(
            game.states, game.agents, interface.names, observations, actions, numbers, simulator
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A game that is sent to a worker leaves the live environment behind."""
        return Link, tuple(vars(replace(self, numbers={}, simulator=None)).values())

    def by_name(self, m: int, answer: Any) -> Any:
        """An answer of a user's policy, with the simulator's actions turned into their names."""
        if (name := self._name(m, answer)) is not None:
            return name
        if isinstance(answer, Mapping):
            return {self._known(m, action): chance for action, chance in answer.items()}
        return answer if np.ndim(answer) else self._known(m, answer)

    def _known(self, m: int, action: Any) -> str:
        if (name := self._name(m, action)) is None:
            raise InputError(f"the simulator has no action {brief(action)}")
        return name

    def _name(self, m: int, answer: Any) -> str | None:
        value = plain(answer.value if isinstance(answer, enum.Enum) else answer)
        if isinstance(value, tuple) and len(value) == 1 and value not in self.actions[m]:
            (value,) = value  # a batch of one
        if isinstance(value, str) and value in self.agents[m].actions:
            return value
        return self.actions[m].get(value)


def link_of(game: Game) -> Link | None:
    """None if the game was not imported, or has other states or observations since."""
    link = game.origin
    fits = isinstance(link, Link) and link.states == game.states and link.agents == game.agents
    return link if isinstance(link, Link) and fits else None
