"""From arrays to a certified gap."""

import numpy as np

import cmarl_opt

transitions = np.zeros((2, 2, 2, 2))  # [state, first agent, second agent, next state]
transitions[..., 1] = 1  # The air turns polluted ...
transitions[:, 0, 0] = [1, 0]  # ... unless both factories are clean.
reward = np.array([[[2, 3], [3, 4]], [[-2, -1], [-1, 0]]])
budget = cmarl_opt.at_most(12, np.array([[[2, 1], [1, 0]]] * 2), name="spending")
game = cmarl_opt.from_arrays(
    transitions,
    reward,
    layout="SAS",
    actions=(2, 2),
    discount=0.9,
    initial=[0.5, 0.5],
    constraints=[budget],
)
print(cmarl_opt.solve(game))
