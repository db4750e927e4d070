from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from support import dense

import cmarl_opt

RANDOM = np.random.default_rng(0)
# As many states as joint actions, so that only the stated layout can tell the axes apart.
P = RANDOM.multinomial(10, [0.25] * 4, size=(4, 4)) / 10
R = RANDOM.integers(-5, 5, (4, 4))


def build(transitions=P, reward=R, **options):
    defaults = {"layout": "SAS", "actions": (2, 2), "discount": 0.9, "initial": [0.25] * 4}
    return cmarl_opt.from_arrays(transitions, reward, **defaults | options)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([0.1, 0.2, 0.7], ["1/10", "1/5", "7/10"]),
        (np.array([0.1, 0.2, 0.7], np.float32), ["1/10", "1/5", "7/10"]),
        ([1 / 3] * 3, ["1/3"] * 3),
        (np.full(3, 1 / 3, np.float32), ["1/3"] * 3),
        ([1 - 0.9, 0.9 - 1e-12, 1e-12], ["1/10", "0.899999999999", "1e-12"]),
        ([0.5, "1/3", Fraction(1, 6)], ["1/2", "1/3", "1/6"]),
        ([Decimal("0.25"), np.float32(0.75), np.int64(0)], ["1/4", "3/4"]),
    ],
)
def test_numbers_are_read_by_one_rule(row, expected):
    game = build([[row]] * 3, [[np.int64(2**62)]] * 3, actions=[1], initial=row)
    assert [p for _, p in game.initial] == list(map(Fraction, expected))
    assert set(game.transitions) == {game.initial}
    assert cmarl_opt.evaluate(game, [[[1]] * 3]).value == 10 * 2**62


def test_the_layout_is_stated_and_never_guessed():
    assert dense(build())[0] == pytest.approx(P)
    assert dense(build(layout="ASS"))[0] == pytest.approx(P.swapaxes(0, 1))
    assert build(P.reshape(4, 2, 2, 4), R.T.reshape(2, 2, 4), reward_layout="AS") == build()
    with pytest.raises(cmarl_opt.InputError, match=r"needs \(4, 4\) or \(4, 2, 2\)"):
        build(reward=P)
    with pytest.raises(cmarl_opt.InputError, match="one of SAS, ASS"):
        build(layout="SSA")


def test_rewards_by_next_state_agent_or_state_alone():
    full = RANDOM.integers(0, 9, (4, 4, 4, 2))
    game = build(reward=full, reward_layout="SASM")
    assert dense(game)[1][0] == pytest.approx(np.einsum("sat,satm->sa", P, full) / 2)
    assert dense(build(reward=[1, 2, 3, 4], reward_layout="S"))[1][0, :, 3].tolist() == [1, 2, 3, 4]


def test_sparse_input_gives_the_same_game_as_dense():
    by_action = [sparse.csr_matrix(P[:, a]) for a in range(4)]
    assert build(by_action, sparse.coo_array(R), layout="ASS") == build()
    assert build(sparse.csr_array(P.reshape(16, 4))) == build()


def test_ten_thousand_sparse_states_load_without_being_made_dense(monkeypatch):
    for kind in (sparse.csr_array, sparse.coo_array):
        monkeypatch.setattr(kind, "toarray", None)
    states, cells = 10_000, np.arange(20_000)
    moves = sparse.csr_array((np.ones(2 * states), (cells, (cells + 1) % states)))
    game = build(moves, np.ones((states, 2)), actions=[2], initial=np.arange(states) == 0)
    cmarl_opt.save(game, "large.json")
    assert cmarl_opt.load("large.json").transitions[-1] == ((0, 1),)


def test_minus_infinity_is_a_mask_where_it_factors_by_agent():
    reward, mask = R.astype(float), np.ones((4, 2), bool)
    reward[1, 2:], mask[1, 1] = -np.inf, False
    assert build(reward=reward).unavailable == {(1, 0, 1)}
    assert build(reward=reward) == build(available=[mask, np.ones((4, 2))])
    reward[2, 3] = -np.inf
    with pytest.raises(cmarl_opt.InputError, match=r"state '2'.*combination"):
        build(reward=reward)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 0.8, 0, 0], "sum to 1.8"),
        ([2, -1, 0, 0], "negative"),
        ([np.nan] * 4, "not a finite"),
        ([0] * 4, "absorbing"),
    ],
)
def test_a_bad_row_is_refused_by_name(row, message):
    transitions = P.copy()
    transitions[1, 2] = row
    with pytest.raises(cmarl_opt.InputError, match=rf"state 'b', action \('go', '0'\).*{message}"):
        build(transitions, states=list("abcd"), actions={"x": ["stay", "go"], "y": 2})


ARCHIVE = {"transitions": P, "reward": R, "layout": "SAS", "actions": [2, 2], "discount": 0.9}
ARCHIVE |= {"initial": [0.25] * 4, "signal_cost": R > 0, "at_most_cost": 3}


def test_an_archive_works_as_a_game_file(cli):
    np.savez("game.npz", **ARCHIVE)
    game = build(constraints=[cmarl_opt.at_most(3, R > 0, name="cost")])
    assert cmarl_opt.load("game.npz") == game
    assert cli("solve", "game.npz", "--json").json["dual"] == cmarl_opt.solve(game).dual.to_json()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward_layuot": "AS"}, "unknown key 'reward_layuot'.*'reward_layout'"),
        ({"at_least_cost": 1}, "exactly one"),
        ({"at_most_cots": 1}, "unknown key"),
        ({"reward": np.array([print], object)}, "plain NumPy arrays"),
        ({"reward": [1], "index_reward": [[0, 4]]}, "outside"),
        ({"actions": [2] * 60}, "limit is 20"),
    ],
)
def test_a_bad_archive_is_refused(change, message):
    np.savez("game.npz", **ARCHIVE | change)
    with pytest.raises(cmarl_opt.InputError, match=message):
        cmarl_opt.load("game.npz")


def test_default_labels_that_are_also_names_in_another_order_are_refused():
    pandas = pytest.importorskip("pandas")
    arrays = {"layout": "SAS", "actions": [[1, 0]], "discount": 0.5, "initial": [1]}
    reward = pandas.DataFrame([[3, 5]])
    with pytest.raises(cmarl_opt.InputError, match="may be positions, or the actions' names"):
        cmarl_opt.from_arrays([[[1], [1]]], reward, **arrays)
    named = cmarl_opt.from_arrays([[[1], [1]]], reward.rename(columns=str), **arrays)
    assert list(named.reward.mean) == [5, 3]
