"""Train independent Lagrangian learners through PettingZoo, then audit what they learnt.

Each agent runs REINFORCE on its own softmax table, and the multipliers descend on sampled slack.
This needs the `rl` extra.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

import cmarl_opt

game = cmarl_opt.load("pollution-tax")
env = cmarl_opt.to_pettingzoo(game, max_steps=50)
discounts = float(game.discount) ** np.arange(env.max_steps)
(budget,) = game.constraints
random = np.random.default_rng(0)
logits = {agent.name: np.zeros((len(game.states), len(agent.actions))) for agent in game.agents}


def act(agent: str, observation: dict[str, Any]) -> Any:
    return softmax(logits[agent][observation["observation"]])


def episode(seed: int) -> tuple[list[Any], Any, Any]:
    """Each step's observations and actions, and the team's discounted rewards and costs."""
    observations, _ = env.reset(seed=seed)
    steps, rewards, costs = [], [], []
    while env.agents:
        actions = {a: random.choice(2, p=act(a, seen)) for a, seen in observations.items()}
        steps.append((observations, actions))
        observations, earned, _, _, infos = env.step(actions)
        rewards.append(np.mean(list(earned.values())))
        costs.append(np.mean([info["signals"][budget.name] for info in infos.values()]))
    return steps, discounts * rewards, discounts * costs


multiplier, baseline = 0.0, np.zeros(env.max_steps)
for seed in range(400):
    steps, rewards, costs = episode(seed)
    returns = np.cumsum((rewards - multiplier * costs)[::-1])[::-1]
    for (observations, actions), advantage in zip(steps, returns - baseline, strict=True):
        for agent, seen in observations.items():
            score = np.eye(2)[actions[agent]] - act(agent, seen)
            logits[agent][seen["observation"]] += 0.02 * advantage * score
    baseline += 0.1 * (returns - baseline)
    multiplier = max(0.0, multiplier + 0.005 * (costs.sum() - float(budget.limit)))

print(cmarl_opt.audit(game, cmarl_opt.tabulate(game, act), multipliers=[multiplier]))
