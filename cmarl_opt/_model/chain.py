"""Exact values of a policy.

A policy turns the game into a Markov chain P over points, with signals r_k. The values u_k solve
(I − γP) u_k = r_k in rationals. With a horizon every move leads to a later point, so backward
induction solves that without a matrix.
"""

from collections import defaultdict
from fractions import Fraction
from math import lcm
from typing import NamedTuple

from flint import fmpq, fmpq_mat

from cmarl_opt._base.budget import Budget
from cmarl_opt._base.limits import check_limit
from cmarl_opt._base.numbers import ZERO, from_flint, to_flint

from .game import Game
from .policy import Policy, PolicyTable, Row

QUICK_EXACT_STATES = 300
"""Up to this many states, a policy is evaluated exactly in a fraction of a second."""

MAX_EXACT_STATES = 10_000
"""Without a horizon, exact values need a dense matrix over the states that the policy reaches."""


def next_points(game: Game, point: int, joint: int) -> list[tuple[int, Fraction]]:
    """Where a joint action leads, and how likely each place is. The last step leads nowhere."""
    if (first := game.first_point_after(point)) is None:
        return []
    cell = point % len(game.states) * game.joint_count + joint
    return [(first + s, p) for s, p in game.transitions[cell]]


def signal_at(game: Game, k: int, point: int, joint: int) -> Fraction:
    """r_k, negated if its constraint is `at_most`."""
    return game.signal_tables[k][point % len(game.states) * game.joint_count + joint]


class _Cell(NamedTuple):
    moves: list[tuple[int, fmpq]]
    """(next state, γ × its probability)"""
    signals: list[fmpq]


class Chain:
    """The Markov chain of a policy or joint table, on the points it reaches or on `everywhere`.

    A `budget` is charged, point by point, for solving the chain and checking the answer. So one
    that is too dear raises `Stopped` early, and before any of that work is done.
    """

    def __init__(
        self,
        game: Game,
        play: Policy | PolicyTable,
        *,
        everywhere: bool = False,
        budget: Budget | None = None,
    ) -> None:
        self.game = game
        self._moves: dict[int, dict[int, fmpq]] = {}  # γP, as {point: {next point: entry}}
        self._signals: dict[int, list[fmpq]] = {}
        self._cells: dict[int, _Cell] = {}
        forecast = _Forecast(game)
        pending = list(range(game.point_count)) if everywhere else [s for s, _ in game.initial]
        while pending:
            if (point := pending.pop()) in self._moves:
                continue
            rows = [table[point] for table in play] if isinstance(play, Policy) else [play[point]]
            played = _joint_shares(rows)
            self._play(point, played)
            pending += self._moves[point]
            if budget:
                budget.spend(forecast.added(point, len(played), self._moves[point]))
        self.points = sorted(self._moves)

    def state_values(self) -> list[list[Fraction]]:
        """u_k[point] for k = 0 … K, with `at_most` signals negated; 0 outside the chain."""
        if not self.game.episodic:
            signals = fmpq_mat([self._signals[point] for point in self.points])
            return self._by_point(self._matrix().solve(signals).tolist())
        values: dict[int, list[fmpq]] = {}
        for point in reversed(self.points):
            moves = self._moves[point].items()
            values[point] = [
                sum((p * values[following][k] for following, p in moves), now)
                for k, now in enumerate(self._signals[point])
            ]
        return self._by_point([values[point] for point in self.points])

    def visits(self) -> list[Fraction]:
        """The discounted share of time at each point. The shares sum to 1."""
        shares = dict.fromkeys(self.points, fmpq())
        shares |= {s: to_flint(p / self.game.total_discount) for s, p in self.game.initial}
        if not self.game.episodic:
            inflow = fmpq_mat([[share] for share in shares.values()])
            return self._by_point(self._matrix().transpose().solve(inflow).tolist())[0]
        for point in self.points:
            for following, p in self._moves[point].items():
                shares[following] += p * shares[point]
        return self._by_point([[share] for share in shares.values()])[0]

    def _play(self, point: int, played: list[tuple[int, fmpq]]) -> None:
        state, first = point % len(self.game.states), self.game.first_point_after(point)
        cells = [(self._cell(state, joint), share) for joint, share in played]
        moves: dict[int, fmpq] = defaultdict(fmpq)
        if first is not None:
            for cell, share in cells:
                for successor, p in cell.moves:
                    moves[first + successor] += share * p
        self._moves[point] = moves
        self._signals[point] = [
            sum([share * cell.signals[k] for cell, share in cells if cell.signals[k]], fmpq())
            for k in range(len(self.game.constraints) + 1)
        ]

    def _cell(self, state: int, joint: int) -> _Cell:
        game, number = self.game, state * self.game.joint_count + joint
        if number not in self._cells:
            discount = to_flint(game.discount)
            self._cells[number] = _Cell(
                [(successor, discount * to_flint(p)) for successor, p in game.transitions[number]],
                [to_flint(table[number]) for table in game.signal_tables],
            )
        return self._cells[number]

    def _matrix(self) -> fmpq_mat:
        """I − γP"""
        check_limit(len(self.points), MAX_EXACT_STATES, "states for exact values")
        position = {point: i for i, point in enumerate(self.points)}
        matrix = fmpq_mat(len(position), len(position))
        for point, i in position.items():
            matrix[i, i] = 1
            for following, p in self._moves[point].items():
                matrix[i, position[following]] -= p
        return matrix

    def _by_point(self, rows: list[list[fmpq]]) -> list[list[Fraction]]:
        """Each column of `rows`, spread over all the game's points."""
        columns = [[ZERO] * self.game.point_count for _ in rows[0]]
        for point, row in zip(self.points, rows, strict=True):
            for column, entry in zip(columns, row, strict=True):
                column[point] = from_flint(entry)
        return columns


def _joint_shares(rows: list[Row]) -> list[tuple[int, fmpq]]:
    """The joint actions that are played when each of `rows` is drawn from, and their chances."""
    played = [(0, fmpq(1))]
    for row in rows:
        own = [(action, to_flint(share)) for action, share in enumerate(row) if share]
        played = [(joint * len(row) + a, p * q) for joint, p in played for a, q in own]
    return played


class _Forecast:
    """The work, in microseconds, of finding and checking exact values. It grows with their length.

    By Cramer's rule a value's denominator has the bits of all the rows' denominators together.
    With a horizon, the rows of one step count as one.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.denominators: dict[int, int] = defaultdict(lambda: 1)
        self.bits = self.points = self.entries = self.played = 0
        self.work = 0.0

    def added(self, point: int, played: int, moves: dict[int, fmpq]) -> float:
        """How much one more point adds."""
        group = point // len(self.game.states) if self.game.episodic else point
        before = self.denominators[group]
        self.denominators[group] = lcm(before, *(int(p.denominator) for p in moves.values()))
        self.bits += self.denominators[group].bit_length() - before.bit_length()
        self.points, self.entries = self.points + 1, self.entries + len(moves)
        self.played += played

        bits = self.bits if self.game.episodic else self.bits + self.points
        solving = 2e-3 * self.entries if self.game.episodic else 1.5e-4 * self.points**2
        per_signal = 20.0 * self.points + 3 * (self.entries + self.played)
        per_signal += bits * (solving + 1.2e-5 * self.points * bits)
        charged, self.work = self.work, (len(self.game.constraints) + 1) * per_signal
        return self.work - charged
