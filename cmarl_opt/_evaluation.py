"""Exact values of a policy.

A policy turns the game into a Markov chain P with signals r_k. The state values u_k solve
(I − γP) u_k = r_k in rationals; the checker then derives V_k from them, so every value here is
one that it accepted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from flint import fmpq, fmpq_mat

from . import checker
from ._formats.game_writer import game_document
from ._formats.storage import GameSource, as_game
from ._game import Game, Sense
from ._numbers import ZERO, exact_text, from_flint, to_flint
from ._policy import JointPolicy, Policy, Table, as_policy, joint_table

QUICK_EXACT_STATES = 300
"""Up to this many states, a policy is evaluated exactly in a fraction of a second."""


@dataclass(frozen=True)
class ConstraintValue:
    """A constraint under one policy, in the user's own sign. `slack` is ≥ 0 where it is met."""

    name: str
    sense: Sense
    limit: Fraction
    value: Fraction
    slack: Fraction

    def to_json(self) -> dict[str, str]:
        numbers = {self.sense: self.limit, "value": self.value, "slack": self.slack}
        return {"name": self.name} | {key: exact_text(value) for key, value in numbers.items()}


@dataclass(frozen=True)
class Evaluation:
    """A policy's exact discounted reward, and how it stands with each constraint."""

    value: Fraction
    constraints: tuple[ConstraintValue, ...]

    @property
    def violation(self) -> Fraction:
        """The largest amount by which a limit is missed; 0 if none is."""
        return max([ZERO, *(-c.slack for c in self.constraints)])

    @property
    def feasible(self) -> bool:
        return not self.violation

    def to_json(self) -> dict[str, Any]:
        return {
            "feasible": self.feasible,
            "value": exact_text(self.value),
            "violation": exact_text(self.violation),
            "constraints": [c.to_json() for c in self.constraints],
        }


def evaluate(game: GameSource, policy: object) -> Evaluation:
    """The exact values of `policy[agent][state][action]`, or of a `JointPolicy`."""
    game = as_game(game)
    return Evaluator(game).evaluate(as_policy(game, policy))


def occupation_measure(game: GameSource, policy: object) -> Table:
    """ν[state][joint action] = (1−γ) Σ_t γ^t Pr(s_t = state, a_t = joint action), in rationals."""
    game = as_game(game)
    table = joint_table(as_policy(game, policy))
    visits = Chain(game, table).visits()
    return tuple(tuple(visits[s] * share for share in row) for s, row in enumerate(table))


class Evaluator:
    """Evaluates valid policies of one game, which the checker reads only once."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.document = game_document(game)
        self.checked = checker.read_game(self.document)

    def evaluate(self, policy: Policy | JointPolicy) -> Evaluation:
        potentials = Chain(self.game, joint_table(policy)).state_values()
        bounds = self.bounds(policy, [[exact_text(u) for u in row] for row in potentials])
        if any(low != high for low, high in bounds):
            raise AssertionError("the checker did not confirm an exact evaluation")
        return evaluation(self.game, [Fraction(low) for low, _ in bounds])

    def bounds(self, policy: Policy | JointPolicy, potentials: object) -> list[checker.Bounds]:
        """What the checker derives about V_0 … V_K from any potentials, given as text."""
        if isinstance(policy, JointPolicy):
            game = checker.single_agent(self.checked)
            return checker.policy_values(game, [policy.to_json()], potentials)
        return checker.policy_values(self.checked, policy.to_json(), potentials)


def evaluation(game: Game, values: Sequence[Fraction]) -> Evaluation:
    """Put V_0 … V_K, in which `at_most` signals are negated, back into the user's terms."""
    constraints = tuple(
        ConstraintValue(c.name, c.sense, c.limit, c.sign * value, value - c.sign * c.limit)
        for c, value in zip(game.constraints, values[1:], strict=True)
    )
    return Evaluation(values[0], constraints)


class Chain:
    """The Markov chain of a joint table, on the states it reaches or else on `everywhere`."""

    def __init__(self, game: Game, table: Table, *, everywhere: bool = False) -> None:
        self.game = game
        self.states = list(range(len(table))) if everywhere else [s for s, _ in game.initial]
        position = {state: i for i, state in enumerate(self.states)}
        self.played: list[list[tuple[int, fmpq]]] = []
        for state in self.states:
            cells = enumerate(table[state], state * game.joint_count)
            self.played.append([(cell, to_flint(share)) for cell, share in cells if share])
            for cell, _ in self.played[-1]:
                for successor, _ in game.transitions[cell]:
                    if successor not in position:
                        position[successor] = len(self.states)
                        self.states.append(successor)

        discount = to_flint(game.discount)
        self.matrix = fmpq_mat(len(self.states), len(self.states))  # I − γP
        for i, cells_played in enumerate(self.played):
            self.matrix[i, i] = 1
            for cell, share in cells_played:
                for successor, p in game.transitions[cell]:
                    self.matrix[i, position[successor]] -= discount * share * to_flint(p)

    def state_values(self) -> list[list[Fraction]]:
        """u_k[state] for k = 0 … K, with `at_most` signals negated; 0 outside the chain."""
        signals = [
            [sum((p * to_flint(r[cell]) for cell, p in cells), fmpq()) for r in self.game._signals]
            for cells in self.played
        ]
        return self._by_state(self.matrix.solve(fmpq_mat(signals)))

    def visits(self) -> list[Fraction]:
        """The discounted share of time in each state."""
        start = dict(self.game.initial)
        inflow = [[to_flint((1 - self.game.discount) * start.get(s, 0))] for s in self.states]
        return self._by_state(self.matrix.transpose().solve(fmpq_mat(inflow)))[0]

    def _by_state(self, solution: fmpq_mat) -> list[list[Fraction]]:
        columns = [[ZERO] * len(self.game.states) for _ in range(solution.ncols())]
        for k, column in enumerate(columns):
            for i, state in enumerate(self.states):
                column[state] = from_flint(solution[i, k])
        return columns
