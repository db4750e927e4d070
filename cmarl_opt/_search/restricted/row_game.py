"""The scaled game as a function of a class's rows.

A policy's *gains* are its value and then the slack of each constraint, all scaled and per step.
So its Lagrangian at `weights` = (w, λ_1 … λ_K) is weights · gains.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats, Ints
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._search import settings
from cmarl_opt._search.scaling import EPSILON, Scaling

from .merging import Merged, merged, unmerged


class Derivatives(NamedTuple):
    gains: Floats
    gradients: Floats
    """[k, row, action], up to a constant in each row"""
    visits: Floats
    """[row]: how often it is played in a step"""


class RowGame:
    """Points and rows that no policy reaches are left out, and the others numbered from 0."""

    def __init__(self, space: PolicySpace) -> None:
        self.space, self.scaling = space, Scaling(space)
        self.view = self.scaling.view
        self.deterministic = space.policy_class.deterministic
        played = space.rows[:, space.points]
        self.class_rows, first_places, numbers = np.unique(played, True, True)
        self.rows: Ints = numbers.reshape(played.shape)
        """[agent, point]"""
        self.first_uses: Ints = np.transpose(np.unravel_index(first_places, played.shape))
        """[row, (agent, point)]"""
        self.available: Flags = space.available[self.class_rows]
        """[row, action]"""
        self.freedom = int(self.available.sum()) - len(self.available)
        """The number of free probabilities."""
        self.per_step = self.scaling.per_step
        self.offsets = np.concatenate([[0.0], self.scaling.step_limits])
        """Values per step, less these, are gains."""
        self.missable: Ints = 1 + np.flatnonzero(
            [self._can_miss(k) for k in range(1, len(self.offsets))]
        )
        """The k of the constraints that some policy might miss."""

    def tables(self, rows: Any) -> list[Any]:
        """[agent][point, action]"""
        return [rows[own, :n] for own, n in zip(self.rows, self.view.action_counts, strict=True)]

    def summed(self, tables: Iterable[Floats]) -> Floats:
        """[row, action]: the sum of [agent][point, action] over the uses of each row."""
        padded = np.zeros((*self.rows.shape, self.available.shape[1]))
        for own, table in zip(padded, tables, strict=True):
            own[:, : table.shape[1]] = table
        sums = np.bincount(self._places, padded.ravel(), self.available.size)
        return np.asarray(sums, float).reshape(self.available.shape)

    def normalised(self, weights: Floats) -> Floats:
        """The rows in proportion to `weights`; uniform where those are of no use."""
        kept = np.where(self.available & (weights > 0), weights, 0.0)
        kept = np.where(kept.any(axis=1, keepdims=True), kept, self.available)
        return np.asarray(kept / kept.sum(axis=1, keepdims=True))

    def pure(self, scores: Floats) -> Floats:
        """The rows that play the available action with the highest score."""
        best = np.where(self.available, scores, -np.inf).argmax(axis=1)
        return np.asarray(best[:, None] == np.arange(scores.shape[1]), float)

    def gains(self, rows: Floats) -> Floats:
        return np.asarray(self.per_step * self.view.values(self.tables(rows)) - self.offsets)

    def derivatives(self, rows: Floats) -> Derivatives:
        view, tables = self.view, self.tables(rows)
        joint = view.joint(tables)
        solver = view.chain_solver(joint)
        values = solver.solve(np.einsum("ksa,sa->sk", view.signals, joint)).T
        visits = solver.solve(self.per_step * view.initial, transposed=True)
        advantages = (view.action_values(values) - values[:, :, None]) * visits[:, None]
        signals, points, _ = advantages.shape

        # Average out the agents after m, and then those before.
        own = np.zeros((signals, *self.rows.shape, rows.shape[1]))
        before = [np.ones((points, 1))]
        for table in tables[:-1]:
            before.append(view.joint([before[-1], table]))
        for m, table in reversed(list(enumerate(tables))):
            advantages = advantages.reshape(signals, points, -1, table.shape[1])
            own[:, m, :, : table.shape[1]] = (before[m][:, None, :] @ advantages)[:, :, 0]
            advantages = advantages @ table[:, :, None]
        places = (np.arange(signals)[:, None] * rows.size + self._places).ravel()
        sums = np.bincount(places, own.ravel(), signals * rows.size)
        gains = self.per_step * (values @ view.initial) - self.offsets
        by_row = np.bincount(self.rows.ravel(), np.tile(visits, len(tables))).astype(float)
        return Derivatives(gains, np.reshape(sums, (signals, *rows.shape)), by_row)

    @cached_property
    def alike_signals(self) -> list[list[int]]:
        """[k]: the signals whose gain is k's under every policy, as with one budget per agent.

        Gains are rational functions of the rows, so those that agree at random rows always do.
        """
        alike = [[k] for k in range(len(self.offsets))]
        if self.space.policy_class.shared and len(ks := self.missable) > 1:
            draws = np.random.default_rng(0).uniform(0.5, 1.5, self.available.shape)
            gains, offsets = self.gains(self.normalised(draws))[ks], self.offsets[ks]
            noise = settings.ALIKE_GAINS
            for k, gain, offset in zip(ks.tolist(), gains, offsets, strict=True):
                same = (offsets == offset) & (np.abs(gains - gain) <= noise * abs(gain + offset))
                alike[k] = sorted({k, *ks[same].tolist()})
            if any(alike[other] != own for own in alike for other in own):
                return [[k] for k in range(len(alike))]
        return alike

    def evened(self, weights: Sequence[Any]) -> list[Any]:
        """Weights with the same Lagrangian, which are equal for signals that are alike."""
        return [sum(weights[k] for k in alike) / len(alike) for alike in self.alike_signals]

    @cached_property
    def merged(self) -> Merged:
        """Only agents that share a policy can stand for each other."""
        if not self.space.policy_class.shared:
            return unmerged(self.view, self.rows)
        return merged(self.view, self.rows, self.alike_signals)

    def rounding_error(self, size: Floats | float) -> Any:
        """A bound on the error of a sum, as in a leaf's bound, whose terms add up to `size`."""
        return 2 * EPSILON * self._longest_sum * size

    def _can_miss(self, k: int) -> bool:
        """Whether some step gives less than the limit's share. A near tie is decided exactly."""
        view, game = self.view, self.space.game
        if abs(shortfall := self.offsets[k] - view.signals[k, view.available].min()) > 1e-12:
            return bool(shortfall > 0)
        cells = game.cells_at(self.space.points)[view.available.ravel()]
        return game.floors[k - 1] > game.total_discount * min(
            game.signal_tables[k].take(cells).values
        )

    @cached_property
    def _places(self) -> Ints:
        """For each agent, point and action, the flat position of its row's entry."""
        actions = self.available.shape[1]
        return np.ravel(self.rows[:, :, None] * actions + np.arange(actions))

    @cached_property
    def _longest_sum(self) -> int:
        view = self.view
        successors = int(np.diff(view.sparse_rows.indptr).max())
        starts = int(self.per_step * np.count_nonzero(view.initial))
        joints = 0 if self.deterministic else view.available.shape[1]
        return successors + starts + joints + len(view.signals) + len(self.rows) + 8
