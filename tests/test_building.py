"""Games from functions, parts and other games, and the catalogue."""

from fractions import Fraction

import numpy as np
import pytest
from support import dense, small

import cmarl_opt
from cmarl_opt import generators


@pytest.mark.parametrize("name", cmarl_opt.models())
def test_each_catalogue_model_is_its_generator_survives_saving_and_is_certified(name):
    game = cmarl_opt.load(name)
    cmarl_opt.save(game, "copy.json")
    assert game == cmarl_opt.load("copy.json") == getattr(generators, name.replace("-", "_"))()
    assert game.description
    result = cmarl_opt.solve(game, tol=1e-6)
    assert result.status == "optimal"
    assert float(result.dual.upper) == pytest.approx(cmarl_opt.relax(game).value, abs=1e-6)


@pytest.mark.parametrize(
    ("game", "name"),
    [
        (generators.example2(), "example2"),
        (generators.matrix_game(), "irrational"),
        (generators.pollution_tax(4), "pollution-M4"),
        (generators.radio_channel(3, 1, "3.103"), "access-M3-B1"),
    ],
)
def test_generators_rebuild_the_reference_games(game, name):
    reference = cmarl_opt.solve(small(name), tol=1e-3)
    assert cmarl_opt.verify(reference.certificate, game=game).dual == reference.dual


def test_congestion_in_closed_form():
    # Two agents at each of the best facilities earn 10; one step apart ends a bad state.
    safe, bad = 100, Fraction(13, 4) - 100 + 90
    assert cmarl_opt.solve("congestion").optimum.lower == (safe + bad) / 2
    assert cmarl_opt.solve(generators.congestion(budget=1, penalty=10), tol=1e-6).multipliers[0] > 0


def test_the_energy_marketplace_rounds_halves_to_even():
    game = generators.energy_marketplace(agents=4)
    cell = game.joint_actions.index((1, 0, 0, 0))  # 2 × mean = 1/2, so 0 … 4 become 0, 2, 2, 4, 4
    assert dense(game)[0][0, cell] == pytest.approx(0.02 + 0.18 * np.array([1, 0, 2, 0, 2]))
    assert game.reward.mean[cell] == 2 - Fraction(1, 4) - 4


def test_random_games_follow_their_seed():
    assert generators.random_game(seed=1) == generators.random_game(seed=1)
    assert generators.random_game(seed=1).reward != generators.random_game(seed=2).reward


def test_a_clock_removes_the_gap_of_example1():
    result = cmarl_opt.solve(cmarl_opt.with_clock("example1", 1))
    assert (result.optimum.lower, result.gap.upper) == (2, 0)


@pytest.mark.parametrize("discounted", [True, False])
def test_a_finite_horizon_agrees_with_backward_induction(discounted):
    game = generators.random_game(4, (2, 3), 0, seed=5)
    transitions, (reward,), start = dense(game)
    values = np.zeros(4)
    for _ in range(6):
        values = (reward + (0.9 if discounted else 1) * transitions @ values).max(axis=1)
    finite = cmarl_opt.with_horizon(game, 6, discount=None if discounted else 1)
    assert float(cmarl_opt.solve(finite).optimum.lower) == pytest.approx(start @ values)


def test_derived_games():
    assert cmarl_opt.solve(cmarl_opt.with_discount("example2", 0.75)).optimum.lower == 4
    by_function = cmarl_opt.with_constraint(
        "example2", cmarl_opt.at_most(1, lambda _, a: a == ("0", "0"))
    )
    assert by_function == cmarl_opt.with_constraint(
        "example2", cmarl_opt.at_most(1, [[1, 0, 0, 0]])
    )
    assert cmarl_opt.solve(by_function).dual.upper == 1
    with pytest.raises(cmarl_opt.InputError, match="nearest valid one is 'spending'"):
        cmarl_opt.with_limit("pollution-tax", "spendng", 3)
    with pytest.raises(cmarl_opt.InputError, match="used 2 times"):
        cmarl_opt.with_constraint("example1", cmarl_opt.at_most(1, [1], name="c1", layout="S"))


def test_uncoupled_agents_earn_the_mean_of_their_own_optima():
    parts = {name: generators.random_game(3, (2,), 1, seed=seed) for seed, name in enumerate("ab")}
    own = [cmarl_opt.solve(part).dual.upper for part in parts.values()]
    team = cmarl_opt.from_agents(parts, shared_reward=lambda _states, _actions: 1)
    assert [c.name for c in team.constraints] == ["a: c1", "b: c1"]
    assert sum(own) / 2 + 10 in cmarl_opt.solve(team).optimum


def test_functions_see_only_available_actions_and_their_faults_are_placed():
    def build(transition):
        return cmarl_opt.from_functions(
            states=["on", "off"],
            actions={"a": ["keep", "flip"]},
            available=lambda state, _agent, action: (state, action) != ("off", "flip"),
            transition=transition,
            reward=lambda state, _: state == "on",
            discount=0.5,
            initial={"on": 1},
        )

    moves = {("on", "keep"): "on", ("on", "flip"): "off", ("off", "keep"): "off"}
    assert build(lambda state, joint: {moves[state, joint[0]]: 1}).unavailable == {(1, 0, 1)}
    with pytest.raises(
        cmarl_opt.InputError, match=r"state 'on', action \('keep'\): unknown state 'of'"
    ):
        build(lambda _state, _joint: {"of": 1})
