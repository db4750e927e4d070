"""Audits, algorithms and environments within a class of policies."""

import math
import re
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from support import EXAMPLE_CERTIFICATE, float_values, small

import cmarl_opt
from cmarl_opt.algorithms import PolicyGradient, Primal, PrimalDual, run

QUICK = {"steps": 30, "random_starts": 1, "qcqp_time_limit": 0}


def guessing():
    """A coin is tossed at each step. One agent sees it, and each earns 1/2 for calling it."""
    game = cmarl_opt.from_functions(
        states=["heads", "tails"],
        actions={"sighted": ["heads", "tails"], "blind": ["heads", "tails"]},
        transition=lambda *_: {"heads": "3/4", "tails": "1/4"},
        reward=lambda state, joint: Fraction(joint.count(state), 2),
        discount=0.5,
        initial={"heads": "3/4", "tails": "1/4"},
        constraints=[cmarl_opt.at_most(1, lambda _, joint: joint[1] == "heads", name="calls")],
    )
    return cmarl_opt.with_observations(game, {"blind": ["dark", "dark"]})


def aliased(seed):
    game = cmarl_opt.generators.random_game(4, (2, 2), 1, seed=seed)
    return cmarl_opt.with_observations(
        game, dict(zip((a.name for a in game.agents), (list("aabb"), list("abab")), strict=True))
    )


def kinds(audit):
    return [finding.kind for finding in audit.findings]


def test_a_policy_is_judged_against_the_best_of_its_class():
    policy = {"sighted": np.eye(2), "blind": {"dark": [0.5, 0.5]}}
    local, free = (cmarl_opt.audit(guessing(), policy, policies=p) for p in ("local", ()))
    assert (local.value, kinds(local), local.policies) == (1.5, ["optimal"], ("local",))
    # Seeing the coin, the second agent would spend its calls of heads on heads: 1/2 + 1/4.
    assert (kinds(free), free.gains[1].lower) == (["improvable"], Fraction(1, 4))
    cmarl_opt.assert_near_optimal(guessing(), policy, within=1e-6, policies=["local"])


def test_a_policy_outside_the_class_is_reported_as_such(cli, write):
    peeking = [[[1, 0], [0, 1]], [["2/3", "1/3"], [0, 1]]]
    cmarl_opt.save(guessing(), "game.json")
    path = write({"policy": peeking})
    audit = cli("audit", "game.json", path, "--policies", "local", "--json").json
    assert (audit["feasible"], audit["in_class"], audit["gains"]) == (True, False, [])
    outside, above = audit["findings"]
    assert "'blind' in state 'heads' and agent 'blind' in state 'tails'" in outside["message"]
    assert "differ by 2/3" in outside["message"]
    assert "because it is outside the class" in above["message"]
    with pytest.raises(AssertionError, match="not among the local policies"):
        cmarl_opt.assert_near_optimal(guessing(), peeking, within=1, policies="local")
    mixed = cmarl_opt.audit(guessing(), peeking, policies="deterministic")
    assert "agent 'blind' in state 'heads' randomises" in str(mixed)


@pytest.mark.parametrize("seed", range(4))
def test_best_responses_stay_in_the_class(seed):
    game, choices = aliased(seed), list(product(range(2), repeat=2))
    actions = np.random.default_rng(seed).choice(choices, 2)
    audit = cmarl_opt.audit(game, actions, kind="actions", policies="local,deterministic")
    (limit,) = game.constraints
    for agent in range(2):
        best = -math.inf
        for own in choices:
            first, second = np.eye(2)[
                np.array([own, actions[1]] if agent == 0 else [actions[0], own])
            ]
            value, signal = float_values(game, [first[[0, 0, 1, 1]], second[[0, 1, 0, 1]]])
            best = max(best, value) if limit.sign * (signal - limit.limit) >= 0 else best
        assert float(audit.gains[agent].lower) == pytest.approx(best - audit.value, abs=1e-5)


def test_agents_that_share_a_policy_cannot_change_it_alone():
    both_first = [[[1, 0]]] * 2
    audit = cmarl_opt.audit(small("irrational"), both_first, policies="shared", tol=1e-6)
    assert (audit.gains, kinds(audit)) == ((), ["suboptimal"])
    assert float(audit.suboptimality) == pytest.approx(1.5 - math.sqrt(2), abs=1e-6)
    apart = cmarl_opt.audit(small("irrational"), [[[1, 0]], [[0, 1]]], policies="shared", tol=0.1)
    assert kinds(apart) == ["outside class"]


