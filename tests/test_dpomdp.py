import gzip
import warnings
from fractions import Fraction

import numpy as np
import pytest
from support import DATA, dense

import cmarl_opt

RELAY = (DATA / "relay.dpomdp").read_text()

pytestmark = pytest.mark.filterwarnings("ignore:Read as a fully observable", "ignore:lines .* give")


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
        ("0.1 0.9", "0.1 0.8", "O, on reaching state 'mid'.*sum to 0.9"),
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


@pytest.mark.parametrize("name", ["relay.dpomdp.gz", "relay.DPOMDP", "relay.DPOMDP.GZ"])
def test_compressed_files_and_capital_endings(write, name):
    data = gzip.compress(RELAY.encode()) if name.lower().endswith("gz") else RELAY
    assert cmarl_opt.load(write(data, name)) == cmarl_opt.load(DATA / "relay.dpomdp")


def test_a_damaged_archive_is_refused(write):
    with pytest.raises(cmarl_opt.InputError, match="cannot be read"):
        cmarl_opt.load(write(gzip.compress(RELAY.encode())[:-20], "a.dpomdp.gz"))


def test_an_ending_that_is_not_read_is_named_but_json_may_have_any(write):
    with pytest.raises(
        cmarl_opt.InputError, match=r"the ending '\.pomdpx' is not one that is read"
    ):
        cmarl_opt.load(write("<pomdpx/>", "a.pomdpx"))
    cmarl_opt.save(cmarl_opt.load("example1"), "game.txt")
    assert cmarl_opt.load("game.txt") == cmarl_opt.load("example1")


def test_wildcard_rewards_for_each_of_many_next_states_are_not_expanded(write):
    states = 2025
    header = f"agents: 2\ndiscount: 0.5\nvalues: reward\nstates: {states}\n"
    lines = ["actions:", "2", "2", "observations:", "2", "2", "T: * : * : * : 0"]
    lines += [f"T: * : {s} : {(s + 1) % states} : 1" for s in range(states)]
    lines += [f"R: * : * : {s} : * : {s}" for s in range(states)]
    game = cmarl_opt.load(write(header + "\n".join(lines), "ring.dpomdp"))
    assert list(game.reward.mean)[::4] == [*range(1, states), 0]


@pytest.mark.parametrize(("general", "warns"), [(3, True), (0, False)])
def test_rewards_that_madp_would_add_are_overridden_with_a_warning(write, general, warns):
    rewards = f"R: * : low : * : * : {general}\nR: * : low : low : * : 5\n"
    with warnings.catch_warnings(record=True, action="always") as caught:
        game = cmarl_opt.load(write(RELAY[: RELAY.index("R:")] + rewards, "a.dpomdp"))
    assert game.reward.mean[0] == -5
    assert any("lines 33 and 34" in str(w.message) for w in caught) == warns


def test_every_form_of_cassandras_format():
    transitions, (reward,), start = dense(cmarl_opt.load(DATA / "door.pomdp"))
    assert transitions.tolist() == [
        [[1, 0], [0.25, 0.75], [0.5, 0.5]],
        [[0, 1], [0.25, 0.75], [1, 0]],
    ]
    assert reward.tolist() == [[-1, 20, 0], [-1, 0, 4]]
    assert list(start) == [0.25, 0.75]


def test_kept_observations_are_drawn_with_the_next_state():
    game = cmarl_opt.load(DATA / "door.pomdp", observations=True)
    labels = ("start", "noise-left", "noise-right")
    assert game.states == tuple(f"{s} ({o})" for s in ("left", "right") for o in labels)
    assert game.agents[0].observes == labels * 2
    transitions, (reward,), start = dense(game)
    assert list(start) == [0.25, 0, 0, 0.75, 0, 0]
    assert transitions[:3, 0].tolist() == [[0, 0.8, 0.2, 0, 0, 0]] * 3
    assert transitions[3:, 1].tolist() == [[0, 0.125, 0.125, 0, 0.375, 0.375]] * 3
    assert reward.tolist() == [[-1, 20, 0]] * 3 + [[-1, 0, 4]] * 3


