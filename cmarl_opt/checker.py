"""Check a `cmarl-certificate/1` in exact arithmetic, with the standard library alone.

    python checker.py CERTIFICATE [GAME]      exit 0: accepted, 1: rejected, 2: unreadable

Write every constraint as V_k ≥ ξ_k. For a weight w, multipliers λ ≥ 0 and any vector u, let

    d(s,a) = w·r_0(s,a) + Σ λ_k r_k(s,a) + γ Σ P(s'|s,a) u(s') − u(s).

The u terms telescope along a trajectory, so under any policy

    w·V_0 + Σ λ_k V_k = ρ·u + E[ Σ_t γ^t d(s_t,a_t) ].

Both halves of a proof follow from this identity.

- Upper bound (`check_tree`). A tree cuts the policies into boxes. The mean of d in a state is
  linear in each agent's row, so over a box it is greatest at a tuple of corners. With e the
  greatest over all states, a feasible policy has w·V_0 ≤ ρ·u + e/(1−γ) − Σ λ_k ξ_k = B.
  If w = 1, B bounds the box. If w = 0 and B < 0, no policy in the box is feasible.
- Lower bound (`policy_values`). For one policy and one signal, V_k − ρ·u lies between the least
  and the greatest mean of d over the states that the policy reaches, divided by 1−γ.

The dual's claims are the same two proofs, for one agent that owns the joint action.
"""

import gzip
import json
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate, chain, compress, pairwise, product
from math import gcd, inf, lcm, prod
from operator import itemgetter, le, lt, mul, sub
from typing import Any, NamedTuple, TypeVar

GAME_FORMAT = "cmarl-game/1"
CERTIFICATE_FORMAT = "cmarl-certificate/1"

MAX_STATES = 1_000_000
MAX_AGENTS = 20
MAX_CONSTRAINTS = 1_000
MAX_CELLS = 2_000_000
MAX_ENTRIES = 10_000_000
MAX_DIGITS = 200_000
MAX_EXPONENT = 10_000
MAX_CORNERS = 4_000_000
MAX_BYTES = 1 << 29

T = TypeVar("T")
Ratio = tuple[int, int]
Entries = Iterable[tuple[tuple[int, ...], Ratio]]
Bounds = tuple[Fraction | float, Fraction | float]


class Rejected(Exception):
    """The certificate breaks a rule."""


