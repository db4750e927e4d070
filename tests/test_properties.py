"""Independent routes to the same number, held against each other on seeded random games."""

import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
from support import dense, float_values, joint_of, random_policy

import cmarl_opt
from cmarl_opt.generators import random_game


@pytest.mark.parametrize("seed", range(12))
def test_the_lp_equals_the_dual(seed):
    game = random_game(2 + seed, (2, 3), 1 + seed % 3, seed=seed)
    relaxation, dual = cmarl_opt.relax(game), cmarl_opt.minimise_dual(game)
    assert dual.value.exact
    assert relaxation.value == pytest.approx(float(dual.value.lower), abs=1e-7)
    assert relaxation.multipliers == pytest.approx(list(map(float, dual.multipliers)), abs=1e-6)
    assert cmarl_opt.dual_function(game, dual.multipliers).value == dual.value
    assert cmarl_opt.evaluate(game, dual.joint_policy).value == dual.value.lower


@pytest.mark.parametrize("seed", range(4))
def test_the_dual_function_is_the_best_lagrangian_of_any_deterministic_policy(seed):
    game = cmarl_opt.with_constraint(
        random_game(3, (2, 2), 1, seed=seed), cmarl_opt.at_most(4, lambda _, joint: joint[0] == "1")
    )
    multipliers = [Fraction(seed, 2), Fraction(1, 3)]

    def lagrangian(policy):
        value, floor, cost = float_values(game, policy)
        return value + multipliers[0] * (floor - game.constraints[0].limit) + (4 - cost) / 3

    choices = itertools.product(itertools.product(range(2), repeat=3), repeat=2)
    best = max(lagrangian(np.eye(2)[list(map(list, choice))]) for choice in choices)
    dual = cmarl_opt.dual_function(game, multipliers)
    assert float(dual.value.upper) == pytest.approx(best)
    assert lagrangian(dual.policy) == pytest.approx(best)


@pytest.mark.parametrize("form", ["occupation", "bilinear"])
@pytest.mark.parametrize(("seed", "actions"), [(0, (2, 2)), (3, (2, 3)), (2, (2, 2, 2))])
def test_the_search_agrees_with_scip(seed, actions, form):
    game = random_game(3, actions, 2, seed=seed)
    result, scip = cmarl_opt.solve(game), cmarl_opt.qcqp(game, form=form)
    assert result.gap.lower > 1e-3
    assert scip.status == "finished"
    assert scip.value == pytest.approx(float(result.optimum.lower), abs=2e-4)
    assert float(scip.evaluation.value) == pytest.approx(scip.value, abs=2e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_search_agrees_with_a_grid(seed):
    states, steps = (1, 301) if seed % 2 else (2, 19)
    game = random_game(states, (2, 2), 1 + seed % 3, seed=seed)
    grid = np.array(list(itertools.product(np.linspace(0, 1, steps), repeat=2 * states)))
    values = float_values(game, [np.stack([p, 1 - p], -1) for p in np.hsplit(grid, 2)])
    feasible = (values[:, 1:] >= [float(c.limit) for c in game.constraints]).all(axis=1)
    best, optimum = values[feasible, 0].max(), cmarl_opt.solve(game).optimum
    assert best <= optimum.upper + 1e-9
    assert best >= optimum.lower - 10 / steps


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("actions", "constraints"), [((4,), 3), ((2, 3), 0), ((3, 1), 2)])
def test_the_gap_is_zero_for_one_real_agent_or_no_constraints(actions, constraints, seed):
    gap = cmarl_opt.duality_gap(random_game(6, actions, constraints, seed=seed))
    assert gap == cmarl_opt.Interval(0, 0)


@pytest.mark.parametrize("seed", range(8))
def test_relabelling_changes_nothing(seed):
    game, draw = random_game(4, (2, 3, 2), 2, seed=seed), random.Random(seed)
    order = draw.sample(range(3), 3)

    def cell(state, joint):
        original = tuple(joint[order.index(m)] for m in range(3))
        return state * game.joint_count + game.joint_actions.index(original)

    def signal(table):
        return lambda state, joint: table.mean[cell(state, joint)]

    relabelled = cmarl_opt.from_functions(
        states=draw.sample(range(4), 4),
        actions={f"m{m}": draw.sample(range(n := game.action_counts[m]), n) for m in order},
        transition=lambda state, joint: dict(game.transitions[cell(state, joint)]),
        reward=signal(game.reward),
        discount=game.discount,
        initial=dict(game.initial),
        constraints=[cmarl_opt.at_least(c.limit, signal(c.signal)) for c in game.constraints[::-1]],
    )
    first, second = cmarl_opt.solve(game), cmarl_opt.solve(relabelled)
    assert first.dual == second.dual
    assert max(first.optimum.lower, second.optimum.lower) <= min(
        first.optimum.upper, second.optimum.upper
    )


@pytest.mark.filterwarnings("ignore::cmarl_opt.RepairWarning")
@pytest.mark.parametrize("seed", range(4))
def test_exact_values_and_occupations_match_linear_algebra(seed):
    game = random_game(5, (2, 3), 2, seed=seed)
    policy = random_policy(game, np.random.default_rng(seed))
    evaluation, occupation = (
        cmarl_opt.evaluate(game, policy),
        cmarl_opt.occupation_measure(game, policy),
    )
    values = [evaluation.value, *(c.value for c in evaluation.constraints)]
    assert list(map(float, values)) == pytest.approx(float_values(game, policy))

    transitions, _, start = dense(game)
    chain = np.einsum("sa,sat->st", joint_of(policy), transitions)
    visits = 0.1 * sum(0.9**t * start @ np.linalg.matrix_power(chain, t) for t in range(400))
    assert sum(map(sum, occupation)) == 1
    assert np.array(occupation, float) == pytest.approx(visits[:, None] * joint_of(policy))
