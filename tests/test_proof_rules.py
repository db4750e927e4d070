"""Both checkers against the rules, on stored examples, and against each other.

`benchmarks/unsound_checkers.py` shows that these notice a checker that drops any one rule.
"""

import functools
import random
from collections import defaultdict
from fractions import Fraction
from itertools import product
from math import prod

import numpy as np
import pytest
import random_proofs
from support import DATA, DELETE, EXAMPLE_CERTIFICATE, changed, document, places

from cmarl_opt import checker, plain_checker

GOOD = [EXAMPLE_CERTIFICATE, *sorted((DATA / "certificates").glob("*.json"))]
BAD = sorted((DATA / "rejected").glob("*.json"))
SEEDS = range(300)
HAIR = Fraction(1, 10**30)

random_certificate = functools.cache(random_proofs.random_certificate)


def verdict(module, certificate, *game):
    try:
        module.check(certificate, *game)
    except module.Unreadable:
        return "unreadable"
    except module.Rejected:
        return "rejected"
    return "accepted"


def accepts(certificate):
    return verdict(checker, certificate) == "accepted"


@pytest.mark.parametrize("path", BAD, ids=lambda path: path.stem)
def test_each_bad_certificate_is_rejected_for_its_defect(path):
    # Only version 1 allows a key of our own. Otherwise the reason is the game's description.
    certificate = checker.read_json(path)
    reason = certificate.get("expected_reason") or certificate["game"]["description"]
    with pytest.raises(checker.Rejected) as error:
        checker.check(certificate)
    assert reason in str(error.value)
    assert not isinstance(error.value, checker.Unreadable)
    assert plain_checker.main([str(path)]) == 1


@pytest.mark.parametrize("module", [checker, plain_checker], ids=["fast", "plain"])
@pytest.mark.parametrize("path", GOOD, ids=lambda path: path.stem)
def test_each_example_is_accepted(capsys, module, path):
    assert module.main([str(path)]) == 0
    assert Fraction(capsys.readouterr().out.split()[-1]) == Fraction(
        document(path)["dual"]["upper"]
    )


def claims_at_the_edge(seed):
    """A random certificate, and the same with each claim a hair bolder; and whether it is valid."""
    yield (certificate := random_certificate(seed)), True
    for part in "optimum", "dual":
        for end, step in ("lower", HAIR), ("upper", -HAIR):
            claim = str(Fraction(certificate[part][end]) + step)
            yield certificate | {part: certificate[part] | {end: claim}}, False


@pytest.mark.parametrize("first_seed", SEEDS[::50])
def test_claims_are_accepted_up_to_the_plain_bounds_and_no_further(first_seed):
    for seed in range(first_seed, first_seed + 50):
        for certificate, valid in claims_at_the_edge(seed):
            assert accepts(certificate) == valid, seed


def greatest_total(game, rules):
    """The greatest V_0 + … + V_K over single actions and even mixes, by pushing mass forward."""
    choices = {}
    for m, x in product(rules.agents, rules.points):
        own = np.array(plain_checker.corners(rules.box({}, m, x)), float)
        choices[rules.row(m, x)] = own if "deterministic" in rules.words else [*own, own.mean(0)]
    if prod(map(len, choices.values())) > 5000:
        return None
    policies = dict(
        zip(choices, map(np.array, zip(*product(*choices.values()), strict=True)), strict=True)
    )
    total, mass = 0, {s: float(Fraction(p)) for s, p in game["initial"]}
    for t in range(game["horizon"]):
        flow = defaultdict(float)
        for s, a, _ in game["reward"]:
            if (t, s) in rules.points:
                chances = (policies[rules.row(m, (t, s))][:, own] for m, own in enumerate(a))
                flow[s, *a] = mass[s] * prod(chances)
        for rows in game["reward"], *(constraint["signal"] for constraint in game["constraints"]):
            total += sum(flow[s, *a] * float(rules.game.gamma**t * Fraction(r)) for s, a, r in rows)
        mass = defaultdict(float)
        for s, a, y, p in game["transitions"]:
            mass[y] += flow[s, *a] * float(Fraction(p))
    return total.max()


