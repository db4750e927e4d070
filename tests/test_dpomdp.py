from fractions import Fraction

import numpy as np
import pytest
from support import DATA, dense

import cmarl_opt

RELAY = (DATA / "relay.dpomdp").read_text()

pytestmark = pytest.mark.filterwarnings("ignore:Read as a fully observable")


def test_every_form_of_statement():
    game = cmarl_opt.load(DATA / "relay.dpomdp")
    transitions, (reward,), start = dense(game)
    expected = np.repeat(np.eye(3)[:, None], 4, axis=1)
    expected[:, 1] = np.roll(np.eye(3), 1, axis=1)
    expected[0, 2], expected[:2, 3], expected[2, 3] = [0.25, 0.25, 0.5], 1 / 3, [0, 1, 0]
    cost = np.ones((3, 4))
    cost[0, 1], cost[0, 2] = 0.1 * 10 + 0.9 * 20, 0.25 * 4 + 0.25 * 4 + 0.5 * 1
    cost[2, 3], cost[1, 0] = 0.5 * 1 + 0.5 * 5, 7

    assert transitions == pytest.approx(expected)
    assert reward == pytest.approx(-cost)
    assert list(start) == [0.5, 0, 0.5]
    assert game.discount == Fraction(1, 2)


def test_convert_keeps_the_names_and_says_what_it_ignores(cli):
    outcome = cli("convert", DATA / "relay.dpomdp", "--output", "relay.json")
    assert "fully observable" in outcome.err
    game = cmarl_opt.load("relay.json")
    assert game.states == ("low", "mid", "high")
    assert (game.agents[0].name, game.agents[0].actions) == ("ann", ("hold", "pass"))


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("start:\n0.2 0.3 0.5", [0.2, 0.3, 0.5]),
        ("start: uniform", [1 / 3] * 3),
        ("", [1 / 3] * 3),
        ("start: mid", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start include: low 1", [0.5, 0.5, 0]),
    ],
)
def test_starts(write, line, start):
    game = cmarl_opt.load(write(RELAY.replace("start exclude: mid", line), "a.dpomdp"))
    assert list(dense(game)[2]) == start


def test_the_quoted_dialect_with_windows_line_ends(write):
    quoted = RELAY.replace("cost", '"cost"').replace("low", '"low"').replace("\n", "\r\n")
    assert cmarl_opt.load(write(quoted, "relay.dpomdp")) == cmarl_opt.load(DATA / "relay.dpomdp")


def test_a_later_wildcard_overrides_a_particular_reward(write):
    game = cmarl_opt.load(write(RELAY + "R: * : * : * : * : -2\n", "a.dpomdp"))
    assert set(game.reward.mean) == {2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("discount: .5", "discount: 1", "line 3: the discount is 1.*--discount"),
        ("T: 2 : low", "T: 0 2 0 : low", "line 21: there is no action with index 2"),
        ("T: 2 : low", "T: 4 : low", "line 21: there is no joint action with index 4"),
        ("T: 2 : low", "T: 2 : lo", "line 21: unknown state 'lo'.*'low'"),
        ("0.25 0.25 0.5", "0.25 0.25", "line 21: expected 3 number"),
        ("0.25 0.25 0.5", "1.5 0 -0.5", "line 21: a probability is negative"),
        ("0.25 0.25 0.5", "0.25 0.25 0.4", "state 'low'.*sum to 0.9"),
        ("0.1 0.9", "0.1 0.8", "O, after state 'low'.*sum to 0.9"),
        ("values: cost", "valeus: cost", "line 4: unknown keyword"),
        ("values: cost", "values: cost\nvalues: reward", "line 5: 'values' was given on line 4"),
        ("values: cost", "", "no 'values:'"),
        ("states: low mid high", "states: 1000000000", "line 5: too many states"),
        ("2\nonly", "2", "line 7: expected one line of actions for each of 3"),
    ],
)
def test_a_fault_is_refused_with_its_line(write, old, new, message):
    with pytest.raises(cmarl_opt.InputError, match=message):
        cmarl_opt.load(write(RELAY.replace(old, new), "a.dpomdp"))
