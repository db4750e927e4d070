"""Both checkers against the rules, on stored examples, and against each other.

`benchmarks/unsound_checkers.py` shows that this file notices a checker that drops any one rule.
"""

import functools
import random
from fractions import Fraction

import pytest
import random_proofs
from support import DATA, DELETE, EXAMPLE_CERTIFICATE, changed, document, places

from cmarl_opt import checker, plain_checker

GOOD = [EXAMPLE_CERTIFICATE, *sorted((DATA / "certificates").glob("*.json"))]
BAD = sorted((DATA / "rejected").glob("*.json"))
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


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_claims_are_accepted_up_to_the_plain_bounds_and_no_further(first_seed):
    for seed in range(first_seed, first_seed + 50):
        certificate = random_certificate(seed)
        assert accepts(certificate), seed
        for part in ("optimum", "dual"):
            for end, step in ("lower", HAIR), ("upper", -HAIR):
                claim = str(Fraction(certificate[part][end]) + step)
                bolder = certificate | {part: certificate[part] | {end: claim}}
                assert not accepts(bolder), (seed, part, end)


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