def backed_up(rules, boxes, weights, u):
    """The least potential with d ≤ 0 in a box, as a `lowered` entry from the last step back."""
    for x in reversed(rules.points):
        allowed = (plain_checker.allowed(rules.box(boxes, m, x)) for m in rules.agents)
        outcomes = (rules.outcome(x, a) for a in product(*allowed))
        u[x] += max(plain_checker.dot(weights, r) + rules.drift(u, x, P) for r, P in outcomes)
    return [0, list(range(len(u))), [str(u[x]) for x in rules.points]]


def tight_tree(draw, rules, weights, boxes, depth):
    """Random splits, with a line that is lowered as far as it will go at every node."""
    lowered = {"lowered": [backed_up(rules, boxes, weights, dict.fromkeys(rules.points, 0))]}
    if not (depth and (found := random_proofs.random_split(draw, rules, boxes))):
        return [{"line": 0} | lowered]
    first, second = (tight_tree(draw, rules, weights, side, depth - 1) for side in found[1])
    return [found[0] | lowered, *first, *second]


def test_no_policy_has_a_lagrangian_above_what_a_tight_tree_proves():
    """The rules themselves, where lines, `alike`, fractional cuts and rule 15 meet."""
    closed_by_splits = 0
    for seed in range(300):
        subject, rules = random_proofs.random_subject(draw := random.Random(seed))
        if rules.version < 3 or not rules.game.horizon:
            continue
        if (best := greatest_total(subject["game"], rules)) is None:
            continue
        weights = [1] * (len(rules.game.xi) + 1)  # Every limit is 0.
        _, _, root = backed_up(rules, {}, weights, dict.fromkeys(rules.points, 0))
        proof = {"lines": [{"multipliers": weights[1:], "unit": 1, "potential": root}]}
        loose, tight = (
            max(B for _, _, B in rules.upper_bounds(proof | {"tree": tree}, None))
            for tree in ([{"line": 0}], tight_tree(draw, rules, weights, {}, 4))
        )
        assert best <= tight + 1e-9, seed
        closed_by_splits += tight < min(loose, best + 1e-9)
    assert closed_by_splits >= 2


@pytest.mark.parametrize("digits", [0, 70])
def test_every_leaf_of_a_long_tree_is_held_to_the_claim(digits):
    """Leaves are checked in groups, and those with long numbers apart."""
    certificate = document(EXAMPLE_CERTIFICATE)
    tree, leaves = [], []
    for i in range(1, 71):
        noise = Fraction(i % 3 == 0, 10**digits)  # With one state, B does not depend on u.
        leaves.append({"multipliers": ["0", "0"], "potential": [str(i + noise)]})
        tree += [{"split": [0, 0, 0], "at": f"{i}/70"}] * (i < 70) + leaves[-1:]
    certificate["optimum"] |= {"upper": 2, "tree": tree}
    assert accepts(certificate)
    for leaf in leaves:
        # One agent alone can make agreement as likely as 1/2, so this gives B ≥ 9 − 2 in any box.
        leaf["multipliers"] = ["8", "8"]
        assert not accepts(certificate)
        leaf["multipliers"] = ["0", "0"]