def test_each_agent_observes_its_own_part_and_only_reachable_pairs_are_kept(cli, write):
    stuck = RELAY.replace("start exclude: mid", "start: high") + "T: * : high :\n0 0 1\n"
    stuck += "O: * : high :\n0 1\n"
    arguments = ["--output", "a.json", "--observations", "--horizon", 3, "--discount", 1]
    assert "fully observable" not in cli("convert", write(stuck, "a.dpomdp"), *arguments).err
    game = cmarl_opt.load("a.json")
    assert [a.observes for a in game.agents] == [("start", "loud"), ("start", "0"), ("start", "0")]
    assert (game.horizon, game.discount) == (3, 1)


def test_an_observation_named_start_stays_apart_from_the_first_step(write):
    text = (DATA / "door.pomdp").read_text().replace("noise-left", "start")
    game = cmarl_opt.load(write(text, "a.pomdp"), observations=True)
    assert game.agents[0].observes[:3] == ("start of play", "start", "noise-right")


def test_a_game_without_observations_has_none_to_keep():
    with pytest.raises(cmarl_opt.InputError, match="no observations"):
        cmarl_opt.load(DATA / "small" / "example1.json", observations=True)


def pomdp(body, states="s", actions="a", observations="o"):
    return (
        f"discount: 0.5\nvalues: reward\nstates: {states}\nactions: {actions}\n"
        + f"observations: {observations}\n" * bool(observations)
        + body
    )


def optimum(path):
    found = cmarl_opt.solve(path, tol=0).optimum
    assert found.exact
    return found.lower


STILL = "T: * identity\nO: * uniform\n"


@pytest.mark.parametrize("names", ["-1 0 1", "1 0", "1 2", "2 0 1", "0 1"])
@pytest.mark.parametrize("ending", [".pomdp", ".dpomdp"])
def test_actions_named_by_whole_numbers_are_read_by_name(write, names, ending):
    colon = ":" * (ending == ".dpomdp")
    lines = [f"R: {a} : * : * : * {colon} {10 + int(a)}\n" for a in names.split()]
    text = "agents: 1\n" * len(colon) + pomdp(STILL + "".join(lines), actions=names)
    game = cmarl_opt.load(write(text, f"a{ending}"))
    assert list(game.reward.mean) == [10 + int(a) for a in game.agents[0].actions]


def test_states_and_observations_follow_the_same_rule(write):
    body = "start: 1\nT: a : 1 : 0 1\nT: a : 0 : 0 1\nO: a : 0 : 0 1\nR: a : 1 : * : * 3\n"
    path = write(pomdp(body, states="1 0", observations="1 0"), "a.pomdp")
    game = cmarl_opt.load(path, observations=True)
    assert (game.states, list(game.reward.mean)) == (("1 (start)", "0 (0)"), [3, 0])


def test_a_file_may_have_names_in_its_header_and_indices_below(write):
    rewards = "".join(f"R: 0 : {s} : * : * {r}\n" for s, r in enumerate([1, 2, 5]))
    assert optimum(write(pomdp(f"start: 0 0 1\n{STILL}{rewards}", "1 2 3"), "a.pomdp")) == 10
    # The action is given by index, so the state is too: 2 is the third, though it names the second.
    text = pomdp(f"start: 0 0 1\n{STILL}R: 0 : 2 : * : * 5", "1 2 3")
    assert optimum(write(text, "a.pomdp")) == 10


def test_a_file_that_mixes_names_and_indices_is_refused(write):
    text = pomdp(f"{STILL}R: a : 3 : * : * 1\nR: 0 : 1 : * : * 1", states="1 2 3")
    with pytest.raises(cmarl_opt.InputError, match=r"state 3 on line 8 .* action 0 on line 9"):
        cmarl_opt.load(write(text, "a.pomdp"))


