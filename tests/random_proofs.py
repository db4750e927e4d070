"""Seeded certificates that are valid with nothing to spare, made with the plain checker alone.

Any numbers make a proof of something. These are random, and the claims are then set to exactly
what the rules give, so a checker that computes any bound otherwise gives another verdict.
"""

import random
from fractions import Fraction
from itertools import product

from cmarl_opt.plain_checker import WORDS, Rejected, Rules, corners

SHAPES = [(2,), (3,), (2, 2), (2, 2), (3, 3), (2, 3), (4, 2), (2, 2, 2), (2, 2, 2), (2, 3, 2)]


def shares(draw, count):
    parts = [draw.randint(1, 4) for _ in range(count)]
    return [Fraction(part, sum(parts)) for part in parts]


def entries(draw, count, denominators=(1, 2, 3, 10)):
    return [str(Fraction(draw.randint(-4, 4), draw.choice(denominators))) for _ in range(count)]


def random_game(draw, version):
    """Up to four states, often with some out of reach, and often with agents that are alike."""
    horizon = draw.choice([None, None, 1, 2, 3]) if version > 1 else None
    states, shape = draw.randint(1, 3 if horizon else 4), draw.choice(SHAPES)
    targets = range(max(1, states - draw.choice([0, 0, 1])))
    cells = list(product(range(states), product(*map(range, shape))))
    alike = draw.choice([0, 2, 3, 3])

    def by_cell(make):
        """The first few agents' actions matter only as a set."""
        made = {}
        for s, a in cells:
            yield s, list(a), made.setdefault((s, *sorted(a[:alike]), *a[alike:]), make())

    def distribution():
        support = draw.sample(targets, min(len(targets), draw.choice([1, 1, 2])))
        return [[y, str(p)] for y, p in zip(support, shares(draw, len(support)), strict=True)]

    def signal():
        return [[s, a, r] for s, a, (r,) in by_cell(lambda: entries(draw, 1))]

    game = {
        "format": f"cmarl-game/{min(version, 2)}",
        "discount": draw.choice(["0", "1/2", "2/3", "0.9", "0.9", *["1"] * 3 * bool(horizon)]),
        "states": states,
        "agents": [{"actions": count} for count in shape],
        "initial": distribution(),
        "transitions": [[s, a, y, p] for s, a, row in by_cell(distribution) for y, p in row],
        "reward": signal(),
        "constraints": [{"at_least": 0, "signal": signal()} for _ in range(draw.randint(0, 2))],
        "unavailable": [
            [s, m, draw.randrange(count)]
            for s, (m, count) in product(range(states), enumerate(shape))
            if draw.random() < 0.08
        ],
    }
    for agent in game["agents"]:
        if version > 1 and draw.random() < 0.8:
            agent["observes"] = [draw.choice([0, "0", "1"]) for _ in range(states)]
    return game | ({"horizon": horizon} if horizon else {})


def random_witness(draw, rules):
    rows = {}
    for m, x in product(rules.agents, rules.points):
        actions = corners(rules.box({}, m, x))
        size = 1 if "deterministic" in rules.words else draw.randint(1, len(actions))
        mixed = list(zip(shares(draw, size), draw.sample(actions, size), strict=True))
        row = [sum(p * corner[a] for p, corner in mixed) for a in range(len(actions[0]))]
        rows.setdefault(rules.row(m, x), row)

    def written(row):
        by_index = rules.version == 3 and 1 in row and draw.random() < 0.7
        return row.index(1) if by_index else list(map(str, row))

    return {
        "policy": [[written(rows[rules.row(m, x)]) for x in rules.points] for m in rules.agents],
        "potentials": [entries(draw, len(rules.points)) for _ in range(len(rules.game.xi) + 1)],
    }


def random_split(draw, rules, boxes):
    """A split that the rules allow, and its two sides, if a few tries find one."""
    for _ in range(20):
        x, m = draw.randrange(len(rules.points)), draw.choice(rules.agents)
        split = {"split": [x, m, draw.randrange(rules.game.counts[m])]}
        if draw.random() < (0.2 if "deterministic" in rules.words else 0.5):
            split["at"] = draw.choice(["0", "1/4", "1/3", "0.5", "0.6", "3/4", "1"])
        if rules.version > 1 and draw.random() < 0.6:
            split["alike"] = [n for n in rules.agents if n != m and draw.random() < 0.8]
        try:
            return split, rules.sides(split, boxes)
        except Rejected:
            continue
    return None


def random_leaf(draw, rules, last, sloped):
    """As in a search, a leaf often differs little from the last."""
    count, actions = len(rules.points), rules.game.counts
    leaf = {key: list(last[key]) for key in ("multipliers", "potential")}
    if draw.random() < 0.6:
        leaf["potential"][draw.randrange(count)] = entries(draw, 1, [2, 2, 2, 3])[0]
    if sloped and draw.random() < 0.7:
        uses = {rules.row(m, x): (i, m) for m in rules.agents for i, x in enumerate(rules.points)}
        leaf["slopes"] = [
            {"row": [i, m], "values": [entries(draw, actions[m]) for _ in range(count)]}
            for i, m in draw.sample(list(uses.values()), min(len(uses), draw.randint(1, 2)))
        ]
    if sloped and draw.random() < 0.7:
        leaf["prices"] = [[entries(draw, n) for _ in range(count)] for n in actions]
    return leaf