def perturbed(certificate, draw):
    """The certificate with one change that leaves it well formed."""
    path = draw.choice([path for path in places(certificate) if path[0] in ("optimum", "dual")])
    part = path[0] if "tree" in certificate[path[0]] else "optimum"
    nodes = certificate[part]["tree"]
    node = (part, "tree", draw.randrange(len(nodes)))
    words = [word for word in checker.WORDS if draw.random() < 0.3]
    changes = [
        (node, DELETE),
        ((*node, "infeasible"), True),
        ((*node, "alike"), [draw.randrange(3)]),
        ((*node, "at"), DELETE if "at" in nodes[node[2]] else "1/2"),
        ((*node, "lowered"), DELETE if "lowered" in nodes[node[2]] else [[0, [0], [-4]]]),
        (("game", "discount"), "1/3"),
    ]
    if "mixture" not in certificate["dual"]:
        changes += [(("policies",), sorted(set(words) & {"deterministic"}))]
    elif {"local", "shared"} & set(words):
        changes += [(("policies",), words)] * 2
    value = certificate
    for key in path:
        value = value[key]
    if isinstance(value, int):
        changes += [(path, draw.randrange(3))] * 5
    elif isinstance(value, str):
        changes += [(path, draw.choice(["0", "1", "-1/2", "1/2", "3"]))] * 8
    return changed(certificate, *draw.choice(changes))


@pytest.mark.parametrize("first_seed", range(0, 100, 25))
def test_both_checkers_judge_perturbed_proofs_alike(first_seed):
    verdicts = set()
    for seed in range(first_seed, first_seed + 25):
        certificate, draw = random_certificate(seed), random.Random(seed)
        for attempt in range(3):
            mutant = perturbed(certificate, draw)
            verdicts.add(plain := verdict(plain_checker, mutant))
            assert verdict(checker, mutant) == plain, (seed, attempt)
    assert verdicts == {"accepted", "rejected"}


JUNK = [DELETE, None, True, 1.0, -1, 0, 1, 2, "1/0", "1e99999", "inf", "-inf", "*", "", [], {}, [0]]
NAMED = {
    "format": "cmarl-game/2",
    "discount": 1,
    "horizon": 2,
    "states": ["near", "far"],
    "agents": [{"name": "bow", "actions": ["rest", "row"], "observes": [0, "0"]}, {"actions": 2}],
    "initial": [["*", 0], ["near", 1]],
    "transitions": [["*", "*", "near", 1], [0, ["row", 1], 0, ".25"], [0, [1, 1], "far", "3/4"]],
    "reward": [["far", "*", [2, 4]], ["far", ["*", "*"], "30e-1"], ["far", ["rest", "*"], 1]],
    "constraints": [{"name": "effort", "at_most": 3, "signal": [["*", ["row", "*"], 1]]}],
    "unavailable": [["far", "agent1", 0]],
}


def test_both_checkers_read_a_damaged_game_alike():
    anything = {"lower": "-inf", "upper": "inf", "tree": [{"line": 0}]}
    anything["lines"] = [{"multipliers": [0], "unit": 1, "potential": [0, 0, 0]}]
    certificate = {"format": "cmarl-certificate/3", "policies": ["local"], "game": NAMED}
    certificate |= {"optimum": anything, "dual": anything}
    verdicts = set()
    for path in places(NAMED):
        for value in JUNK:
            game = changed(NAMED, path, value)
            for arguments in [certificate | {"game": game}], [certificate, game]:
                verdicts.add(plain := verdict(plain_checker, *arguments))
                assert verdict(checker, *arguments) == plain, (path, value)
    assert verdicts == {"accepted", "rejected", "unreadable"}


@pytest.mark.parametrize("first_seed", range(0, 100, 50))
def test_both_checkers_judge_damaged_proofs_alike(first_seed):
    for seed in range(first_seed, first_seed + 50):
        certificate, draw = random_certificate(seed), random.Random(seed)
        # One place of each kind, or most would be the entries of long vectors.
        paths = draw.sample(paths := list(places(certificate)), len(paths))
        kinds = {(len(p), *(key for key in p if isinstance(key, str))): p for p in paths}
        for path in draw.sample([p for p in kinds.values() if p[0] != "game"], 4):
            mutant = changed(certificate, path, value := draw.choice(JUNK))
            assert verdict(checker, mutant) == verdict(plain_checker, mutant), (seed, path, value)
