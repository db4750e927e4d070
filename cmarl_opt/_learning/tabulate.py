"""Turn a trained policy, which is a function of observations, into a table."""

from collections.abc import Callable
from copy import copy
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.errors import InputError, brief, located
from cmarl_opt._base.options import count_option
from cmarl_opt._formats.naming import Names
from cmarl_opt._formats.nested import opened, plain
from cmarl_opt._formats.policy_reader import read_product
from cmarl_opt._formats.storage import GameSource, as_space
from cmarl_opt._model.policy import ByState, Policy, presented
from cmarl_opt._model.policy_class import Policies

from .observer import Observer


def tabulate(
    game: GameSource,
    act: Callable[[str, Any], Any],
    *,
    samples: int = 1,
    policies: Policies = (),
    flat: bool = False,
) -> Policy:
    """Ask `act(agent's name, observation)` about everything that `to_pettingzoo` could show it.

    It answers with the action probabilities, in order or as `{action: probability}`, or with one
    action. If it samples that action, pass `samples` to estimate each row from that many calls;
    agents that are `shared` then use the same estimate. `policies` and `flat` are as in
    `to_pettingzoo`.
    """
    space, samples = as_space(game, policies), count_option("samples", samples)
    if not callable(act):
        raise InputError(f"act: expected a function of (agent, observation), not {brief(act)}")
    game, observer = space.game, Observer(space, flat)
    pooled = space.policy_class.shared and samples > 1
    answers: dict[tuple[int, int], Any] = {}

    def row(m: int, point: int) -> Any:
        if (key := (0 if pooled else m, int(space.rows[m, point]))) not in answers:
            agent, (step, state) = game.agents[m], divmod(point, len(game.states))
            with located(f"agent {brief(agent.name)}, state {brief(game.states[state])}"):
                answers[key] = _probabilities(
                    lambda: act(agent.name, observer.observation(m, state, step)),
                    Names("action", agent.actions),
                    samples,
                )
        return answers[key]

    tables = [[row(m, x) for x in range(game.point_count)] for m in range(len(game.agents))]
    return presented(game, read_product(space, ByState(tables)))


def _probabilities(ask: Callable[[], Any], actions: Names, samples: int) -> Any:
    if level := opened(answer := ask()):
        return level._replace(entries=copy(level.entries))  # `act` may reuse its array.
    drawn = [answer, *(ask() for _ in range(samples - 1))]
    counts = np.bincount([actions.position(plain(a)) for a in drawn], minlength=len(actions))
    return [Fraction(count, samples) for count in counts.tolist()]
