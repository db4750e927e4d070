"""Small, awkward games for `stress.py`, with exact values that owe nothing to the package."""

import math
import random
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, product
from math import prod
from typing import Any

import cmarl_opt

DISCOUNTS = ("0", "0.3", "0.5", "0.9", "0.99", "0.9999")
SHAPES = ((2,), (3,), (2, 2), (2, 2), (2, 2), (2, 3), (3, 3), (2, 2, 2))
MANY_ACTIONS = ((17,), (12, 2), (8, 8), (16, 16))

Vector = list[Fraction]
Rows = dict[Hashable, Vector]
"""A policy of a class: one distribution for each of the class's rows."""


@dataclass(frozen=True)
class Case:
    """A game and a class of policies."""

    shape: tuple[int, ...]
    transitions: list[list[Vector]]  # [state][joint action][next state]
    signals: list[list[Vector]]  # [k][state][joint action]; the reward is k = 0
    units: Vector  # [k]: the size of a signal's ordinary entries
    signs: list[int]  # [constraint]: 1 for at_least, and −1 for at_most
    limits: Vector
    initial: Vector
    discount: Fraction
    horizon: int | None
    labels: list[list[str]]  # [agent][state]
    state_names: list[int]
    action_names: dict[int, list[int]]  # by the number of actions
    words: tuple[str, ...]

    def game(self) -> cmarl_opt.Game:
        senses = {1: cmarl_opt.at_least, -1: cmarl_opt.at_most}
        constraints = zip(self.signs, self.limits, self.signals[1:], strict=True)
        actions = [self.action_names[count] for count in self.shape]
        states = {name: s for s, name in enumerate(self.state_names)}
        joints = {joint: j for j, joint in enumerate(product(*actions))}

        def reading(table: list[Any]) -> Callable[[Any, Any], Any]:
            return lambda state, joint: table[states[state]][joints[joint]]

        moves = reading(self.transitions)
        return cmarl_opt.from_functions(
            states=self.state_names,
            actions={f"agent{m}": own for m, own in enumerate(actions)},
            transition=lambda *cell: dict(zip(states, moves(*cell), strict=True)),
            reward=reading(self.signals[0]),
            discount=self.discount,
            initial=dict(zip(states, self.initial, strict=True)),
            constraints=[
                senses[sign](limit, reading(table), name=f"c{k}")
                for k, (sign, limit, table) in enumerate(constraints)
            ],
            observations={f"agent{m}": own for m, own in enumerate(self.labels)},
            horizon=self.horizon,
        )

    def row(self, agent: int, step: int, state: int) -> Hashable:
        return (
            None if "shared" in self.words else agent,
            None if "stationary" in self.words else step,
            self.labels[agent][state] if "local" in self.words else state,
        )

    def places(self) -> Iterator[tuple[int, int, int]]:
        """Every (agent, step, state)."""
        return product(range(len(self.shape)), range(self.horizon or 1), range(len(self.initial)))

    def tables(self, rows: Rows) -> list[list[list[Vector]]] | list[list[Vector]]:
        """A policy as the package takes it."""
        steps, states = range(self.horizon or 1), range(len(self.initial))
        tables = [
            [[rows[self.row(m, t, s)] for s in states] for t in steps]
            for m in range(len(self.shape))
        ]
        return tables if self.horizon else [table[0] for table in tables]

    def spellings(
        self, rows: Rows, name: Callable[[Any], Any]
    ) -> Iterator[tuple[Any, dict[str, Any]]]:
        """A policy in each way that a user may give it, with the options that say which.

        `name` gives the keys of its dicts.
        """
        by_state: Any = self.tables(rows)
        yield by_state, {"per": "state"}
        if self.horizon:
            return
        places = {"state": [self.state_names] * len(self.shape)}
        if "local" in self.words:
            places["observation"] = [list(map(_as_typed, own)) for own in self.labels]
        for per, keys in places.items():
            named = [
                {
                    name(key): dict(zip(map(name, self.action_names[len(row)]), row, strict=True))
                    for key, row in zip(own, table, strict=True)
                }
                for own, table in zip(keys, by_state, strict=True)
            ]
            yield named, {"per": per}
            if all(1 in row for row in rows.values()):
                played = [
                    {key: str(max(row, key=row.__getitem__)) for key, row in own.items()}
                    for own in named
                ]
                yield played, {"per": per, "kind": "actions"}

    def deterministic(self, rows: Rows, agent: int | None = None) -> list[Rows] | None:
        """Every way to make all rows single actions, or those of one agent; None if too many."""
        own = {self.row(*p): self.shape[p[0]] for p in self.places() if agent in (None, p[0])}
        if prod(own.values()) > 300:
            return None
        actions = [[[Fraction(a == b) for b in range(n)] for a in range(n)] for n in own.values()]
        return [rows | dict(zip(own, choice, strict=True)) for choice in product(*actions)]

    def values(self, rows: Rows) -> Vector:
        """V_0 … V_K, in the signals' own signs."""
        states, agents = range(len(self.initial)), range(len(self.shape))
        totals, visits = [Fraction(0)] * len(self.signals), self.initial
        for t in range(self.horizon or 1):
            play = [
                [
                    Fraction(prod(parts))
                    for parts in product(*(rows[self.row(m, t, s)] for m in agents))
                ]
                for s in states
            ]
            moves = [
                [self.discount * dot(play[s], [p[y] for p in self.transitions[s]]) for s in states]
                for y in states
            ]
            if self.horizon is None:
                visits = fixed_point(moves, self.initial)
            for k, signal in enumerate(self.signals):
                totals[k] += dot(visits, list(map(dot, play, signal)))
            visits = [dot(row, visits) for row in moves]
        return totals

    def stake(self) -> Fraction:
        """The size of the rewards, the penalty apart; 1 if there are no others to collect."""
        most = 100 * self.units[0]
        ordinary = [[Fraction(0 < abs(r) <= most) for r in row] for row in self.signals[0]]
        uniform = {
            self.row(*p): [Fraction(1, self.shape[p[0]])] * self.shape[p[0]] for p in self.places()
        }
        return most if replace(self, signals=[ordinary]).values(uniform)[0] else Fraction(1)

    def slacks(self, values: Vector) -> Vector:
        constraints = zip(self.signs, self.limits, values[1:], strict=True)
        return [sign * (value - limit) for sign, limit, value in constraints]

    def best(self, policies: Iterable[Rows]) -> Fraction | float:
        """The greatest value among those of the policies that are feasible."""
        values = map(self.values, policies)
        return max((v[0] for v in values if min(self.slacks(v)) >= 0), default=-math.inf)

    def rows_of(self, policy: Any) -> Rows | None:
        """A policy from the package as the rows of the class, or None if it is not in the class."""
        rows: Rows = {}
        for m, t, s in self.places():
            row = list(policy[m][t][s] if self.horizon else policy[m][s])
            randomises = "deterministic" in self.words and 1 not in row
            if randomises or rows.setdefault(self.row(m, t, s), row) != row:
                return None
        return rows


