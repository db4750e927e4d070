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
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from itertools import compress, product
from math import inf, lcm, prod
from operator import itemgetter, mul
from typing import Any, NamedTuple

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
MAX_BYTES = 1 << 30

Ratio = tuple[int, int]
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

NUMBER = re.compile(
    r"([+-]?\d+)/(0*[1-9]\d*)|[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE]([+-]?\d+))?", re.A
)


def ratio(value: object) -> Ratio:
    """A finite number as (numerator, positive denominator)."""
    if type(value) is int:
        return value, 1
    text = str(value) if isinstance(value, str | Decimal | float) else type(value).__name__
    if len(text) > MAX_DIGITS:
        raise Unreadable(f"too many digits in a number: the limit is {MAX_DIGITS:,}")
    if not (match := NUMBER.fullmatch(text)):
        raise Rejected(f"{text[:40]!r} is not a finite number")
    numerator, denominator, exponent = match.groups()
    if denominator:  # Decimal, because int() refuses text past 4,300 digits.
        return int(Decimal(numerator)), int(Decimal(denominator))
    if exponent and Decimal(exponent).copy_abs() > MAX_EXPONENT:
        raise Unreadable(f"the exponent of {text[:40]} is past the limit of ±{MAX_EXPONENT:,}")
    return Decimal(text).as_integer_ratio()


def number(value: object) -> Fraction:
    return Fraction(*ratio(value))


