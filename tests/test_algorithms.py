import numpy as np
import pytest
from support import dense, float_values, joint_of, random_policy, small

import cmarl_opt
from cmarl_opt.algorithms import PolicyGradient, Primal, PrimalDual, run
from cmarl_opt.generators import random_game

pytestmark = pytest.mark.filterwarnings("ignore::cmarl_opt.RepairWarning")


def start(p, q):
    return [[[p, 1 - p]], [[q, 1 - q]]]


def trace(algorithm, game, steps, first=None):
    return cmarl_opt.audit_run(game, run(algorithm, game, steps=steps, start=first)).trace


def test_on_example1_only_the_primal_method_succeeds():
    iterates = run(PrimalDual(), "example1", steps=2000)
    primal_dual = cmarl_opt.audit_run("example1", iterates).trace
    assert primal_dual.best is None
    assert (primal_dual.average.value, primal_dual.average.feasible) == (2, True)

    primal = trace(Primal(step=0.001), "example1", 5000, start(0.7, 0.7))
    assert 1.249 < primal.best.value <= 1.25
    assert primal.violations[-100:].min() == 0 < primal.violations[-100:].max()


def test_on_example2_the_primal_method_stalls_only_from_a_balanced_start():
    assert trace(PrimalDual(), "example2", 1).best.value == 2
    stalled = trace(Primal(), "example2", 1000)
    assert stalled.best is None
    assert stalled.last.constraints[0].value == 1
    assert trace(Primal(), "example2", 2000, start(0.501, 0.5)).best.value > 1.999


def test_with_one_agent_the_methods_approach_the_lp():
    game = small("one-agent")
    value = cmarl_opt.relax(game).value

    def errors(steps):
        methods = (PrimalDual(), PolicyGradient(), Primal())
        *lagrangian, primal = (trace(method, game, steps) for method in methods)
        averages = [abs(t.average_value - value) + t.average_violation for t in lagrangian]
        return np.array([*averages, value - float(primal.best.value)])

    short, long = errors(300), errors(4000)
    assert (long < short / 2).all()
    assert (long < np.array([0.01, 0.05, 0.01]) * value).all()


def test_parameters_take_effect():
    capped = trace(PrimalDual(multiplier_cap=0), "pollution-tax", 50)
    assert len(set(capped.values[:, 0])) == 1
    assert trace(Primal(tolerance=1), "example1", 1000, start(0.7, 0.7)).last.value > 1.99
    game = random_game(4, (2, 2), 3)
    first, again, other = (run(Primal(seed=seed), game, steps=30)[-1] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("algorithm", [PrimalDual(), Primal(), PolicyGradient()])
def test_default_steps_do_not_depend_on_units(algorithm):
    games = map(small, ("example1", "huge-units"))
    usual, huge = (
        np.array(run(algorithm, game, steps=40, start=start(0.7, 0.6))) for game in games
    )
    assert usual == pytest.approx(huge)


def test_local_advantages_match_finite_differences():
    game = cmarl_opt.with_constraint(
        random_game(3, (2, 3), 0), cmarl_opt.at_most(1, [1, 0, 2], layout="S")
    )
    policy = random_policy(game, np.random.default_rng(0))
    local = cmarl_opt.advantages(game, policy).local
    visits = np.array(cmarl_opt.occupation_measure(game, policy), float).sum(axis=1)
    for m, table in enumerate(policy):
        for s, a in np.ndindex(table.shape):
            moved = [own.copy() for own in policy]
            moved[m][s] += 1e-7 * (np.eye(table.shape[1])[a] - table[s])
            slopes = (float_values(game, moved) - float_values(game, policy)) / 1e-7
            assert slopes == pytest.approx(
                [10 * visits[s] * local[k][m][s][a] for k in (0, 1)], abs=1e-4
            )


@pytest.mark.parametrize(
    ("name", "gaps"),
    [("example1", [2, 1, 1]), ("example2", [1, 2]), (small("unavailable"), [2, 1, 1])],
)
def test_advantage_gaps_of_the_examples(name, gaps):
    assert [gap.bounds for gap in cmarl_opt.advantage_gaps(name)] == [
        cmarl_opt.Interval(x, x) for x in gaps
    ]


def test_additive_games_have_no_advantage_gap():
    random = np.random.default_rng(1)
    first, second = random.multinomial(10, [1 / 3] * 3, size=(2, 3, 2))
    reward = random.integers(9, size=(3, 2, 1)) + random.integers(9, size=(3, 1, 2))
    transitions = (first[:, :, None] + second[:, None, :]) / 20
    game = cmarl_opt.from_arrays(
        transitions, reward, layout="SAS", actions=(2, 2), discount=0.9, initial=[1, 0, 0]
    )
    assert cmarl_opt.advantage_gaps(game)[0].bounds == cmarl_opt.Interval(0, 0)


def mismatch(game, policy):
    """max |A − Σ A^m| for each signal of a two-agent game."""
    transitions, signals, _ = dense(game)
    joint, (p, q) = joint_of(policy), np.array(policy, float)
    system = np.eye(len(joint)) - 0.9 * np.einsum("sa,sat->st", joint, transitions)
    values = np.linalg.solve(system, np.einsum("sa,ksa->sk", joint, signals)).T
    advantage = signals + 0.9 * np.einsum("sat,kt->ksa", transitions, values) - values[..., None]
    advantage = advantage.reshape(*values.shape, 2, 2)
    local = (
        np.einsum("ksab,sb->ksa", advantage, q)[..., None]
        + np.einsum("ksab,sa->ksb", advantage, p)[:, :, None]
    )
    return np.abs(advantage - local).max(axis=(1, 2, 3))


@pytest.mark.parametrize("seed", range(5))
def test_no_policy_exceeds_the_upper_bound_and_one_attains_the_lower(seed):
    game, random = random_game(4, (2, 2), 1, seed=seed), np.random.default_rng(seed)
    gaps = cmarl_opt.advantage_gaps(game)
    policies = [
        *random.dirichlet([0.3, 0.3], (100, 2, 4)),
        *np.eye(2)[random.integers(2, size=(100, 2, 4))],
    ]
    largest = np.max([mismatch(game, policy) for policy in policies], axis=0)
    for k, gap in enumerate(gaps):
        assert largest[k] <= gap.bounds.upper + 1e-9
        assert mismatch(game, gap.policy)[k] >= gap.bounds.lower - 1e-9
        assert gap.bounds.lower > 0.8 * largest[k]
