"""What a learner is shown, which is just what a policy of its class may depend on."""

from typing import Any

import numpy as np

from cmarl_opt._model.observations import local_observations, whole_state
from cmarl_opt._model.policy_class import PolicySpace


class Observer:
    def __init__(self, space: PolicySpace) -> None:
        game = self.game = space.game
        local = space.policy_class.local
        self.observations = (
            local_observations(game) if local else [whole_state(game)] * len(game.agents)
        )
        self.shows_step = bool(game.horizon) and not space.policy_class.stationary

    def observation(self, agent: int, state: int, step: int) -> dict[str, Any]:
        shown = {
            "observation": np.int64(self.observations[agent].seen[state]),
            "action_mask": self.game.action_masks[agent][state].astype(np.int8),
        }
        return shown | {"step": np.int64(step)} if self.shows_step else shown