def test_a_certificate_must_be_about_the_same_class():
    policy, proof = [[[0.75, 0.25]]] * 2, cmarl_opt.solve("example1", policies="shared", tol=1e-3)
    options = {"policies": "shared", "certificate": proof.certificate}
    assert cmarl_opt.audit("example1", policy, **options).optimum == proof.optimum
    for wrong in ({"policies": ()}, {"certificate": EXAMPLE_CERTIFICATE}):
        with pytest.raises(cmarl_opt.CertificateError, match="the class shared"):
            cmarl_opt.audit("example1", policy, **options | wrong)


def test_multipliers_are_judged_by_the_dual_function_of_the_class():
    def dual_function(words):
        policy = [np.eye(2), [[0.5, 0.5]] * 2]
        audit = cmarl_opt.audit(guessing(), policy, policies=words, multipliers=[0])
        number = re.search(r"dual function is ≈?([\d./]+)", audit.findings[-1].message)
        return float(Fraction(number[1]))

    assert dual_function(()) == 2
    assert dual_function("local") == pytest.approx(1 + 3 / 4)


def test_the_best_feasible_iterate_is_one_of_the_class():
    iterates = [[np.eye(2), blind] for blind in ([[0, 1]] * 2, [[0.5, 0.5], [0, 1]], [[1, 0]] * 2)]
    local = cmarl_opt.audit_run(guessing(), iterates, policies="local")
    assert (local.trace.best_index, local.trace.in_class.tolist()) == (0, [True, False, True])
    assert cmarl_opt.audit_run(guessing(), runs=iterates).trace.best_index == 1


def test_a_local_learner_is_shown_only_its_observation():
    env = cmarl_opt.to_pettingzoo(guessing(), policies="local")
    parallel_api_test(env, num_cycles=30)
    assert env.labels == {"sighted": ("heads", "tails"), "blind": ("dark",)}
    seen = [env.reset(seed=seed)[0] for seed in range(20)]
    assert {(o["sighted"]["observation"], o["blind"]["observation"]) for o in seen} == {
        (0, 0),
        (1, 0),
    }

    random = np.random.default_rng(0)
    sampled = cmarl_opt.tabulate(
        guessing(), lambda *_: random.integers(2), samples=999, policies="local"
    )
    assert sampled["blind"][0] == sampled["blind"][1]
    assert sampled["sighted"][0] != sampled["sighted"][1]


@pytest.mark.parametrize("algorithm", [Primal(), PolicyGradient()])
def test_gradient_methods_find_the_optimum_of_a_tied_class(algorithm):
    game = cmarl_opt.with_limit(guessing(), "calls", 2)
    iterates = run(algorithm, game, steps=400, policies="local")
    assert all((blind[0] == blind[1]).all() for _, blind in iterates)
    assert float_values(game, iterates[-1])[0] == pytest.approx(1 + 3 / 4, abs=0.01)


def test_compare_leaves_out_what_cannot_stay_in_the_class(cli):
    local = cmarl_opt.compare(aliased(1), policies="local,shared", tol=1e-3, **QUICK)
    assert list(local.left_out) == ["primal-dual"]
    assert len(local.runs) == 6
    assert all(each.trace.in_class.all() for each in local.runs)
    assert all(e.trace.best.value <= local.result.optimum.upper for e in local.runs if e.trace.best)

    arguments = ["--policies", "deterministic", "--steps", 9, "--qcqp-time-limit", 0, "--json"]
    greedy = cli("compare", "example1", *arguments).json
    assert {each["algorithm"] for each in greedy["runs"]} == {"primal-dual"}
    assert (greedy["status"], greedy["left_out"][0]["reason"]) == (
        "infeasible",
        "its iterates randomise",
    )
    with pytest.raises(cmarl_opt.InputError, match="cannot stay within shared"):
        run(PrimalDual(), "example1", steps=1, policies="shared")
    with pytest.raises(cmarl_opt.InputError, match="start 'mine': it is outside the class"):
        cmarl_opt.compare("example1", policies="shared", starts={"mine": [[[1, 0]], [[0, 1]]]})
