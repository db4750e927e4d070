"""Observations, horizons, clocks and memory, from every builder and through every file."""

import itertools
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from support import ROOT, changed, dense, document

import cmarl_opt
from cmarl_opt import generators

SIDES = ["left", "right"]
STATES = [(side, "start") for side in SIDES] + list(itertools.product(SIDES, SIDES))


def tiger(horizon=None, discount=1):
    """One agent listens, and hears the right side 85 times in 100, or opens a door."""

    def transition(state, joint):
        side, other = state[0], SIDES[state[0] == "left"]
        if joint == ("listen",):
            return {(side, side): 0.85, (side, other): 0.15}
        return dict.fromkeys(STATES[2:], 0.25)

    return cmarl_opt.from_functions(
        states=STATES,
        actions={"hunter": ["listen", *SIDES]},
        transition=transition,
        reward=lambda state, joint: {"listen": -1, state[0]: -100}.get(joint[0], 10),
        observations={"hunter": lambda state: state[1]},
        initial=dict.fromkeys(STATES[:2], 0.5),
        discount=discount,
        horizon=horizon,
    )


def episode_value(game, choose):
    """By forward induction; `choose(t, state)` is a flat joint action."""
    transitions, (reward, *_), mass = dense(game)
    value, every = 0, np.arange(len(mass))
    for t in range(game.horizon):
        joints = [choose(t, s) for s in every]
        value += float(game.discount) ** t * mass @ reward[every, joints]
        mass = mass @ transitions[every, joints]
    return value


def test_every_builder_gives_the_same_labels_and_horizon():
    game = tiger(3)
    transitions, (reward,), start = dense(game)
    heard = [state[1] for state in STATES]
    arrays = {"layout": "SAS", "discount": 1, "initial": start, "states": STATES, "horizon": 3}
    arrays["actions"] = {"hunter": game.agents[0].actions}
    assert (game.horizon, game.agents[0].observes) == (3, tuple(heard))
    by_state = [dict(zip(STATES, heard, strict=True))]
    for given in ([heard], {"hunter": np.array(heard)}, by_state, [lambda state: state[1]]):
        assert cmarl_opt.from_arrays(transitions, reward, observations=given, **arrays) == game
    blind = cmarl_opt.with_observations(game, {"hunter": None})
    assert blind == cmarl_opt.from_arrays(transitions, reward, **arrays)
    assert cmarl_opt.with_observations(blind, [lambda name: name.split("'")[3]]) == game
    assert cmarl_opt.with_horizon(tiger(discount=0.5), 3, discount=1) == game
    assert cmarl_opt.with_horizon(game, None, discount=0.5) == tiger(discount=0.5)


def test_labels_are_text_and_equal_values_share_one():
    given = [1, np.int64(1), (0, np.int64(2)), [0, 2], np.array([0, 2]), "1"]
    game = cmarl_opt.with_observations(tiger(2), [given])
    assert game.agents[0].observes == ("1", "1", "(0, 2)", "(0, 2)", "(0, 2)", "1")


def test_a_team_observes_by_part_and_keeps_the_parts_horizon():
    walker = cmarl_opt.with_horizon(generators.random_game(2, (2,), 0, seed=1), 3, discount=1)
    team = cmarl_opt.from_agents({"a": walker, "b": tiger(3)})
    assert team.agents[0].observes == ("0",) * 6 + ("1",) * 6
    assert team.agents[1].observes == tiger(3).agents[0].observes * 2
    assert team.horizon == 3
    (first, *_), (second, *_) = dense(walker), dense(tiger(3))
    product = np.einsum("sat,ubv->suabtv", first, second).reshape(12, 6, 12)
    assert dense(team)[0] == pytest.approx(product)
    with pytest.raises(cmarl_opt.InputError, match="horizons differ"):
        cmarl_opt.from_agents({"a": walker, "b": tiger(2)})
    assert cmarl_opt.from_agents({"a": walker, "b": tiger(2)}, horizon=5).horizon == 5


@pytest.mark.parametrize("ending", [".json", ".npz"])
def test_files_keep_labels_and_horizon_and_the_horizon_can_be_overridden(ending):
    for game in (tiger(3), tiger(discount=0.5), cmarl_opt.with_memory(tiger(3), 2)):
        cmarl_opt.save(game, f"game{ending}")
        assert cmarl_opt.load(f"game{ending}") == game
        assert cmarl_opt.load(f"game{ending}", horizon=2) == replace(game, horizon=2)