def common(ratios: Sequence[Ratio]) -> tuple[list[int], int]:
    """Numerators over one common denominator, and that denominator."""
    scale = 1
    for denominator in {denominator for _, denominator in ratios}:
        scale = lcm(scale, denominator)
        within(scale.bit_length() // 4, MAX_DIGITS, "digits in a common denominator")
    return [numerator * (scale // denominator) for numerator, denominator in ratios], scale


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
        require(key in value, f"{what} has no {key!r}")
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

    def integer(text: str) -> int | Decimal:
        return int(text) if len(text) < 100 else Decimal(text)

    try:
        with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        within(len(data), MAX_BYTES, "bytes")
        return json.loads(data, parse_float=Decimal, parse_int=integer, object_pairs_hook=unique)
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

    For each available joint action, d(s,a) + u(s) = Σ coefficients · x[positions] / scale.
    """

    allowed: tuple[tuple[bool, ...], ...]  # [agent][action]
    forms: dict[int, tuple[tuple[int, ...], tuple[int, ...]]]  # joint: (positions, coefficients)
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


def select(reference: object, count: int, names: dict[str, int]) -> int | range:
    """The index that a reference means, or the range of all for a wildcard."""
    if not isinstance(reference, str):
        return index(reference, count, "a reference")
    require(reference == "*" or reference in names, f"the name {reference[:40]!r} is unknown")
    return names.get(reference, range(count))


def spread(selection: int | Sequence[int]) -> Sequence[int]:
    return (selection,) if isinstance(selection, int) else selection


class Tables:
    """Reads a game's tables: wildcards expand, and a later row overrides an earlier one."""

    def __init__(self, game: dict[str, Any]) -> None:
        agents = [fields(agent, "an agent", "actions") for agent in items(game["agents"], "agents")]
        within(len(agents), MAX_AGENTS, "agents")
        self.agents = axis([a.get("name", f"agent{m}") for m, a in enumerate(agents)], "agents")
        self.actions = [axis(agent["actions"], "actions") for agent in agents]
        self.states = axis(game["states"], "states")
        self.joint_count = prod(count for count, _ in self.actions)
        within(self.states[0], MAX_STATES, "states")
        within(self.states[0] * self.joint_count, MAX_CELLS, "cells (states × joint actions)")
        self.entries = 0
        self.number = cache(lambda text: number(text).as_integer_ratio())
        self.known: dict[str, tuple[object, list[int]]] = {}

    def count(self, entries: int) -> None:
        self.entries += entries
        within(self.entries, MAX_ENTRIES, "table entries, with wildcards expanded")

    def joint(self, reference: object) -> tuple[object, list[int]]:
        """A joint action's key, and the flat joint actions that it names."""
        if (text := repr(reference)) not in self.known:
            parts = ["*"] * len(self.actions) if reference == "*" else reference
            parts = items(parts, "a joint action", len(self.actions))
            key = tuple(select(p, *actions) for p, actions in zip(parts, self.actions, strict=True))
            flat = [0]
            for part, (count, _) in zip(key, self.actions, strict=True):
                flat = [joint * count + action for joint in flat for action in spread(part)]
            self.known[text] = key, flat
        return self.known[text]

    def value(self, value: object, per_agent: bool) -> Ratio:
        if per_agent and isinstance(value, list):
            shares = items(value, "a value per agent", len(self.actions))
            return (sum(map(number, shares), Fraction()) / len(shares)).as_integer_ratio()
        return self.number(value) if isinstance(value, str) else number(value).as_integer_ratio()

    def read(self, rows: object, what: str, width: int) -> dict[tuple[int, int, int], Ratio]:
        """Rows of [state, joint action, next state, value], less the columns that `width` omits."""
        values: dict[object, Ratio] = {}
        spans = []
        for position, row in enumerate(items(rows, what), 1):
            try:
                state = select(items(row, "it", width)[0], *self.states)
                joint, joints = self.joint(row[1]) if width > 2 else (0, [0])
                successor = select(row[2], *self.states) if width > 3 else 0
                value = self.value(row[-1], per_agent=width == 3)
                require(width == 3 or value[0] >= 0, "a probability is negative")
                same = values.setdefault((state, joint, successor), value) == value
                require(same, "an earlier row has the same key and another value")
            except Rejected as error:
                raise type(error)(f"{what}, row {position}: {error}") from None
            states, successors = spread(state), spread(successor)
            self.count(len(states) * len(joints) * len(successors))
            spans.append((product(states, joints, successors), value))
        return {key: value for keys, value in spans for key in keys}

    def unavailable(self, rows: object) -> set[tuple[int, int, int]]:
        removed: set[tuple[int, int, int]] = set()
        for row in items(rows, "unavailable"):
            states = spread(select(items(row, "a row of unavailable", 3)[0], *self.states))
            for agent in spread(select(row[1], *self.agents)):
                actions = spread(select(row[2], *self.actions[agent]))
                self.count(len(states) * len(actions))
                removed.update(product(states, [agent], actions))
        return removed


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

    constraints = items(game.get("constraints", []), "constraints")
    within(len(constraints), MAX_CONSTRAINTS, "constraints")
    signals, limits = [(1, tables.read(game.get("reward", []), "reward", 3))], []
    for k, constraint in enumerate(constraints, 1):
        sense = set(fields(constraint, f"constraint {k}", "signal")) - {"name", "signal"}
        require(sense in ({"at_least"}, {"at_most"}), f"constraint {k} must have one limit")
        sign = 1 if "at_least" in sense else -1
        limits.append(sign * number(constraint[sense.pop()]))
        signals.append((sign, tables.read(constraint["signal"], f"constraint {k}", 3)))
    initial = {
        s: Fraction(*p) for (s, _, _), p in tables.read(game["initial"], "initial", 2).items()
    }
    require(sum(initial.values()) == 1, "the initial distribution does not sum to exactly 1")
    moves: dict[tuple[int, int], dict[int, Ratio]] = {}
    for (s, joint, successor), p in tables.read(game["transitions"], "transitions", 4).items():
        if p[0]:
            moves.setdefault((s, joint), {})[len(signals) + successor] = p
    removed = tables.unavailable(game.get("unavailable", []))

    states = []
    for s in range(tables.states[0]):
        allowed = tuple(
            tuple((s, m, a) not in removed for a in range(count))
            for m, (count, _) in enumerate(tables.actions)
        )
        require(all(map(any, allowed)), f"an agent has no available action in state {s}")
        joints = list(compress(range(tables.joint_count), map(all, product(*allowed))))
        rows = {
            joint: {
                k: (sign * r[0], r[1])
                for k, (sign, table) in enumerate(signals)
                if (r := table.get((s, joint, 0))) and r[0]
            }
            | dict(sorted(moves.get((s, joint), {}).items()))
            for joint in joints
        }
        states.append(integer_forms(s, allowed, rows, len(signals), discount))
    return Game(discount, {s: p for s, p in initial.items() if p}, limits, states)


def integer_forms(
    s: int,
    allowed: tuple[tuple[bool, ...], ...],
    rows: dict[int, dict[int, Ratio]],
    signals: int,
    discount: Fraction,
) -> State:
    """Put one state's signals and discounted probabilities over a common denominator."""
    numerators, scale = common([entry for row in rows.values() for entry in row.values()])
    remaining = iter(numerators)
    top, bottom = discount.as_integer_ratio()
    forms = {}
    for joint, row in rows.items():
        entries = list(zip(row, remaining, strict=False))
        if sum(n for position, n in entries if position >= signals) != scale:
            raise Rejected(
                f"transitions of state {s}, joint action {joint} do not sum to exactly 1"
            )
        forms[joint] = tuple(row), tuple([n * (bottom if i < signals else top) for i, n in entries])
    return State(allowed, forms, scale * bottom)


def single_agent(game: Game) -> Game:
    """The game of the dual: one agent chooses the joint action."""
    joint = cache(lambda allowed: (tuple(map(all, product(*allowed))),))
    return game._replace(states=[State(joint(s.allowed), s.forms, s.scale) for s in game.states])


# The lower bound


def policy_values(game: Game, policy: object, potentials: object) -> list[Bounds]:
    """Bounds on V_0 … V_K under `policy`; they are equal where a potential is exact."""
    signals, state_count = len(game.limits) + 1, len(game.states)
    tables = items(policy, "the policy", len(game.states[0].allowed))
    tables = [items(table, "an agent's policy", state_count) for table in tables]
    mixed = [mix(state, [table[s] for table in tables], s) for s, state in enumerate(game.states)]

    reached, queue = set(game.initial), list(game.initial)
    for s in queue:
        fresh = {i - signals for i, n in mixed[s][0].items() if i >= signals and n} - reached
        reached |= fresh
        queue += fresh

    values: list[Bounds] = []
    start, start_scale = common([p.as_integer_ratio() for p in game.initial.values()])
    for k, potential in enumerate(items(potentials, "potentials", signals)):
        u, scale = common([ratio(entry) for entry in items(potential, "a potential", state_count)])
        x = [scale * (i == k) for i in range(signals)] + u
        residuals = [
            Fraction(sum(n * x[i] for i, n in form.items()) - u[s] * form_scale, form_scale)
            for s in queue
            for form, form_scale in [mixed[s]]
        ]
        base = Fraction(sum(map(mul, start, [u[s] for s in game.initial])), start_scale)
        low, high = (base + e / (1 - game.discount) for e in (min(residuals), max(residuals)))
        values.append((low / scale, high / scale))
    return values


def mix(state: State, rows: list[object], s: int) -> tuple[dict[int, int], int]:
    """The mean of a state's forms when each agent draws from its row, and its scale."""
    weights, scale = [(0, 1)], state.scale
    for m, (row, allowed) in enumerate(zip(rows, state.allowed, strict=True)):
        place = f"the policy of agent {m} in state {s}"
        shares, total = common([ratio(share) for share in items(row, place, len(allowed))])
        require(min(shares) >= 0, f"{place} has a negative probability")
        require(sum(shares) == total, f"{place} does not sum to exactly 1")
        require(sum(compress(shares, allowed)) == total, f"{place} plays an unavailable action")
        weights = [
            (j * len(shares) + a, w * p) for j, w in weights for a, p in enumerate(shares) if p
        ]
        scale *= total
    form: dict[int, int] = {}
    for joint, weight in weights:
        for position, coefficient in zip(*state.forms[joint], strict=True):
            form[position] = form.get(position, 0) + weight * coefficient
    return form, scale


# The upper bound


class Box(NamedTuple):
    """lo/scale ≤ π(a) ≤ hi/scale, for one agent in one state."""

    lo: tuple[int, ...]
    hi: tuple[int, ...]
    scale: int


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
            within(len(partial) * len(lo), MAX_CORNERS, "corners")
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


def corner_means(state: State, values: list[int], boxes: Sequence[Box]) -> tuple[list[int], int]:
    """The mean of `values`, one per available joint action, under each tuple of corners."""
    joint_count, scale = prod(map(len, state.allowed)), 1
    if len(values) < joint_count:
        by_joint = dict(zip(state.forms, values, strict=True))
        values = [by_joint.get(joint, 0) for joint in range(joint_count)]
    for box in reversed(boxes):  # The last agent varies fastest; its corners then go slowest.
        points = corners(box)
        chunks = list(zip(*[iter(values)] * len(box.lo), strict=True))
        within(len(points) * len(chunks), MAX_CORNERS, "corners")
        values = [sum(map(mul, point, chunk)) for point in points for chunk in chunks]
        scale *= box.scale
    return values, scale


def leaf_bounder(game: Game) -> Callable[[dict[str, Any], int, dict[int, tuple[Box, ...]]], Ratio]:
    """The function that gives a leaf's B, from the leaf, its weight w and its states' boxes."""
    signals = len(game.limits) + 1
    # A spare position keeps itemgetter's result a tuple; map() stops at the last coefficient.
    forms = [[(c, itemgetter(*i, 0)) for i, c in state.forms.values()] for state in game.states]
    offset = {k: -limit for k, limit in enumerate(game.limits, 1)}
    offset |= {signals + s: p for s, p in game.initial.items()}
    offsets, offset_scale = common([value.as_integer_ratio() for value in offset.values()])
    gap, horizon = (1 - game.discount).as_integer_ratio()

    def bound(leaf: dict[str, Any], weight: int, boxes: dict[int, tuple[Box, ...]]) -> Ratio:
        multipliers = items(leaf["multipliers"], "multipliers", signals - 1)
        potential = items(leaf["potential"], "the potential", len(game.states))
        x, scale = common(list(map(ratio, [weight, *multipliers, *potential])))
        require(min(x[:signals]) >= 0, "a multiplier is negative")
        e, e_scale = -1, 0  # minus infinity
        for s, state in enumerate(game.states):
            values = [sum(map(mul, coefficients, pick(x))) for coefficients, pick in forms[s]]
            top_scale = state.scale
            if s in boxes:
                values, box_scale = corner_means(state, values, boxes[s])
                top_scale *= box_scale
            top = max(values) - x[signals + s] * top_scale
            if top * e_scale > e * top_scale:
                e, e_scale = top, top_scale
        base = sum(map(mul, offsets, map(x.__getitem__, offset)))  # ρ·u − Σ λ_k ξ_k
        return (
            base * e_scale * gap + e * horizon * offset_scale,
            scale * offset_scale * e_scale * gap,
        )

    return bound


def check_tree(game: Game, tree: object, upper: Fraction | float) -> None:
    """Accept only if no feasible policy is worth more than `upper`."""
    bound = leaf_bounder(game)
    pending: list[dict[int, tuple[Box, ...]]] = [{}]  # the boxes of the states that were split
    for position, node in enumerate(items(tree, "the tree")):
        try:
            require(pending, "the tree was already complete")
            boxes = pending.pop()
            if "split" in fields(node, "it"):
                s, m, a = items(fields(node, "it", "at")["split"], "a split", 3)
                allowed = game.states[index(s, len(game.states), "a split's state")].allowed
                index(
                    a, len(allowed[index(m, len(allowed), "a split's agent")]), "a split's action"
                )
                agents = boxes.get(s) or whole_boxes(game.states[s])
                for side in reversed(halves(agents[m], a, ratio(node["at"]))):
                    pending.append(boxes | {s: replaced(agents, m, side)})
                continue
            infeasible = fields(node, "it", "multipliers", "potential").get("infeasible", False)
            require(isinstance(infeasible, bool), "'infeasible' must be true or false")
            value = Fraction(*bound(node, 0 if infeasible else 1, boxes))
            if infeasible:
                require(value < 0, "the leaf does not prove its box infeasible")
            else:
                require(value <= upper, "the leaf's bound is above the claim 'upper'")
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
