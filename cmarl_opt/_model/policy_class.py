"""Classes of policies: which points there are, and which row each agent plays at each.

A *row* is one distribution over an agent's actions. In the default class, agent m has a row of its
own at each point (t, s). Three words *tie* rows together, and the fourth restricts them:

    local          s is replaced by the agent's label for it
    shared         m is dropped
    stationary     t is dropped
    deterministic  every row is a single action
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmarl_opt._base.arrays import Flags, Ints
from cmarl_opt._base.errors import InputError, brief, unknown

from .game import Game

WORDS = ("local", "shared", "stationary", "deterministic")

Policies = str | Iterable[str]
"""A class as a user names it: `["local", "shared"]` or `"local,shared"`."""


@dataclass(frozen=True)
class PolicyClass:
    local: bool = False
    shared: bool = False
    stationary: bool = False
    deterministic: bool = False

    @classmethod
    def named(cls, policies: Policies | None) -> "PolicyClass":
        if isinstance(policies, str):
            policies = filter(None, map(str.strip, policies.split(",")))
        if not isinstance(policies, Iterable | None):
            raise InputError(f"policies: expected a list of words, not {brief(policies)}")
        words = list(map(str, () if policies is None else policies))
        for word in words:
            if word not in WORDS:
                raise unknown("class of policies", word, WORDS)
        return cls(**dict.fromkeys(words, True))

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for word in WORDS if getattr(self, word))

    @property
    def tied(self) -> bool:
        return self.local or self.shared or self.stationary


class PolicySpace:
    """The policies of one class in one game."""

    def __init__(self, game: Game, policies: Policies | None = ()) -> None:
        words = PolicyClass.named(policies).words
        self.game = game
        self.policy_class = PolicyClass.named(
            word for word in words if word != "stationary" or game.episodic
        )
        if self.policy_class.local and not any(agent.observes for agent in game.agents):
            raise InputError(
                "policies: 'local' needs observations, and no agent of this game has `observes`"
            )
        if self.policy_class.local or self.policy_class.shared:
            self._check_availability()

    @property
    def words(self) -> tuple[str, ...]:
        return self.policy_class.words

    @property
    def points(self) -> Ints:
        """The points that some policy reaches, in order."""
        return self.game.reachable_points

    @cached_property
    def rows(self) -> Ints:
        """[agent, point]: the number of the row played, at every point, reachable or not."""
        steps = np.arange(self.game.step_count) * (not self.policy_class.stationary)
        rows = steps[:, None] * (self._state_rows.max() + 1) + self._state_rows[:, None, :]
        return np.asarray(rows.reshape(len(rows), -1))

    @cached_property
    def first_uses(self) -> Ints:
        """[row, (agent, point)]: a place where each row is played."""
        _, places = np.unique(self.rows, return_index=True)
        return np.transpose(np.unravel_index(places, self.rows.shape))

    @cached_property
    def available(self) -> Flags:
        """[row, action], padded with False to the longest list of actions."""
        agents, points = self.first_uses.T
        return np.asarray(self._masks[agents, points % len(self.game.states)])

    def labels(self, agent: int) -> tuple[str, ...]:
        """What the agent's policy may depend on in each state."""
        observes = self.game.agents[agent].observes
        return observes if observes and self.policy_class.local else self.game.states

    @cached_property
    def _state_rows(self) -> Ints:
        """[agent, state]: the rows of one step, numbered in order of first use."""
        agents, states = len(self.game.agents), len(self.game.states)
        if not self.policy_class.local:
            owners = np.arange(agents) * (not self.policy_class.shared)
            return owners[:, None] * states + np.arange(states)
        # An agent that sees the state has the state's index as its label, which no text equals.
        numbers: dict[tuple[int, str | int], int] = {}
        return np.array(
            [
                [
                    numbers.setdefault((0 if self.policy_class.shared else m, label), len(numbers))
                    for label in agent.observes or range(states)
                ]
                for m, agent in enumerate(self.game.agents)
            ]
        )

    @cached_property
    def _masks(self) -> Flags:
        """[agent, state, action]"""
        game = self.game
        masks = np.zeros((len(game.agents), len(game.states), max(game.action_counts)), bool)
        for own, mask in zip(masks, game.action_masks, strict=True):
            own[:, : mask.shape[1]] = mask
        return masks

    def _check_availability(self) -> None:
        rows = self._state_rows.ravel()
        first = np.unique(rows, return_index=True)[1][rows]
        masks = self._masks.reshape(len(rows), -1)
        counts = np.repeat(self.game.action_counts, len(self.game.states))
        clashes = (masks != masks[first]).any(axis=1) | (counts != counts[first])
        for place in np.flatnonzero(clashes)[:1].tolist():
            one, other = (
                self.game.place_name(*divmod(own, len(self.game.states)))
                for own in (first[place], place)
            )
            raise InputError(
                f"policies {','.join(self.words)}: {one} and {other} would play the same "
                "distribution, but have different actions available; give them the same actions, "
                "or different labels"
            )
