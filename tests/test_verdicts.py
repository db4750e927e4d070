"""A verdict stands on the size of the values at stake, and on numbers that are proved."""

import signal
from fractions import Fraction

import numpy as np
from support import float_values, random_policy

import cmarl_opt

IDLE = [[[1, 0, 0]], [[1, 0]]]


def with_penalty(pay=1):
    """Working together pays, and 1/4 of the time is affordable. Nobody need ever crash."""
    return cmarl_opt.from_functions(
        states=["only"],
        actions={"one": ["idle", "work", "crash"], "two": ["idle", "work"]},
        transition=lambda *_: {"only": 1},
        reward=lambda _, joint: -1e7 if "crash" in joint else pay * (joint == ("work", "work")),
        discount=0.99,
        initial={"only": 1},
        constraints=[cmarl_opt.at_most(100, lambda _, joint: joint.count("work"), name="effort")],
    )


def messages(audit):
    return {finding.kind: finding.message for finding in audit.findings}


def test_a_penalty_that_nobody_collects_loosens_no_verdict():
    found = messages(cmarl_opt.audit(with_penalty(), IDLE, claimed_value=100))
    assert list(found) == ["stuck", "claim"]
    assert "is 100 above the policy's value. It is above the dual" in found["claim"]


def test_nor_does_it_when_it_is_the_only_reward():
    rarely = [[[1 - Fraction(1, 2 * 10**9), 0, Fraction(1, 2 * 10**9)]], [[1, 0]]]
    found = messages(cmarl_opt.audit(with_penalty(pay=0), rarely, claimed_value=0))
    assert found["improvable"] == "Agent one alone can gain 1/2."
    assert "is 1/2 above" in found["claim"]


def test_nor_does_a_discount_near_1_where_the_rewards_end():
    game = cmarl_opt.from_functions(
        states=["start", "end"],
        actions={"only": ["leave", "take"]},
        transition=lambda *_: {"end": 1},
        reward=lambda state, joint: (state, joint) == ("start", ("take",)),
        discount="0.999999999",
        initial={"start": 1},
    )
    found = messages(cmarl_opt.audit(game, [[[1, 0]] * 2], claimed_value=1))
    assert found["improvable"] == "Agent only alone can gain 1."
    assert "is 1 above" in found["claim"]


def test_a_large_tolerance_is_named_beside_the_verdict_that_needs_it():
    found = messages(cmarl_opt.audit(with_penalty(), IDLE, tol=60, claimed_value=20))
    assert "That is large beside its value" in found["optimal"]
    assert "to within 20; that is large" in found["claim"]
    near = messages(cmarl_opt.audit("example1", [[["0.74999", "0.25001"]]] * 2, tol=1e-3))
    assert "large" not in near["optimal"]


def test_slack_may_differ_by_constraint(cli, write):
    policy = [[[0.8, 0.2]]] * 2  # It misses c2 by 1/8 − 2/25.
    assert cmarl_opt.audit("example1", policy, slack={"c2": 0.045}).feasible
    assert not cmarl_opt.audit("example1", policy, slack=np.array([1, 0.044])).feasible
    path = write({"policy": policy})
    for slack in ("c2=0.045", "0,0.045"):
        outcome = cli("audit", "example1", path, "--slack", slack)
        assert (outcome.code, "loosened: c2 by 9/200" in outcome.out) == (0, True)
    assert "nearest valid one is 'c2'" in cli("audit", "example1", path, "--slack", "c22=1").err


def test_values_that_are_too_dear_are_enclosed_and_marked():
    game = cmarl_opt.generators.random_game(400, (2, 2), 1, seed=0)
    policy = random_policy(game, np.random.default_rng(0))
    found, (value, cost) = cmarl_opt.evaluate(game, policy), float_values(game, policy)
    assert not found.exact
    assert found.to_json()["bounds"]["lower"] == found.to_json()["value"]
    for bounds, expected in [(found.bounds, value), (found.constraints[0].bounds, cost)]:
        assert bounds.lower - 1e-13 < expected < bounds.upper + 1e-13
        assert 0 < bounds.width < 1e-10


def test_an_enclosure_holds_the_exact_value_and_never_guesses_feasibility(cli, write):
    game = cmarl_opt.generators.random_game(60, (2, 2), 1, seed=0)
    policy = random_policy(game, np.random.default_rng(0))
    exact = cmarl_opt.evaluate(game, policy, exact=True)
    game = cmarl_opt.with_limit(game, game.constraints[0].name, exact.constraints[0].value)
    hurried = cmarl_opt.audit(game, policy, time_limit=0)
    assert exact.value in hurried.evaluation.bounds
    assert exact.constraints[0].value in hurried.constraints[0].bounds
    assert (hurried.feasible, hurried.settled, list(messages(hurried))) == (
        None,
        False,
        ["undecided"],
    )
    assert "enclosed in proved intervals" in str(hurried)
    run = cmarl_opt.audit_run(game, [policy], time_limit=0)
    assert (run.best_feasible, run.trace.undecided, run.settled) == (None, 1, False)
    assert "none found" in str(run)


def test_with_no_time_the_bounds_are_wide_and_true():
    audit = cmarl_opt.audit("example1", [[[0.5, 0.5]]] * 2, time_limit=0, multipliers=[0, 0])
    assert (audit.value, audit.settled) == (1, False)
    assert Fraction(1, 4) in audit.suboptimality
    assert all(0 in gain for gain in audit.gains)
    run = cmarl_opt.audit_run("example1", [[[[0.5, 0.5]]] * 2] * 3, time_limit=0)
    assert (run.skipped, run.last.value, run.settled) == (2, 1, False)
    comparison = cmarl_opt.compare("example1", time_limit=0)
    assert all(each.cut_short for each in comparison.runs)
    assert all(z in gap for z, gap in zip((2, 1, 1), comparison.advantage_gaps, strict=True))
    assert 2 in comparison.unconstrained


def test_ctrl_c_ends_a_comparison_with_what_it_has():
    def interrupting(_, start, steps):
        for step in range(steps):
            if step == 5:
                signal.raise_signal(signal.SIGINT)
            yield start

    algorithms = {"primal-dual": interrupting}
    comparison = cmarl_opt.compare("example1", algorithms=algorithms, qcqp_time_limit=0)
    first, *others = comparison.runs
    assert (len(first.trace.values), first.trace.best.value, first.cut_short) == (5, 1, True)
    assert [each.trace for each in others] == [None] * 11
    assert comparison.result.optimum.lower == 1.25
