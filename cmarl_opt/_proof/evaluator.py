"""A policy's values, as the checker derives them from potentials that are found here.

Potentials that are solved for in rationals give exact values. Where those would be too long,
floating-point ones give a narrow enclosure.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from cmarl_opt._base.budget import Budget, Stopped
from cmarl_opt._base.errors import InputError
from cmarl_opt._base.numbers import exact_text
from cmarl_opt._model.chain import Chain
from cmarl_opt._model.evaluation import Evaluation, evaluation
from cmarl_opt._model.floats import FloatGame, float_view
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import JointPolicy, Policy
from cmarl_opt._model.tables import floats

from .door import CheckedGame

_TRIFLING_SECONDS = 0.02
"""Exact values that cost this little are found even when the time is up."""
_WANTED_SECONDS = 5
"""What exact values may cost where an enclosure would do."""
_NEEDED_SECONDS = 120
"""What they may cost where an enclosure cannot tell whether a limit is met."""
_DIGITS = 15


class Evaluator:
    """Evaluates valid policies of one game, which the checker reads only once."""

    def __init__(self, game: Game, checked: CheckedGame | None = None) -> None:
        self.game = game
        self.checked = checked or CheckedGame(game)

    def evaluate(
        self, policy: Policy | JointPolicy, budget: Budget | None = None, *, insist: bool = False
    ) -> Evaluation:
        """Exact values if they are cheap, or needed, or insisted on and there is time."""
        budget = budget or Budget(math.inf)
        with suppress(Stopped):
            return self.exactly(policy, budget, math.inf if insist else _WANTED_SECONDS)
        enclosure = self._checked(policy, self._rounded_potentials(policy))
        if not enclosure.decided and budget.remaining > _WANTED_SECONDS:
            with suppress(Stopped):
                return self.exactly(policy, budget, _NEEDED_SECONDS)
        return enclosure

    def exactly(
        self, policy: Policy | JointPolicy, budget: Budget, seconds: float = _WANTED_SECONDS
    ) -> Evaluation:
        """Exact values, or `Stopped` if they would take more than `seconds` or than is left."""
        affordable = 0 if budget.over else min(seconds, budget.remaining)
        effort = Budget(math.inf)
        effort.allowance = 1e6 * max(affordable, _TRIFLING_SECONDS)
        play = policy.table if isinstance(policy, JointPolicy) else policy
        potentials = Chain(self.game, play, budget=effort).state_values()
        result = self._checked(policy, [list(map(exact_text, row)) for row in potentials])
        if not result.exact:
            raise AssertionError("the checker did not confirm an exact evaluation")
        return result

    @cached_property
    def tables(self) -> FloatGame:
        """The game in floating point, on the reachable points."""
        game = self.game
        if not game.horizon and float(game.discount) == 1:
            raise InputError("the discount is too near 1 for floating point")
        unscaled = [0] * (len(game.constraints) + 1)
        return float_view(game, game.reachable_points, unscaled, floats(game.floors))

    def _rounded_potentials(self, policy: Policy | JointPolicy) -> list[list[str]]:
        """Rounding to decimals recovers a potential that is 0 or constant, as at a tight limit."""
        points, potentials = self.game.reachable_points.tolist(), []
        tables = [policy.table] if isinstance(policy, JointPolicy) else policy
        joint = self.tables.joint([np.array([t[x] for x in points], float) for t in tables])
        for values in self.tables.state_values(joint):
            size = max(float(np.abs(values).max()), 1e-280)
            if not math.isfinite(size):
                raise InputError("a value is too large for floating point; use larger units")
            exponent = math.floor(math.log10(size)) + 1 - _DIGITS
            digits = np.zeros(self.game.point_count, np.int64)
            digits[points] = np.rint(values / 10.0**exponent)
            potentials.append([f"{n}e{exponent}" for n in digits.tolist()])
        return potentials

    def _checked(self, policy: Policy | JointPolicy, potentials: Sequence[list[str]]) -> Evaluation:
        joint = isinstance(policy, JointPolicy)
        tables = [policy.to_json()] if joint else policy.to_json()
        return evaluation(self.game, self.checked.policy_values(tables, potentials, joint=joint))