class Unreadable(Rejected):
    """The input is not JSON, or is past a limit, so it was not judged."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Rejected(reason)


def within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Unreadable(f"too many {what}: the limit is {limit:,}")


# Numbers and JSON

NUMBER = re.compile(r"([+-]?(?=\.?\d)\d*)(?:/(0*[1-9]\d*)|(?:\.(\d*))?(?:[eE]([+-]?\d+))?)", re.A)


def ratio(value: object) -> Ratio:
    """A finite number as (numerator, positive denominator), not always in lowest terms."""
    if type(value) is int:
        return value, 1
    text = str(value) if isinstance(value, (str, Decimal, float)) else type(value).__name__
    if len(text) > MAX_DIGITS:
        raise Unreadable(f"too many digits in a number: the limit is {MAX_DIGITS:,}")
    if not (match := NUMBER.fullmatch(text)):
        raise Rejected(f"{text[:40]!r} is not a finite number")
    whole, denominator, decimals, exponent = match.groups("")
    if denominator:
        return integer(whole), integer(denominator)
    if not exponent:
        return integer(whole + decimals), 10 ** len(decimals)
    if abs(shift := integer(exponent)) > MAX_EXPONENT:
        raise Unreadable(f"the exponent of {text[:40]} is past the limit of ±{MAX_EXPONENT:,}")
    digits, shift = integer(whole + decimals), shift - len(decimals)
    return (digits, 10**-shift) if shift < 0 else (digits * 10**shift, 1)


def integer(text: str) -> int:
    return int(text) if len(text) < 600 else int(Decimal(text))  # int() refuses long text.


def number(value: object) -> Fraction:
    return Fraction(*ratio(value))


def common_denominator(denominators: set[int]) -> int:
    scale = 1
    for denominator in denominators:
        scale = lcm(scale, denominator)
        within(scale.bit_length() // 4, MAX_DIGITS, "digits in a common denominator")
    return scale


def common(ratios: Sequence[Ratio]) -> tuple[list[int], int]:
    """Numerators over one common denominator, and that denominator."""
    scale = common_denominator({denominator for _, denominator in ratios})
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale


def largest(ratios: Iterable[Ratio]) -> Ratio:
    top, bottom = -1, 0  # minus infinity
    for numerator, denominator in ratios:
        if numerator * bottom >= top * denominator:
            top, bottom = numerator, denominator
    return top, bottom


def each(read: Callable[[Any], T], column: Sequence[object]) -> list[T]:
    """`read` applied to every entry, but only once for entries that are written alike."""
    try:
        texts = list(map(repr, column))
    except RecursionError:
        raise Rejected("a row is nested too deeply") from None
    results = {text: read(entry) for text, entry in dict(zip(texts, column, strict=True)).items()}
    return [results[text] for text in texts]


def items(value: object, what: str, length: int | None = None) -> list[Any]:
    if not isinstance(value, list):
        raise Rejected(f"{what} must be a list")
    if length is not None and len(value) != length:
        raise Rejected(f"{what} must have {length} entries, not {len(value)}")
    return value


def fields(value: object, what: str, *required: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Rejected(f"{what} must be an object")
    for key in required:
        if key not in value:
            raise Rejected(f"{what} has no {key!r}")
    return value


def index(value: object, count: int, what: str) -> int:
    if type(value) is not int or not 0 <= value < count:
        raise Rejected(f"{what} must be an index from 0 to {count - 1}")
    return value


def read_json(path: str | os.PathLike[str]) -> Any:
    """A `.json` or `.json.gz` file, with no number rounded."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise Unreadable(f"the key {key[:40]!r} appears twice in one object")
            result[key] = value
        return result

    def whole(text: str) -> int | Decimal:
        return int(text) if len(text) < 100 else Decimal(text)

    try:
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "rb") as file:
            data = bytearray()
            while block := file.read(1 << 20):
                data += block
                within(len(data), MAX_BYTES, "bytes")
        return json.loads(data, parse_float=Decimal, parse_int=whole, object_pairs_hook=unique)
    except RecursionError:
        raise Unreadable("the JSON nests past the limit of about 1,000 levels") from None
    except ArithmeticError:
        raise Unreadable(f"an exponent is past the limit of ±{MAX_EXPONENT:,}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    except ValueError as error:
        raise Unreadable(f"is not JSON in UTF-8: {error}") from None


# The game


class State(NamedTuple):
    """A state's tables as integer linear forms in x = (w, λ_1 … λ_K, u_0 … u_S−1).

    For each available joint action, d(s,a) + u(s) = Σ coefficient · x[position] / scale.
    """

    allowed: tuple[tuple[bool, ...], ...]  # [agent][action]
    forms: dict[int, dict[int, int]]  # {joint action: {position: coefficient}}
    scale: int


class Game(NamedTuple):
    discount: Fraction
    initial: dict[int, Fraction]
    limits: list[Fraction]
    states: list[State]


def axis(declared: object, what: str) -> tuple[int, dict[str, int]]:
    """The count and the names of the states, the agents or one agent's actions."""
    if type(declared) is int:
        require(declared > 0, f"the count of {what} must be positive")
        return declared, {}
    names = items(declared, what)
    require(names and all(isinstance(name, str) for name in names), f"{what} must be names")
    require(len(set(names) - {"*"}) == len(names), f"{what} must have distinct names, and no '*'")
    return len(names), {name: position for position, name in enumerate(names)}


def select(reference: object, count: int, names: dict[str, int]) -> Sequence[int]:
    """The one index that a reference means, or the range of all for a wildcard."""
    if not isinstance(reference, str):
        return (index(reference, count, "a reference"),)
    require(reference == "*" or reference in names, f"the name {reference[:40]!r} is unknown")
    return (names[reference],) if reference in names else range(count)


class Tables:
    """Reads a game's tables. Their size is counted before any wildcard is expanded."""

    def __init__(self, game: dict[str, Any]) -> None:
        agents = [fields(agent, "an agent", "actions") for agent in items(game["agents"], "agents")]
        within(len(agents), MAX_AGENTS, "agents")
        self.agents = axis([a.get("name", f"agent{m}") for m, a in enumerate(agents)], "agents")
        self.actions = [axis(agent["actions"], "actions") for agent in agents]
        self.states = axis(game["states"], "states")
        within(self.states[0], MAX_STATES, "states")
        self.cells = self.states[0] * prod(count for count, _ in self.actions)
        within(self.cells, MAX_CELLS, "cells (states × joint actions)")
        self.entries = 0

    def state(self, reference: object) -> tuple[Sequence[int], ...]:
        return (select(reference, *self.states),)

    def joint(self, reference: object) -> tuple[Sequence[int], ...]:
        parts = ["*"] * len(self.actions) if reference == "*" else reference
        parts = items(parts, "a joint action", len(self.actions))
        return tuple(select(p, *actions) for p, actions in zip(parts, self.actions, strict=True))

    def mean(self, value: object) -> Ratio:
        if not isinstance(value, list):
            return lowest_terms(*ratio(value))
        numerators, scale = common(list(map(ratio, items(value, "a list", len(self.actions)))))
        return lowest_terms(sum(numerators), scale * len(value))

    def read(self, rows: object, what: str, *readers: Callable[[Any], Any]) -> Entries:
        """(indices, value) in the rows' order, given a reader for each column."""
        try:
            rows = [items(row, "a row", len(readers)) for row in items(rows, "it")]
            *columns, values = (each(f, [row[i] for row in rows]) for i, f in enumerate(readers))
            keys = [sum(parts, ()) for parts in zip(*columns, strict=True)]
            distinct = len(set(keys)) == len(set(zip(keys, values, strict=True)))
            require(distinct, "two rows have the same key and different values")
        except Rejected as error:
            raise type(error)(f"{what}: {error}") from None
        self.count(sum([prod(map(len, key)) for key in keys]))
        return ((i, value) for key, value in zip(keys, values, strict=True) for i in product(*key))

    def unavailable(self, rows: object) -> set[tuple[int, int, int]]:
        removed: set[tuple[int, int, int]] = set()
        for row in items(rows, "unavailable"):
            states = select(items(row, "a row of unavailable", 3)[0], *self.states)
            for agent in select(row[1], *self.agents):
                actions = select(row[2], *self.actions[agent])
                self.count(len(states) * len(actions))
                removed.update(product(states, [agent], actions))
        return removed

    def count(self, entries: int) -> None:
        self.entries += entries
        within(self.entries, MAX_ENTRIES, "table entries, with wildcards expanded")


def lowest_terms(numerator: int, denominator: int) -> Ratio:
    divisor = gcd(numerator, denominator)
    return numerator // divisor, denominator // divisor


def probability(value: object) -> Ratio:
    numerator, denominator = ratio(value)
    require(numerator >= 0, "a probability is negative")
    return lowest_terms(numerator, denominator)


def read_game(document: object) -> Game:
    """The checker's own reading of a game. Nothing is repaired."""
    required = ("format", "discount", "states", "agents", "initial", "transitions")
    optional = ("name", "description", "reward", "constraints", "unavailable", "$schema")
    game = fields(document, "the game", *required)
    require(set(game) <= {*required, *optional}, "the game has an unknown key")
    require(game["format"] == GAME_FORMAT, f"the game's format must be {GAME_FORMAT}")
    discount = number(game["discount"])
    require(0 <= discount < 1, "the discount must be at least 0 and less than 1")

    tables = Tables(game)
    cell = (tables.state, tables.joint)
    starts = tables.read(game["initial"], "initial", tables.state, probability)
    moves = tables.read(game["transitions"], "transitions", *cell, tables.state, probability)
    signals = [(1, tables.read(game.get("reward", []), "reward", *cell, tables.mean))]
    limits = []
    for k, constraint in enumerate(items(game.get("constraints", []), "constraints"), 1):
        within(k, MAX_CONSTRAINTS, "constraints")
        sense = set(fields(constraint, f"constraint {k}", "signal")) - {"name", "signal"}
        require(sense in ({"at_least"}, {"at_most"}), f"constraint {k} must have one limit")
        sign = 1 if "at_least" in sense else -1
        limits.append(sign * number(constraint[sense.pop()]))
        signals.append((sign, tables.read(constraint["signal"], f"signal {k}", *cell, tables.mean)))
    removed = tables.unavailable(game.get("unavailable", []))

    # A later row overrides an earlier one.
    initial = {s: Fraction(*p) for (s,), p in dict(starts).items() if p[0]}
    require(sum(initial.values()) == 1, "the initial distribution does not sum to exactly 1")
    cells: dict[tuple[int, ...], dict[int, Ratio]] = defaultdict(dict)
    for k, (sign, entries) in enumerate(signals):
        for key, (numerator, denominator) in entries:
            cells[key][k] = sign * numerator, denominator
    for key, p in moves:
        cells[key[:-1]][len(signals) + key[-1]] = p

    states, actions = [], [range(count) for count, _ in tables.actions]
    for s in range(tables.states[0]):
        allowed = tuple(
            tuple((s, m, a) not in removed for a in own) for m, own in enumerate(actions)
        )
        require(all(map(any, allowed)), f"an agent has no available action in state {s}")
        keys = compress(enumerate(product([s], *actions)), map(all, product(*allowed)))
        rows = {joint: cells[key] for joint, key in keys}
        states.append(State(allowed, *integer_forms(s, rows, len(signals), discount)))
    return Game(discount, initial, limits, states)


def integer_forms(
    s: int, rows: dict[int, dict[int, Ratio]], signals: int, discount: Fraction
) -> tuple[dict[int, dict[int, int]], int]:
    """Put one state's signals and discounted probabilities over a common denominator."""
    scale = common_denominator({d for row in rows.values() for _, d in row.values()})
    top, bottom = discount.as_integer_ratio()
    forms = {}
    for joint, row in rows.items():
        if sum([n * scale // d for i, (n, d) in row.items() if i >= signals]) != scale:
            raise Rejected(
                f"in state {s}, joint action {joint}, transitions do not sum to exactly 1"
            )
        forms[joint] = {
            i: (bottom if i < signals else top) * n * scale // d for i, (n, d) in row.items() if n
        }
    return forms, scale * bottom


def single_agent(game: Game) -> Game:
    """The game of the dual: one agent chooses the joint action."""
    joint = cache(lambda allowed: (tuple(map(all, product(*allowed))),))
    return game._replace(states=[State(joint(s.allowed), s.forms, s.scale) for s in game.states])


# The lower bound


def policy_values(game: Game, policy: object, potentials: object) -> list[Bounds]:
    """Bounds on V_0 … V_K under `policy`; they are equal where a potential is exact."""
    signals, state_count = len(game.limits) + 1, len(game.states)
    tables = items(policy, "the policy", len(game.states[0].allowed))
    rows = [each(distribution, items(table, "a policy table", state_count)) for table in tables]
    mixed = [mix(state, [own[s] for own in rows], s) for s, state in enumerate(game.states)]

    reached, queue = set(game.initial), list(game.initial)
    for s in queue:
        fresh = {i - signals for i, n in mixed[s][0].items() if i >= signals and n} - reached
        reached |= fresh
        queue += fresh

    values: list[Bounds] = []
    start, start_scale = common([p.as_integer_ratio() for p in game.initial.values()])
    for k, potential in enumerate(items(potentials, "potentials", signals)):
        u, scale = common(list(map(ratio, items(potential, "a potential", state_count))))
        x = [scale * (i == k) for i in range(signals)] + u
        means = [
            (sum(map(mul, form.values(), map(x.__getitem__, form))) - u[s] * size, size)
            for s in queue
            for form, size in [mixed[s]]
        ]
        base = Fraction(sum(map(mul, start, map(u.__getitem__, game.initial))), start_scale)
        extremes = -Fraction(*largest((-n, d) for n, d in means)), Fraction(*largest(means))
        low, high = ((base + e / (1 - game.discount)) / scale for e in extremes)
        values.append((low, high))
    return values


def distribution(row: object) -> list[int]:
    """A row of a policy, as whole numbers in the same proportions."""
    shares, total = common(list(map(probability, items(row, "a row of the policy"))))
    require(sum(shares) == total, "a row of the policy does not sum to exactly 1")
    return shares


def mix(state: State, rows: list[list[int]], s: int) -> tuple[dict[int, int], int]:
    """The mean of a state's forms when each agent draws from its row, and its scale."""
    weights, scale = {0: 1}, state.scale
    for row, allowed in zip(rows, state.allowed, strict=True):
        count = len(items(row, "a row of the policy", len(allowed)))
        weights = {j * count + a: w * p for j, w in weights.items() for a, p in enumerate(row) if p}
        scale *= sum(row)
    form: dict[int, int] = defaultdict(int)
    for joint, weight in weights.items():
        require(joint in state.forms, f"the policy plays an unavailable action in state {s}")
        for position, coefficient in state.forms[joint].items():
            form[position] += weight * coefficient
    return form, scale


# The upper bound


class Box(NamedTuple):
    """lo/scale ≤ π(a) ≤ hi/scale, for one agent in one state."""

    lo: tuple[int, ...]
    hi: tuple[int, ...]
    scale: int


Boxes = dict[int, tuple[Box, ...]]  # {state: each agent's box}, for the states that were split


def replaced(vector: tuple[Any, ...], position: int, value: object) -> tuple[Any, ...]:
    return (*vector[:position], value, *vector[position + 1 :])


@lru_cache(maxsize=1024)
def corners(box: Box) -> list[tuple[int, ...]]:
    """The vertices of box ∩ simplex: some actions at hi, one takes the rest, the others at lo."""
    lo, hi, scale = box
    partial = [(lo, scale - sum(lo))]
    for a, top in enumerate(hi):
        if room := top - lo[a]:
            partial += [(replaced(p, a, top), rest - room) for p, rest in partial if room < rest]
            # Each gives up to n vertices, and a long vertex counts as several.
            within(len(partial) * len(lo) ** 2 // 16, MAX_CORNERS, "corners")
    vertices = {
        replaced(point, a, low + rest)
        for point, rest in partial
        for a, low in enumerate(lo)
        if point[a] == low and low + rest <= hi[a]
    }
    return sorted(vertices)


def halves(box: Box, action: int, at: Ratio) -> tuple[Box, Box]:
    """The two sides of a split: π(action) ≤ at, then π(action) ≥ at."""
    lo, hi, scale = box
    if (factor := lcm(scale, at[1]) // scale) > 1:
        lo, hi = tuple([n * factor for n in lo]), tuple([n * factor for n in hi])
        scale *= factor
    cut = at[0] * scale // at[1]
    require(lo[action] <= cut <= hi[action], "the split lies outside its box")
    below, above = (
        Box(lo, replaced(hi, action, cut), scale),
        Box(replaced(lo, action, cut), hi, scale),
    )
    require(sum(above.lo) <= scale <= sum(below.hi), "one side of the split holds no distribution")
    return below, above


def whole_boxes(state: State) -> tuple[Box, ...]:
    return tuple(Box((0,) * len(allowed), allowed, 1) for allowed in state.allowed)


def corner_means(state: State, values: list[int], boxes: Sequence[Box]) -> list[int]:
    """A state's form values, averaged under each tuple of corners of the last agents' boxes."""
    if len(values) < (joint_count := prod(map(len, state.allowed))):
        by_joint = dict(zip(state.forms, values, strict=True))
        values = [by_joint.get(joint, 0) for joint in range(joint_count)]
    for box in reversed(boxes):  # The last agent varies fastest; its corners then go slowest.
        points, rows = corners(box), chunks(values, len(box.lo))
        within(len(points) * len(rows), MAX_CORNERS, "corners")
        values = [sum(map(mul, point, row)) for point in points for row in rows]
    return values


def greatest_mean(values: list[int], box: Box) -> int:
    """The greatest mean of a row of `values` over one agent's box: fill its best actions first."""
    rooms, free, means = list(map(sub, box.hi, box.lo)), box.scale - sum(box.lo), []
    for row in chunks(values, len(rooms)):
        mean, spare = sum(map(mul, box.lo, row)), free
        for value, room in sorted(zip(row, rooms, strict=True), reverse=True):
            if room >= spare:
                means.append(mean + value * spare)
                break
            mean, spare = mean + value * room, spare - room
    return max(means)


def chunks(values: list[int], size: int) -> list[tuple[int, ...]]:
    return list(zip(*[iter(values)] * size, strict=True))


def form_evaluator(states: Sequence[State]) -> Callable[[Sequence[int]], list[list[int]]]:
    """The function from x to the value of every form, as [state][available joint action].

    This is the inner loop, so all terms go into one running sum, whose differences are the values.
    """
    forms = [form for state in states for form in state.forms.values()]
    coefficients = [coefficient for form in forms for coefficient in form.values()]
    operands = itemgetter(*chain(*forms), 0)  # The spare keeps the result a tuple.
    is_last = [term == len(form) for form in forms for term in range(1, len(form) + 1)]
    spans = list(pairwise(accumulate((len(state.forms) for state in states), initial=0)))

    def evaluate(x: Sequence[int]) -> list[list[int]]:
        sums = list(compress(accumulate(map(mul, coefficients, operands(x))), is_last))
        values = list(map(sub, sums, [0, *sums]))
        return [values[first:end] for first, end in spans]

    return evaluate


def leaf_checker(game: Game, upper: Fraction | float) -> Callable[[dict[str, Any], Boxes], None]:
    """The function that accepts a leaf only if B ≤ upper, or B < 0 if it claims infeasibility."""
    signals, evaluate = len(game.limits) + 1, form_evaluator(game.states)
    offset = {k: -limit for k, limit in enumerate(game.limits, 1)}  # ρ·u − Σ λ_k ξ_k, as a form
    offset |= {signals + s: p for s, p in game.initial.items()}
    offsets, offset_scale = common([value.as_integer_ratio() for value in offset.values()])
    top, bottom = (1 - game.discount).as_integer_ratio()
    claim = (1 if upper > 0 else -1, 0) if isinstance(upper, float) else upper.as_integer_ratio()

    def check_leaf(leaf: dict[str, Any], boxes: Boxes) -> None:
        infeasible = leaf.get("infeasible", False)
        require(isinstance(infeasible, bool), "'infeasible' must be true or false")
        multipliers = items(leaf["multipliers"], "multipliers", signals - 1)
        potential = items(leaf["potential"], "the potential", len(game.states))
        x, scale = common(list(map(ratio, [0 if infeasible else 1, *multipliers, *potential])))
        require(min(x[:signals]) >= 0, "a multiplier is negative")

        # Solved for e, B ≤ n/d reads e · scale ≤ room/per. An infinite claim has d = 0.
        (n, d), holds = ((0, 1), lt) if infeasible else (claim, le)
        base = sum(map(mul, offsets, map(x.__getitem__, offset)))
        room, per = (n * scale * offset_scale - base * d) * top, d * offset_scale * bottom
        for s, values in enumerate(evaluate(x)):
            state = game.states[s]
            ceiling = (x[signals + s] * per + room) * state.scale
            if holds(max(values) * per, ceiling):
                continue  # No mean exceeds the greatest value, whatever the boxes.
            if agents := boxes.get(s):
                mean = greatest_mean(corner_means(state, values, agents[1:]), agents[0])
                if holds(mean * per, ceiling * prod([box.scale for box in agents])):
                    continue
            require(not infeasible, "the leaf does not prove its box infeasible")
            raise Rejected("the leaf's bound is above the claim 'upper'")

    return check_leaf


def check_tree(game: Game, tree: object, upper: Fraction | float) -> None:
    """Accept only if no feasible policy is worth more than `upper`."""
    check_leaf = leaf_checker(game, upper)
    pending: list[Boxes] = [{}]
    for position, node in enumerate(items(tree, "the tree")):
        try:
            require(pending, "the tree was already complete")
            boxes = pending.pop()
            if "split" in fields(node, "it"):
                s, m, a = items(fields(node, "it", "at")["split"], "a split", 3)
                allowed = game.states[index(s, len(game.states), "a split's state")].allowed
                actions = allowed[index(m, len(allowed), "a split's agent")]
                index(a, len(actions), "a split's action")
                agents = boxes.get(s) or whole_boxes(game.states[s])
                for side in reversed(halves(agents[m], a, ratio(node["at"]))):
                    pending.append(boxes | {s: replaced(agents, m, side)})
            else:
                check_leaf(fields(node, "it", "multipliers", "potential"), boxes)
        except Rejected as error:
            raise type(error)(f"tree, node {position}: {error}") from None
    require(not pending, "the tree is incomplete: a leaf is missing")


# The certificate


class Claim(NamedTuple):
    """Accepted bounds on a maximum, and on V_0 … V_K under its policy if it has one."""

    lower: Fraction | float
    upper: Fraction | float
    values: list[Bounds]


def check_claim(game: Game, certificate: dict[str, Any], part: str) -> Claim:
    try:
        proof = fields(certificate[part], "it", "lower", "upper", "tree")
        lower, upper = (
            float(end) if end in ("-inf", "inf") else number(end)
            for end in (proof["lower"], proof["upper"])
        )
        values = []
        if lower > -inf:
            values = policy_values(game, proof.get("policy"), proof.get("potentials"))
            for k, limit in enumerate(game.limits, 1):
                require(values[k][0] >= limit, f"the policy is not shown to meet constraint {k}")
            require(values[0][0] >= lower, "the policy is not shown to reach the claim 'lower'")
        check_tree(game, proof["tree"], upper)
    except Rejected as error:
        raise type(error)(f"{part}: {error}") from None
    return Claim(lower, upper, values)


def check_proofs(game: Game, certificate: dict[str, Any]) -> tuple[Claim, Claim]:
    optimum = check_claim(game, certificate, "optimum")
    return optimum, check_claim(single_agent(game), certificate, "dual")


def check(document: object, game: object = None) -> tuple[Claim, Claim]:
    """The accepted claims on the optimum and the dual, or `Rejected`.

    If a `game` document is given, the certificate must also be about that game.
    """
    certificate = fields(document, "the certificate", "format")
    require(certificate["format"] == CERTIFICATE_FORMAT, f"the format must be {CERTIFICATE_FORMAT}")
    embedded = read_game(fields(certificate, "the certificate", "game", "optimum", "dual")["game"])
    require(game is None or read_game(game) == embedded, "the certificate is about another game")
    return check_proofs(embedded, certificate)


def show(value: Fraction | float) -> str:
    if isinstance(value, float):
        return str(value)
    return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}".removesuffix("/1")


def main(paths: Sequence[str]) -> int:
    if len(paths) not in (1, 2):
        print("usage: python checker.py CERTIFICATE [GAME]", file=sys.stderr)
        return 2
    try:
        claims = check(*map(read_json, paths))
    except Rejected as error:
        unreadable = isinstance(error, Unreadable)
        print(f"{'unreadable' if unreadable else 'rejected'}: {error}", file=sys.stderr)
        return 2 if unreadable else 1
    print("accepted")
    for part, claim in zip(("optimum", "dual"), claims, strict=True):
        print(f"{part}: from {show(claim.lower)} to {show(claim.upper)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