def _as_typed(label: str) -> Any:
    return label if label.isalpha() else int(label)


def dot(left: Vector, right: Vector) -> Fraction:
    return sum((a * b for a, b in zip(left, right, strict=True) if a and b), Fraction(0))


def fixed_point(matrix: list[Vector], constant: Vector) -> Vector:
    """x = constant + matrix·x, by elimination. The diagonal dominates, so no pivot is 0."""
    rows = [
        [(i == j) - a for j, a in enumerate(row)] + [constant[i]] for i, row in enumerate(matrix)
    ]
    for i in range(len(rows)):
        pivot = [a / rows[i][i] for a in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[-1] for row in rows]


def distribution(draw: random.Random, size: int, support: int) -> Vector:
    weights = [Fraction(0)] * size
    for index in draw.sample(range(size), min(support, size)):
        weights[index] = Fraction(draw.choice([1, 1, 2, 3, 7]))
    return [weight / sum(weights) for weight in weights]


def signal(
    draw: random.Random, states: int, shape: tuple[int, ...], unit: Fraction
) -> list[Vector]:
    values = draw.choice([(0, 1), (0, 0, 0, 1, 2), range(-3, 4), range(101)])
    apart = draw.choice([1, 1, 0])  # Half of the hard games pay only for acting alike.
    joints = list(product(*map(range, shape)))
    return [
        [unit * draw.choice(values) * (apart if len(set(joint)) > 1 else 1) for joint in joints]
        for _ in range(states)
    ]


