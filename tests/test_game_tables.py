"""A game's tables, and files that say the same."""

import copy
import itertools
import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from support import DATA, document

import cmarl_opt


def test_tables_give_their_entries_by_cell():
    game = cmarl_opt.load(DATA / "named.json")
    clear, polluted = ((0, 1),), ((1, 1),)
    assert list(game.transitions) == [clear, polluted, polluted, polluted] * 2
    assert (game.transitions[4], game.transitions[-1]) == (clear, polluted)
    assert list(game.reward.mean) == [2, 3, 3, 4, -2, -1, -1, 0]
    assert list(game.reward.entries) == [2, (2, 4), (4, 2), 4, -2, -1, -1, 0]
    with pytest.raises(IndexError):
        game.transitions[8]


def test_a_game_equals_its_copies_and_no_other():
    game = cmarl_opt.load(DATA / "named.json")
    assert len({game, copy.deepcopy(game), pickle.loads(pickle.dumps(game))}) == 1
    assert game != replace(game, transitions=cmarl_opt.load("example1").transitions)
    assert game != replace(game, reward=replace(game.reward, shares=None))
    assert game != replace(game, reward=game.constraints[0].signal)


def patterned_game(seed):
    """Each table ignores some axes, but for a few cells, so that only some rows repeat."""
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 4, random.integers(2, 5)))

    def table(choices):
        picks = random.integers(len(choices), size=[random.choice([1, n]) for n in shape])
        picks = np.where(random.random(shape) < 0.1, 0, picks)
        return np.array(choices)[picks]

    masks = [random.random((shape[0], n)) < (0.7 if seed % 2 else 1) for n in shape[1:]]
    return cmarl_opt.from_arrays(
        table(random.multinomial(4, np.ones(shape[0]) / shape[0], 3) / 4),
        table(random.integers(0, 2, (3, len(shape) - 1))),
        layout="SAS",
        reward_layout="SAM",
        actions=shape[1:],
        discount=0.5,
        initial=[Fraction(1, shape[0])] * shape[0],
        available=[mask | (np.arange(mask.shape[1]) == 0) for mask in masks],
        constraints=[cmarl_opt.at_most(1, table([1, 0, 0.5]))],
    )


def spelt_out(rows, sizes):
    """{indices: value}, from rows that must not overlap."""
    table = {}
    for state, joint, *rest, value in rows:
        key = [state, *(["*"] * (len(sizes) - 1) if joint == "*" else joint)]
        spans = (range(n) if part == "*" else [part] for part, n in zip(key, sizes, strict=True))
        for indices in itertools.product(*spans):
            cell = int(np.ravel_multi_index(indices, sizes)), *rest
            assert cell not in table
            table[cell] = (
                tuple(map(Fraction, value)) if isinstance(value, list) else Fraction(value)
            )
    return table


@pytest.mark.filterwarnings("ignore:.*zero everywhere")
@pytest.mark.parametrize("seed", range(40))
def test_wildcards_in_a_saved_game_stand_for_exactly_its_entries(seed):
    game = patterned_game(seed)
    for name in ("game.json", "game.npz"):
        cmarl_opt.save(game, name)
        assert cmarl_opt.load(name) == game
    saved, sizes = document("game.json"), (len(game.states), *game.action_counts)
    moves = {(cell, s): p for cell, row in enumerate(game.transitions) for s, p in row}
    assert spelt_out(saved["transitions"], sizes) == moves
    rewards = {(cell,): r for cell, r in enumerate(game.reward.entries) if r}
    assert spelt_out(saved["reward"], sizes) == rewards


def test_a_large_game_of_repeated_rows_is_saved_as_few(write):
    rows = {"initial": [[0, "1"]], "transitions": [["*", "*", 0, "1"]]}
    rows["reward"] = [["*", [1, "*"], "2"], [7, [0, 0], "3"]]
    head = {"format": "cmarl-game/1", "discount": 0.5, "states": 50_000}
    cmarl_opt.save(cmarl_opt.load(write(head | {"agents": [{"actions": 2}] * 2} | rows)), "a.json")
    assert {key: document("a.json")[key] for key in rows} == rows


def test_a_name_that_an_archive_would_shorten_is_refused():
    game = replace(cmarl_opt.load("example1"), states=("a\0",))
    cmarl_opt.save(game, "game.json")
    assert cmarl_opt.load("game.json") == game
    with pytest.raises(cmarl_opt.InputError, match="NUL"):
        cmarl_opt.save(game, "game.npz")


FUNCTIONS = {
    "states": [0],
    "actions": {"a": [0]},
    "transition": lambda state, _: {state: 1},
    "reward": lambda _state, _joint: 1,
    "discount": 0.5,
    "initial": {0: 1},
}
ARRAYS = {"transitions": [[[1]]], "reward": [[1]], "layout": "SAS", "actions": [1]}
ARRAYS |= {"discount": 0.5, "initial": [1]}
ONE_AGENT = cmarl_opt.from_arrays(**ARRAYS)
LIMIT = cmarl_opt.at_most(1, [[1]], name="cost")
OPTIONS = ["constraints", "observations", "horizon", "name", "description"]
CALLS = [
    (cmarl_opt.from_functions, FUNCTIONS, [*OPTIONS, "available"]),
    (cmarl_opt.from_arrays, ARRAYS, [*OPTIONS, "available", "states", "reward_layout"]),
    (cmarl_opt.from_agents, {"parts": {"a": ONE_AGENT}}, [*OPTIONS, "shared_reward"]),
    (cmarl_opt.at_least, {"limit": 1, "signal": [[1]]}, ["name", "layout"]),
    (cmarl_opt.with_constraint, {"game": ONE_AGENT, "constraint": LIMIT}, []),
    (cmarl_opt.with_limit, {"game": "example1", "constraint": "c1", "limit": 1}, []),
    (cmarl_opt.with_discount, {"game": ONE_AGENT, "discount": 0.5}, []),
    (cmarl_opt.with_horizon, {"game": ONE_AGENT, "steps": 2}, ["discount"]),
    (cmarl_opt.with_observations, {"game": ONE_AGENT, "observations": [[0]]}, []),
    (cmarl_opt.with_memory, {"game": ONE_AGENT, "length": 2}, []),
    (cmarl_opt.with_clock, {"game": ONE_AGENT, "steps": 2}, []),
]
WRONG = [None, True, -1, 3, 2.5, 1j, "", "text", b"bytes", object(), LIMIT, ONE_AGENT, {1}, {}, []]
WRONG += [
    {"a": None},
    {"a": [[0]]},
    {"a": 3},
    [None],
    [[]],
    [[{}]],
    [[[[1]]]],
    [LIMIT, 1],
    [1, [1]],
]
WRONG += [lambda: 1, [lambda: 1], [[[{1}]]], {"a": lambda _: [{1}]}]
WRONG += [np.array(1), np.array([]), np.ones((2, 2)), np.array([["x"]]), np.array([[1j]])]


@pytest.mark.parametrize(
    ("function", "good", "optional"), CALLS, ids=lambda c: getattr(c, "__name__", "")
)
def test_a_wrong_kind_of_argument_gets_our_error_or_a_game_that_can_be_saved(
    function, good, optional
):
    refused = 0
    for name, value in itertools.product([*good, *optional], WRONG):
        try:
            made = function(**good | {name: value})
        except cmarl_opt.InputError:
            refused += 1
            continue
        if isinstance(made, cmarl_opt.Game):
            cmarl_opt.save(made, "game.json")
            assert cmarl_opt.load("game.json") == made
    assert refused > len(WRONG) / 2
