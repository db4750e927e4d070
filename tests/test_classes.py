"""Optima and duals of local, shared, stationary and deterministic policies."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog
from support import DATA, document, number

import cmarl_opt
from cmarl_opt import at_least, from_arrays, solve

CLASSES = DATA / "classes"
KNOWN = [
    (name, entry)
    for name, entries in document(CLASSES / "expected.json").items()
    for entry in entries
]
SLACK = 1e-7


class Random:
    """A small seeded game, with the arrays from which to work out its answers by brute force."""

    def __init__(self, seed, labels, *, actions=2, horizon=None, constraints=1):
        draw = np.random.default_rng(seed)
        self.labels, self.actions, self.horizon = labels, actions, horizon
        states, joints = len(labels[0]), actions ** len(labels)
        self.moves = draw.multinomial(4, np.ones(states) / states, (states, joints)) / 4
        self.signals = draw.integers(-4, 9, (constraints + 1, states, joints)).astype(float)
        self.start = np.ones(states) / states
        self.discount = 1 if horizon else 0.75
        even = np.ones((len(labels), horizon or 1, states, actions)) / actions
        self.limits = np.round(self.values(even)[1:] + draw.uniform(-1, 3, constraints), 1)
        self.game = from_arrays(
            self.moves,
            self.signals[0],
            layout="SAS",
            actions=[actions] * len(labels),
            discount=self.discount,
            initial=[Fraction(1, states)] * states,
            constraints=list(map(at_least, self.limits, self.signals[1:])),
            observations=[list(map(str, own)) for own in labels],
            horizon=horizon,
        )

    def values(self, policy):
        """V_0 … V_K of policy[agent][t][state][action]."""
        joint = policy[0]
        for table in policy[1:]:
            joint = np.einsum("tsa,tsb->tsab", joint, table).reshape(*joint.shape[:2], -1)
        chains = self.discount * np.einsum("tsa,say->tsy", joint, self.moves)
        rewards = np.einsum("tsa,ksa->tsk", joint, self.signals)
        if not self.horizon:
            return self.start @ np.linalg.solve(np.eye(len(self.start)) - chains[0], rewards[0])
        total = np.zeros(rewards.shape[1:])
        for chain, reward in zip(chains[::-1], rewards[::-1], strict=True):
            total = reward + chain @ total
        return self.start @ total

    def all_values(self, words, choices):
        """The values of every policy of a class whose rows are among `choices`."""
        places = itertools.product(
            range(len(self.labels)), range(self.horizon or 1), range(len(self.start))
        )
        keys = [
            (
                0 if "shared" in words else m,
                0 if "stationary" in words else t,
                self.labels[m][s] if "local" in words else s,
            )
            for m, t, s in places
        ]
        rows = sorted(set(keys))
        index, shape = [rows.index(key) for key in keys], (len(self.labels), -1, len(self.start))
        return np.array(
            [
                self.values(np.array(played)[index].reshape(*shape, self.actions))
                for played in itertools.product(choices, repeat=len(rows))
            ]
        )

    def best(self, values):
        return values[(values[:, 1:] >= self.limits - 1e-12).all(axis=1), 0].max(initial=-math.inf)

    def best_mixture(self, values):
        lp = linprog(-values[:, 0], -values[:, 1:].T, -self.limits, np.ones((1, len(values))), [1])
        return -lp.fun if lp.success else -math.inf


def contains(wider, narrower):
    """Shared policies that are local play differently in one state if the labels there differ."""
    return wider < narrower and not ("shared" in wider and "local" in narrower - wider)


def holds(interval, value, slack=SLACK):
    return interval.lower - slack <= value <= interval.upper + slack


@pytest.mark.parametrize(("name", "entry"), KNOWN, ids=[f"{n}-{e['policies']}" for n, e in KNOWN])
def test_games_with_known_answers(name, entry):
    result = solve(CLASSES / f"{name}.json", policies=entry["policies"], tol="1e-6")
    assert result.status != "stopped"
    for claim, key in ((result.optimum, "optimum"), (result.dual, "dual")):
        lower, upper = map(number, entry[key])
        assert claim.lower <= upper
        assert lower <= claim.upper
    again = cmarl_opt.verify(result.certificate, game=CLASSES / f"{name}.json")
    assert (again.optimum, again.dual) == (result.optimum, result.dual)
    assert list(again.policies) == entry["policies"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("words", "labels", "options"),
    [
        ([], [[0, 0, 1], [0, 1, 1]], {}),
        (["local"], [[0, 0, 1, 1], [0, 1, 1, 0]], {"actions": 3, "constraints": 2}),
        (["shared"], [[0, 0, 1]] * 3, {}),
        (["local", "shared"], [[0, 1, 2, 2], [2, 0, 1, 1]], {"actions": 3}),
        (["local"], [[0, 0, 1], [0, 0, 0]], {"horizon": 3}),
        (["stationary"], [[0, 0, 1], [0, 1, 1]], {"horizon": 3}),
    ],
    ids=str,
)
def test_deterministic_optima_and_duals_equal_enumeration(seed, words, labels, options):
    case = Random(seed, labels, **options)
    values = case.all_values(words, np.eye(case.actions))
    result = solve(case.game, policies=[*words, "deterministic"])
    assert result.optimum.exact
    assert float(result.optimum.lower) == pytest.approx(case.best(values), abs=1e-10)
    assert result.dual.exact
    assert float(result.dual.lower) == pytest.approx(case.best_mixture(values), abs=SLACK)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("words", "labels", "options", "steps"),
    [
        (["local", "shared"], [[0, 0, 0]] * 2, {}, 1000),
        (["local"], [[0, 0, 0]] * 2, {}, 50),
        (["shared"], [[0, 1]] * 3, {"constraints": 2}, 50),
        (["local", "stationary"], [[0, 1, 1]], {"horizon": 3}, 50),
    ],
    ids=str,
)
def test_one_or_two_tied_probabilities_agree_with_a_grid(seed, words, labels, options, steps):
    case = Random(seed, labels, **options)
    values = case.all_values(words, [(p, 1 - p) for p in np.linspace(0, 1, steps + 1)])
    result = solve(case.game, policies=words, tol="1e-6")
    assert result.status != "stopped"
    assert case.best(values) <= result.optimum.upper + SLACK
    assert case.best_mixture(values) <= result.dual.upper + SLACK
    if result.policy:
        shape = (len(labels), case.horizon or 1, len(labels[0]), 2)
        earned = case.values(np.array(result.policy, float).reshape(shape))
        assert holds(result.optimum, earned[0], 1e-10)
        assert (earned[1:] >= case.limits - 1e-10).all()
        # No value moves by more than 100 as a probability crosses its whole range.
        assert np.abs(values - earned).max(axis=1).min() < 100 / steps
    if math.isfinite(mixed := case.best_mixture(values)):
        assert result.dual.lower <= mixed + 100 / steps**2


@pytest.mark.parametrize("seed", range(6))
def test_a_narrower_class_is_never_better_and_each_dual_lies_below_the_lp(seed):
    game = Random(seed, [[0, 0, 1], [0, 1, 1]]).game
    subsets = itertools.product([[], ["local"]], [[], ["shared"]], [[], ["deterministic"]])
    classes = [frozenset(itertools.chain(*subset)) for subset in subsets]
    results = {words: solve(game, policies=words, tol="1e-5") for words in classes}
    lp = cmarl_opt.relax(game).value
    for words, result in results.items():
        assert result.status != "stopped"
        assert result.optimum.lower <= result.dual.upper
        assert result.dual.lower <= (-math.inf if lp is None else lp + SLACK)
        for wider in (results[other] for other in classes if contains(other, words)):
            assert result.optimum.lower <= wider.optimum.upper
            assert result.dual.lower <= wider.dual.upper


@pytest.mark.parametrize("seed", range(6))
def test_labels_that_tell_all_states_apart_change_nothing(seed):
    game = Random(seed, [[0, 1, 2], [2, 0, 1]], constraints=2).game
    local, plain = solve(game, policies="local", tol="1e-6"), solve(game, tol="1e-9")
    assert local.status == plain.status
    assert holds(local.optimum, plain.optimum.lower)
    assert holds(local.dual, plain.dual.lower)


def test_the_blind_corridors_optimum_is_the_maximum_of_its_closed_form():
    # Going right with probability p; the middle square swaps the two moves.
    p = np.linspace(0.3, 0.5, 20001)
    systems = np.zeros((len(p), 3, 3))
    systems[:, 0, 0], systems[:, 0, 1] = p, 1 - p
    systems[:, 1, 2], systems[:, 1, 0], systems[:, 2, 1] = p, 1 - p, p
    best = np.linalg.solve(np.eye(3) - 0.9 * systems, -np.ones(3))[:, 0].max()
    result = solve(CLASSES / "short-corridor.json", policies="local")
    assert holds(result.optimum, best, 1e-8)
    assert result.optimum.width < 1e-6


def test_the_dual_function_follows_the_class():
    case = Random(1, [[0, 0, 1], [0, 0, 0]])
    values = case.all_values(["local"], np.eye(2))
    lagrangians = values[:, 0] + 2 * (values[:, 1] - case.limits[0])
    found = cmarl_opt.dual_function(case.game, [2], policies="local,deterministic")
    assert float(found.value.lower) == pytest.approx(lagrangians.max())
    assert cmarl_opt.dual_function(case.game, [2]).value.lower > found.value.upper
    least = cmarl_opt.minimise_dual(case.game, policies="local,deterministic")
    assert float(least.value.lower) == pytest.approx(case.best_mixture(values))


def test_an_explanation_mixes_policies_of_the_class_to_reach_its_dual():
    result = solve(CLASSES / "radio-M2-B1.json", policies="local", tol="1e-4")
    mixture = cmarl_opt.explain(result).mixture
    assert sum(draw.weight for draw in mixture) == 1
    played = [(draw.weight, cmarl_opt.evaluate(result.game, draw.policy)) for draw in mixture]
    assert sum(weight * own.value for weight, own in played) in result.dual
    for k in range(len(result.game.constraints)):
        assert sum(weight * own.constraints[k].slack for weight, own in played) >= 0


def test_the_report_names_the_class_and_shows_the_policy_by_observation(cli):
    outcome = cli("solve", CLASSES / "short-corridor.json", "--policies", "local")
    assert "over local policies" in outcome.out
    assert outcome.out.count("blind") == 1


@pytest.mark.parametrize("words", ["local", "local,deterministic", "deterministic"])
def test_a_search_with_no_time_still_gives_proved_bounds_and_says_what_would_help(cli, words):
    game = CLASSES / "radio-M2-B1.json"
    outcome = cli("solve", game, "--policies", words, "--time-limit", 0, "--certificate", "c.json")
    assert outcome.code == 3
    assert "What would help" in outcome.out
    assert cmarl_opt.verify("c.json", game=game).optimum.upper >= Fraction("4.6795811")


def test_a_start_is_never_made_worse():
    game, policy = CLASSES / "example1.json", [[["3/4", "1/4"]]] * 2
    result = solve(game, policies="shared", start=policy, time_limit=0)
    assert result.optimum.lower == Fraction(5, 4)


@pytest.mark.parametrize(
    ("words", "message"),
    [("local", "needs observations"), ("locall", "'local'"), (3, "list of words")],
)
def test_a_class_that_makes_no_sense_is_refused(words, message):
    with pytest.raises(cmarl_opt.InputError, match=message):
        solve(CLASSES / "example1.json", policies=words)


def test_uses_of_one_row_must_have_the_same_actions(write):
    game = document(CLASSES / "short-corridor.json") | {"unavailable": [[2, 0, 1]]}
    with pytest.raises(cmarl_opt.InputError, match=r"state '0' and .* state '2'"):
        solve(write(game), policies="local")