def names(draw: random.Random, count: int) -> list[int]:
    """Whole numbers that look like indices, and often are not."""
    first = draw.choice([0, 0, 1, -1])
    numbers = list(range(first, first + count))
    return draw.sample(numbers, count) if draw.random() < 0.7 else numbers


def labels(draw: random.Random, states: int) -> list[str]:
    if draw.random() < 0.3:  # as many as there are states
        return list(map(str, names(draw, states)))
    alphabet = draw.choice(["ab", "01"])
    return [draw.choice(alphabet) for _ in range(states)]


def awkward_case(seed: int) -> tuple[Case, Rows]:
    """A game and a class, and the policy of that class from whose values the limits are set."""
    draw = random.Random(seed)
    horizon = draw.choice([None] * 6 + [1, 2, 3])
    possible = ["local", "shared", *["stationary"] * bool(horizon), "deterministic"]
    words = tuple(word for word in possible if seed % 2 and draw.random() < 0.5)
    shape = draw.choice([s for s in SHAPES if "shared" not in words or len(set(s)) == 1])
    states = draw.randint(1, 3 if words or horizon else 5)
    if draw.random() < 0.1:
        shape = draw.choice([s for s in MANY_ACTIONS if "shared" not in words or len(set(s)) == 1])
        states = draw.randint(1, 2)
    transitions = [
        [distribution(draw, states, draw.randint(1, 3)) for _ in range(prod(shape))]
        for _ in range(states)
    ]
    if states > 1 and draw.random() < 0.15:
        rare = Fraction(1, 10 ** draw.randint(6, 14))
        transitions[0][-1] = [1 - rare, *[Fraction(0)] * (states - 2), rare]
    signs = [draw.choice([1, -1]) for _ in range(draw.randint(1, 3))]
    units = [
        Fraction(10) ** draw.choice([0, 0, draw.randint(-9, 9)]) for _ in range(len(signs) + 1)
    ]
    case = Case(
        shape=shape,
        transitions=transitions,
        signals=[signal(draw, states, shape, unit) for unit in units],
        units=units,
        signs=signs,
        limits=[],
        initial=distribution(draw, states, draw.choice([1, states])),
        discount=Fraction(draw.choice(DISCOUNTS + ("1",) * 6 * bool(horizon))),
        horizon=horizon,
        labels=[labels(draw, states) for _ in shape],
        state_names=names(draw, states),
        action_names={count: names(draw, count) for count in shape},
        words=words,
    )

    support = 1 if "deterministic" in words else draw.choice([1, 2, 3])
    rows = {case.row(*p): distribution(draw, shape[p[0]], support) for p in case.places()}
    if draw.random() < 0.3:
        # One huge penalty, for an action that the policy never takes in that state.
        state = draw.randrange(states)
        for t in range(horizon or 1):
            rows[case.row(0, t, state)] = [*distribution(draw, shape[0] - 1, support), Fraction(0)]
        case.signals[0][state][-1] = -units[0] * 10 ** draw.randint(6, 12)
    if len(set(shape)) == 1 and draw.random() < 0.25:
        # The agents are alike: a joint action counts as its sorted one.
        joints = list(product(*map(range, shape)))
        tables: list[Any] = [transitions, *case.signals]
        for row in chain(*tables):
            row[:] = [row[joints.index(tuple(sorted(joint)))] for joint in joints]
    total = horizon or 1 / (1 - case.discount)
    limits = [
        value + draw.choice([0, 0, 0, 1, -1]) * unit * total / draw.choice([10, 1000])
        for value, unit in zip(case.values(rows)[1:], units[1:], strict=True)
    ]
    return replace(case, limits=limits), rows