@pytest.mark.parametrize("gap", [" ", "\n", " # a comment: with a colon\n\n"])
def test_line_ends_mean_nothing_in_a_pomdp(write, gap):
    lines = (DATA / "door.pomdp").read_text().split("\n")[1:]
    words = " ".join(lines).replace(":", " : ").replace(" -1", " - 1").split()
    assert cmarl_opt.load(write(gap.join(words), "door.pomdp"), observations=True) == (
        cmarl_opt.load(DATA / "door.pomdp", observations=True)
    )


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (pomdp("T: a : s : s : 1.0\nO: a : s : o : 1\nR: a : s : s : o : - 1"), -2),
        (pomdp(f"{STILL}start: x\nT: a : x :\n0.5 0.5\nR: a : y : 3", "x y"), 2),
        (pomdp(f"{STILL}start: x y\nR: a : x : * : * 1", "x y z"), 1),
        (pomdp(f"{STILL}start: 1 3\nR: a : 3 : * : * 1", "1 2 3"), 1),
        (pomdp(f"{STILL}start exclude: T\nR: R : O : * : * 1", "T O", "L R"), 2),
        (pomdp(f"{STILL}R: - : s : s : - - 2\nR: + : s : s : + 4", "s", "+ -", "+ -"), 4),
    ],
)
def test_what_other_writers_put_in_a_pomdp(write, text, value):
    assert optimum(write(text, "a.pomdp")) == value


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.pomdp", "a.mdp", "a.MDP"])
@pytest.mark.parametrize("reward", ["a : x : * 3", "a : x\n0 3", "a\n0 3\n0 0", "a : x : y : * 3"])
def test_an_mdp_has_no_observations(write, name, reward):
    text = pomdp(f"start: x\nT: a : * : y 1\nR: {reward}", "x y", observations="")
    assert optimum(write(text, name)) == 3


def test_a_row_may_miss_by_what_pomdp_solve_allows(write):
    text = pomdp(f"{STILL}T: a : x\n0.5 0.499995 0.0000001", "x y z")
    with pytest.warns(cmarl_opt.RepairWarning):
        game = cmarl_opt.load(write(text, "a.pomdp"))
    assert sum(p for _, p in game.transitions[0]) == 1
    with pytest.raises(cmarl_opt.InputError, match=r"state 'x'.*within 0\.00001"):
        cmarl_opt.load(write(text.replace("0.499995", "0.499985"), "a.pomdp"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{STILL}Q: a : s 1", "line 8: unknown keyword 'Q'"),
        (f"{STILL}\nR: a : t : * : * 1", "line 9: unknown state 't'"),
        (f"{STILL}R: a : s : s : o", "line 8: .*'o'"),
        (f"{STILL}R: a : s : s : o 1 2", "line 8: expected 1 number"),
        (f"{STILL}R:", "line 8: expected"),
        (f"start: 0.5 0.5\n{STILL}", "line 6: expected 1 number"),
    ],
)
def test_a_fault_in_a_pomdp_is_refused_with_its_line(write, body, message):
    with pytest.raises(cmarl_opt.InputError, match=message):
        cmarl_opt.load(write(pomdp(body), "a.pomdp"))


# The side is drawn once and named after each move, rightly three times in four.
GUESS = pomdp(
    "T: * identity\nO: * 0.75 0.25 0.25 0.75\nR: x : x : * : * 1\nR: y : y : * : * 1", *["x y"] * 3
)


def test_remembering_implies_observing(cli, write):
    path = write(GUESS, "guess.pomdp")
    cli("convert", path, "--horizon", 3, "--discount", 1, "--remember", 2, "--output", "all.json")
    assert 0.5 + 0.75 + 0.75 in cmarl_opt.solve("all.json", policies="local,deterministic").optimum
    assert "x > y" in cmarl_opt.with_memory(path, 2).agents[0].observes
    with pytest.raises(cmarl_opt.InputError, match="observations=True"):
        cmarl_opt.with_memory(cmarl_opt.with_horizon(path, 3), 2)


def test_a_local_class_keeps_a_files_observations(cli, write):
    path = write(GUESS, "guess.pomdp")
    solved = cli("solve", path, "--policies", "local,deterministic", "--tol", 0, "--json")
    assert solved.json["optimum"]["lower"] == "5/4"  # 1/2 at first, and then 3/4 at each step
    assert "fully observable" not in solved.err
    audit = cmarl_opt.audit(
        path, [{"start": "x", "x": "x", "y": "y"}], kind="actions", policies="local"
    )
    assert audit.value == 1.25
