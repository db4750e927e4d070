"""Scale the reward by what is at stake, where the largest number is a penalty that can be avoided.

Otherwise the rewards that matter would sink below the resolution of floating point, and every
node would have to be solved exactly.
"""

import math

import numpy as np

from cmarl_opt._base.budget import Budget
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._search import settings
from cmarl_opt._search.scaling import Scaling

from .root import RootSolver


def scaled_to_the_stakes(space: PolicySpace, budget: Budget) -> Scaling:
    scaling = Scaling(space)
    rewards = scaling.view.signals[0][scaling.view.available]
    least = max(rewards.max(), np.abs(rewards[rewards != 0]).min(initial=1))
    if not 1e-200 < least < -rewards.min() / settings.OUTSIZE_PENALTY or scaling.per_step < 1e-9:
        return scaling
    occupation = RootSolver(scaling, lambda _: max(least, 1e-12), budget).blend.occupation
    stakes = max(least, np.abs(occupation * scaling.view.signals[0]).sum())
    if not stakes < -rewards.min() / settings.OUTSIZE_PENALTY:
        return scaling
    scaling = Scaling(space, scaling.exponents[0] + round(math.log10(stakes)))
    table = scaling.view.signals[0]
    np.maximum(table, min(table[occupation > 0].min(), settings.HARSHEST_PENALTY), out=table)
    return scaling