def test_the_format_is_the_lowest_that_will_do_and_fits_the_schema(write):
    schema = document(ROOT / "docs" / "game.schema.json")
    blind = cmarl_opt.with_observations(tiger(discount=0.5), [None])
    for game, version in [(blind, 1), (tiger(discount=0.5), 2), (tiger(2), 2)]:
        cmarl_opt.save(game, "game.json")
        assert document("game.json")["format"] == f"cmarl-game/{version}"
        jsonschema.validate(document("game.json"), schema)
    saved, labels = document("game.json"), ("agents", 0, "observes")
    assert cmarl_opt.load(write(changed(saved, (*labels, 0), 7))).agents[0].observes[0] == "7"
    for path, value, message in [
        (("format",), "cmarl-game/1", "need the format"),
        (("horizon",), 0, "horizon: must be a whole number"),
        (("horizon",), 10**9, "limit is"),
        (("discount",), 2, "from 0 to 1"),
        ((*labels, 0), 0.5, "text or an integer"),
    ]:
        with pytest.raises(cmarl_opt.InputError, match=message):
            cmarl_opt.load(write(changed(saved, path, value)))
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(changed(saved, path, value), schema)
    with pytest.raises(cmarl_opt.InputError, match="one for each of the 6 states"):
        cmarl_opt.load(write(changed(saved, labels, ["a"])))


def test_derived_games_keep_labels_and_horizon():
    game = cmarl_opt.with_constraint(tiger(3), cmarl_opt.at_most(1, lambda _, a: a == ("listen",)))
    game = cmarl_opt.with_discount(cmarl_opt.with_limit(game, "c1", 2), 1)
    assert replace(game, constraints=()) == tiger(3)
    clocked = cmarl_opt.with_clock(tiger(discount=0.5), 2)
    assert clocked.agents[0].observes[::6] == ("start@0", "start@1", "start@2")


def test_two_remembered_observations_give_the_tigers_known_optimum():
    game = cmarl_opt.with_memory(tiger(3), 2)
    assert len(game.states) == 2 + 4 + 8 + 1
    plan = {"left > left": 2, "right > right": 1}
    labels = game.agents[0].observes
    # Listen twice, and open the other door if the two agree.
    expected = -2 + 10 * 0.85**2 - 100 * 0.15**2 - 2 * 0.85 * 0.15
    assert episode_value(game, lambda _, s: plan.get(labels[s], 0)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_a_policy_with_memory_earns_what_following_every_history_gives(seed):
    random = np.random.default_rng(seed)
    game = cmarl_opt.with_horizon(generators.random_game(4, (2, 2), 0, seed=seed), 4)
    game = cmarl_opt.with_observations(game, random.choice(["x", "y"], (2, 4)))
    length, (transitions, (reward,), start) = 1 + seed % 5, dense(game)
    choices = {}

    def joint(t, labels):
        a, b = (choices.setdefault((t, *key), random.integers(2)) for key in enumerate(labels))
        return 2 * a + b

    def value(path):
        seen = [" > ".join(agent.observes[s] for s in path[-length:]) for agent in game.agents]
        cell = path[-1], joint(len(path) - 1, seen)
        onward = np.flatnonzero(transitions[cell]) if len(path) < 4 else []
        return reward[cell] + 0.9 * sum(transitions[cell][s] * value([*path, s]) for s in onward)

    expected = sum(p * value([s]) for s, p in enumerate(start))
    wider = cmarl_opt.with_memory(game, length)
    found = episode_value(wider, lambda t, s: joint(t, [a.observes[s] for a in wider.agents]))
    assert found == pytest.approx(expected)


def test_memory_keeps_only_what_can_occur_and_refuses_what_it_cannot_hold():
    endless = tiger(discount=0.5)
    assert cmarl_opt.with_memory(endless, 1) == endless
    assert cmarl_opt.with_memory(tiger(2), 1) == tiger(2)
    assert len(cmarl_opt.with_memory(tiger(1), 1).states) == 2 + 1
    assert len(cmarl_opt.with_memory(endless, 2).states) == 2 + 4 + 8
    with pytest.raises(cmarl_opt.InputError, match="set the horizon first"):
        cmarl_opt.with_horizon(cmarl_opt.with_memory(tiger(3), 2), 4)
    with pytest.raises(cmarl_opt.InputError, match="set the horizon first"):
        cmarl_opt.from_agents({"a": cmarl_opt.with_memory(tiger(3), 2)}, horizon=4)
    with pytest.raises(cmarl_opt.InputError, match=r"remembering 1000 .* too many .* limit is"):
        cmarl_opt.with_memory(generators.random_game(30, (6, 6), 0, seed=0), 1000)


def test_different_histories_never_share_a_label():
    def labels(names):
        seen = {"start": "start", **dict(zip(SIDES, names, strict=True))}
        game = cmarl_opt.with_observations(tiger(4), [[seen[state[1]] for state in STATES]])
        return set(cmarl_opt.with_memory(game, 3).agents[0].observes)

    assert len(labels(["a", "a > a"])) == len(labels(["a", "b"]))


@pytest.mark.parametrize("length", [1, 2])
def test_a_states_name_is_not_a_label_that_another_agent_shares(length):
    game = cmarl_opt.from_functions(
        states=[0, 1],
        actions={"a": [0, 1], "b": [0, 1]},
        transition=lambda state, _: {state: 1},
        reward=lambda _, joint: joint[0] != joint[1],
        observations={"a": lambda _: 0},
        initial={0: 1},
        discount=1,
        horizon=2,
    )
    recalling = cmarl_opt.with_memory(game, length)
    assert 2 in cmarl_opt.solve(recalling, policies="local,shared,deterministic").optimum