def random_lowerings(draw, potentials):
    """A node's `lowered`, and the lines' potentials after it."""
    lowered, potentials = [], [list(potential) for potential in potentials]
    for _ in range(draw.choice([0, 1, 1, 2]) if potentials else 0):
        u = potentials[line := draw.randrange(len(potentials))]
        points = draw.sample(range(len(u)), draw.randint(0, min(3, len(u))))
        for x in points:
            u[x] -= draw.choice([0, 1, 2, 5, 9, 20, Fraction(7, 3)])
        lowered.append([line, points, [whole_or_text(u[x]) for x in points]])
    return lowered, potentials


def whole_or_text(value):
    return int(value) if value == int(value) else str(value)


def random_tree(draw, rules, one_multiplier):
    """The keys `tree` and perhaps `lines`. Leaves that must agree in λ may fail to."""

    def multipliers():
        own = [n.lstrip("-") for n in entries(draw, len(rules.game.xi))]
        return own if not one_multiplier and draw.random() < 0.4 else ["1/2"] * len(own)

    count, sloped = len(rules.points), rules.version > 1 and draw.random() < 0.4
    potentials = [
        [draw.choice([*range(-3, 4), Fraction(1, 2)]) for _ in range(count)]
        for _ in range(draw.choice([0, 1, 1, 2]) if rules.version == 3 else 0)
    ]
    lines = [
        {
            "multipliers": multipliers(),
            "unit": draw.choice([1, "0.5", "2/3", 2]),
            "potential": list(map(whole_or_text, potential)),
        }
        for potential in potentials
    ]
    last = {"multipliers": [], "potential": entries(draw, count, [2])}
    tree, pending, plain = [], [({}, potentials, draw.randint(0, 4))], draw.choice([0, 0, 0.3])
    while pending:
        boxes, potentials, depth = pending.pop()
        lowered, potentials = random_lowerings(draw, potentials)
        if depth and (found := random_split(draw, rules, boxes)):
            node, sides = found
            pending += [(side, potentials, draw.randrange(depth)) for side in reversed(sides)]
        elif lines and draw.random() >= plain:
            node = {"line": draw.randrange(len(lines))}
        else:
            node = last = random_leaf(draw, rules, last | {"multipliers": multipliers()}, sloped)
        tree.append(node | {"lowered": lowered} if lowered else node)
    return {"tree": tree, "lines": lines} if lines else {"tree": tree}


def random_upper_bound(draw, rules, one_multiplier):
    while True:
        proof = random_tree(draw, rules, one_multiplier)
        try:
            return proof | {"upper": str(max(B for _, _, B in rules.upper_bounds(proof, None)))}
        except Rejected:
            continue


def random_subject(draw):
    """A certificate without its proofs."""
    version = draw.choice([1, 2, 2, 3, 3, 3, 3])
    while True:
        subject = {"format": f"cmarl-certificate/{version}", "game": random_game(draw, version)}
        if version > 1:
            subject["policies"] = [word for word in WORDS if draw.random() < 0.3]
        try:
            return subject, Rules(subject)
        except Rejected:
            continue


def random_certificate(seed):
    draw = random.Random(seed)
    certificate, rules = random_subject(draw)
    optimum = random_witness(draw, rules)
    bounds = rules.lower_bounds(optimum)
    if rules.tied:
        weights = shares(draw, draw.randint(1, 3))
        dual = {"mixture": [random_witness(draw, rules) | {"weight": str(w)} for w in weights]}
        dual_bounds = rules.mixture_bounds(dual["mixture"])
    else:
        dual = random_witness(draw, joint := Rules(certificate, one_agent=True))
        dual_bounds = joint.lower_bounds(dual)

    # Each limit is just met by both witnesses. Some are turned round, with their signals.
    for k, constraint in enumerate(certificate["game"]["constraints"], 1):
        limit = min(bounds[k], dual_bounds[k])
        constraint["at_least"] = str(limit)
        if draw.random() < 0.5:
            constraint["signal"] = [[s, a, str(-Fraction(r))] for s, a, r in constraint["signal"]]
            constraint["at_most"] = str(-Fraction(constraint.pop("at_least")))

    one_tree = rules.tied and rules.version == 3 and draw.random() < 0.3
    optimum |= random_upper_bound(draw, Rules(certificate), one_tree)
    if one_tree:
        dual["upper"] = optimum["upper"]
    else:
        dual |= random_upper_bound(draw, Rules(certificate, not rules.tied), rules.tied)
    optimum["lower"], dual["lower"] = str(bounds[0]), str(dual_bounds[0])
    return certificate | {"optimum": optimum, "dual": dual}
