"""The forms in which a policy may be given all mean the same policy."""

import pickle
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from scipy.special import softmax
from support import float_values, small

import cmarl_opt
from cmarl_opt import InputError, evaluate

TABLES = np.array([[[0.25, 0.75], [1, 0]], [[0.5, 0.5], [0.125, 0.875]]])
STATES, ACTIONS = ["clear", "polluted"], ["clean", "dirty"]


class Tensor:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values)


class Frame(Tensor):
    """What a pandas DataFrame or Series offers."""

    def __init__(self, values, *axes):
        self.values, self.axes = values, axes


def corridor():
    """Three states in a row. The walker cannot tell the first from the last."""
    game = cmarl_opt.from_functions(
        states=["a", "b", "c"],
        actions={"walker": ["stay", "go"]},
        transition=lambda s, joint: {s if joint == ("stay",) else "bca"["abc".index(s)]: 1},
        reward=lambda s, joint: "abc".index(s) + (joint == ("go",)),
        discount=0.5,
        initial={"a": 1},
    )
    return cmarl_opt.with_observations(game, {"walker": ["wall", "open", "wall"]})


@pytest.mark.parametrize(
    "policy",
    [
        Tensor(TABLES),
        [Tensor(table.astype(np.float32)) for table in TABLES],
        [[[Tensor(p) for p in row] for row in table] for table in TABLES],
        {"factory1": TABLES[1], "factory0": TABLES[0].tolist()},
        [Frame(table[::-1, ::-1], STATES[::-1], ACTIONS[::-1]) for table in TABLES],
        [Frame(table[::-1], [1, 0], range(2)) for table in TABLES],
        [{"polluted": {"clean": 1}, "clear": Frame([0.75, 0.25], ACTIONS[::-1])}, TABLES[1]],
        [np.ma.masked_invalid(table) for table in TABLES],
    ],
)
def test_every_container_gives_the_same_value(policy):
    game = cmarl_opt.load("pollution-tax")
    assert float(evaluate(game, policy).value) == pytest.approx(float_values(game, TABLES)[0])
    screened = cmarl_opt.audit_run(game, [policy]).trace.values[0, 0]
    assert screened == pytest.approx(float_values(game, TABLES)[0])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"factory0": TABLES[0], "factory_1": TABLES[1]}, "nearest valid one is 'factory1'"),
        ({"factory0": TABLES[0]}, "nothing is given for the agent 'factory1'"),
        ([Frame(TABLES[0], ["clear"] * 2, ACTIONS)] * 2, "state 'clear' is given twice"),
        ([Frame(TABLES[0], STATES, ["clean", "dirt"])] * 2, "unknown action 'dirt'"),
        (
            [{"clear": [0, 1]}] * 2,
            "no row for agent 'factory0' in state 'polluted'.*default_action",
        ),
        (np.ma.masked_equal(TABLES, 0.75), "state 'clear'.*not a finite"),
        (None, "in place of a list over agents"),
    ],
)
def test_a_policy_that_cannot_be_matched_is_refused(policy, message):
    for read in (evaluate, lambda game, policy: cmarl_opt.audit_run(game, [policy])):
        with pytest.raises(InputError, match=message):
            read("pollution-tax", policy)


def test_float16_softmax_rows_are_repaired():
    game = cmarl_opt.load("energy-marketplace")
    rows = softmax(np.random.default_rng(0).normal(size=(2, 5, 5)), -1)
    with pytest.warns(cmarl_opt.RepairWarning):
        value = evaluate(game, rows.astype(np.float16)).value
    assert float(value) == pytest.approx(float_values(game, rows)[0], rel=1e-2)


def test_a_table_may_have_a_row_per_observation():
    game, wall, free = corridor(), [0.25, 0.75], [0.5, 0.5]
    expected = float_values(game, [[wall, free, wall]])[0]
    for table in ([wall, free], {"open": free, "wall": wall}, {"c": wall, "a": wall, "b": free}):
        assert float(evaluate(game, [table]).value) == pytest.approx(expected)
    with pytest.raises(InputError, match=r"\[\(3, 2\)\], or one \(observations.*\[\(2, 2\)\]"):
        evaluate(game, [[wall]])


def ego():
    """Each agent sees both bits, its own first, and gains by working just when its own is 1."""
    bits = [(0, 0), (0, 1), (1, 0), (1, 1)]
    return cmarl_opt.from_functions(
        states=bits,
        actions={"a": ["rest", "work"], "b": ["rest", "work"]},
        transition=lambda *_: dict.fromkeys(bits, 0.25),
        reward=lambda s, joint: sum(2 * s[m] - 1 for m in (0, 1) if joint[m] == "work"),
        observations={"a": lambda s: s, "b": lambda s: s[::-1]},
        discount=0.5,
        initial=dict.fromkeys(bits, 0.25),
    )


@pytest.mark.parametrize("form", ["labels", "env.labels order", "indices"])
def test_rows_that_fit_states_and_observations_and_differ_need_per(form):
    game, tables = ego(), []
    for labels in cmarl_opt.to_pettingzoo(game, policies="local").labels.values():
        rows = {label: [0, 1] if label.startswith("(1") else [1, 0] for label in labels}
        forms = {"labels": rows, "indices": dict(enumerate(rows.values()))}
        tables.append(forms.get(form, np.array(list(rows.values()))))
    for read in (cmarl_opt.audit, lambda g, policy, **o: cmarl_opt.audit_run(g, [policy], **o)):
        with pytest.raises(InputError, match='per="observation"'):
            read(game, tables, policies="local")
    assert cmarl_opt.audit(game, tables, policies="local", per="observation").value == 2
    assert cmarl_opt.audit(game, tables, policies="local", per="state").value == 1


def test_readings_that_agree_and_our_own_results_need_no_per(cli, write):
    game = ego()
    assert evaluate(game, [[[1, 0], [1, 0], [1, 0], [0, 1]]] * 2).value == 1
    assert evaluate(game, cmarl_opt.solve(game, policies="local,deterministic").policy).value == 2
    cmarl_opt.save(game, "ego.json")
    result = write(cli("solve", "ego.json", "--json").out)
    assert cli("audit", "ego.json", result, "--policies", "local", "--json").json["value"] == "2"
    iterates = cmarl_opt.algorithms.run(cmarl_opt.algorithms.PrimalDual(), game, steps=2)
    assert cmarl_opt.audit_run(game, iterates).last.value == 2


def signed(actions=(-1, 0, 1)):
    """Two states in turn. An action pays its own name at each step, and the discount is 1/2."""
    return cmarl_opt.from_functions(
        states=["even", "odd"],
        actions={"only": actions},
        transition=lambda s, _: {"odd" if s == "even" else "even": 1},
        reward=lambda _, joint: joint[0],
        discount=0.5,
        initial={"even": 1},
    )


@pytest.mark.parametrize(
    "read",
    [
        lambda game, a: cmarl_opt.audit(game, [[a, a]], kind="actions"),
        lambda game, a: cmarl_opt.audit_run(game, [np.array([[a, a]])], kind="actions").last,
        lambda game, a: evaluate(game, [[{a: 1}] * 2]),
    ],
)
def test_an_integer_that_names_one_action_and_indexes_another_is_refused(read):
    with pytest.raises(InputError, match="the name as text, '1' or '0'"):
        read(signed(), 1)
    assert read(signed(), "1").value == 2
    assert read(signed(), -1).value == -2  # only a name
    assert read(signed(), 2).value == 2  # only an index
    assert read(signed((5, 1)), 1).value == 2  # the same both ways


def test_one_agents_numbers_are_all_names_or_all_indices():
    def value(choices):
        return cmarl_opt.audit(signed(), [choices], kind="actions").value

    assert value([1, -1]) == Fraction(2, 3)
    assert value([1, 2]) == Fraction(2, 3)
    with pytest.raises(InputError, match="-1 is a name and 2 is an index"):
        value([-1, 2])


def test_states_named_by_numbers_in_another_order_are_keyed_as_text():
    game = cmarl_opt.from_arrays(
        np.tile(np.eye(2), (2, 1, 1)), [[0, 1], [0, 0]], layout="ASS", actions=[2],
        states=[1, 0], discount=0.5, initial=[1, 0],
    )  # fmt: skip
    with pytest.raises(InputError, match="is the name of the state '0'"):
        evaluate(game, [{0: [1, 0], 1: [0, 1]}])
    assert evaluate(game, [{"0": [1, 0], "1": [0, 1]}]).value == 2


@pytest.mark.parametrize("stay", [{"a": [1, 0]}, [[1, 0], None, None], {"wall": {"stay": 1}}])
def test_rows_that_are_never_reached_may_be_left_out(stay):
    game = cmarl_opt.with_horizon(corridor(), 3)
    for own in (corridor(), game):
        audit = cmarl_opt.audit(own, [stay], policies="local,stationary,deterministic")
        assert (audit.value, audit.in_class) == (0, True)
    assert evaluate(game, [{0: {"a": [1, 0]}, 1: {"a": [0, 1]}, 2: {"b": [1, 0]}}]).value == 0.75


def test_a_row_that_is_left_out_keeps_the_policy_in_its_class():
    audit = cmarl_opt.audit(corridor(), [{"a": [0, 1], "b": [1, 0]}], policies="local")
    assert (audit.value, audit.in_class) == (2, True)


def test_a_q_table_by_observation_index_needs_only_what_it_visits(write):
    assert evaluate(corridor(), [{0: [1, 0]}]).value == 0
    assert evaluate(corridor(), write([{"0": [1, 0]}])).value == 0
    always = float_values(corridor(), [[[0, 1]] * 3])[0]
    assert float(evaluate(corridor(), [{0: [0, 1], 1: [0, 1]}]).value) == pytest.approx(always)


def test_a_missing_row_that_is_reached_is_named():
    with pytest.raises(InputError, match=r"state 'b', where it observes 'open'.*--default-action"):
        evaluate(corridor(), [{"wall": [0, 1]}])
    with pytest.raises(InputError, match=r"no row for .* state 'b'"):
        cmarl_opt.audit(corridor(), {"a": [0, 1]}, kind="joint")
    assert cmarl_opt.audit(corridor(), {"a": [1, 0]}, kind="joint").value == 0


def test_a_default_action_stands_in_for_missing_rows(cli, write):
    # Go from a for 1, and then stay in b for 1 a step.
    assert evaluate(corridor(), [{"wall": [0, 1]}], default_action="stay").value == 2
    assert evaluate(corridor(), [{"wall": [0, 1]}], default_action={"walker": 0}).value == 2
    assert evaluate(corridor(), {"a": [0, 1]}, kind="joint", default_action=0).value == 2
    run = cmarl_opt.audit_run(corridor(), [[{"wall": "go"}]], kind="actions", default_action="stay")
    assert run.last.value == 2
    cmarl_opt.save(corridor(), "game.json")
    policy = write([{"wall": {"go": 1}}])
    assert cli("audit", "game.json", policy).code == 2
    audit = cli("audit", "game.json", policy, "--default-action", "stay", "--json")
    assert audit.json["value"] == "2"
    with pytest.raises(InputError, match="default action '2' is unavailable"):
        evaluate(small("unavailable"), [{}, {}], default_action=[2, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_logit_masked_by_its_types_minimum_is_silently_probability_0(dtype):
    logits = np.array([[[np.finfo(dtype).min] * 2 + [np.finfo(dtype).max]] * 2], dtype)
    assert cmarl_opt.audit(signed(), logits, kind="logits").value == 2
    assert cmarl_opt.audit_run(signed(), [logits], kind="logits").trace.values[0, 0] == 2


def test_a_frozen_lake_policy_needs_no_row_for_the_added_state():
    game = cmarl_opt.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.9)
    actions = np.random.default_rng(0).integers(1, 3, 16)
    expected = float_values(game, [np.eye(4)[[*actions, 3]]])[0]
    assert expected > 0
    assert float(evaluate(game, [np.eye(4)[actions]]).value) == pytest.approx(expected)
    assert float(cmarl_opt.audit(game, [actions], kind="actions").value) == pytest.approx(expected)


def test_a_state_named_done_needs_its_row_if_the_choice_there_matters():
    game = cmarl_opt.from_functions(
        states=["start", "done"],
        actions={"only": [0, 1]},
        transition=lambda *_: {"done": 1},
        reward=lambda _, joint: joint[0],
        discount=0.5,
        initial={"start": 1},
    )
    with pytest.raises(InputError, match=r"no row for .* state 'done'"):
        evaluate(game, [[[1, 0]]])


def test_a_file_of_another_kind_is_named_as_such(write):
    with pytest.raises(InputError, match=r"not read from a '\.csv' file"):
        cmarl_opt.audit("example1", write("0.5,0.5\n0.5,0.5\n", "policy.csv"))


def test_tabulate_takes_actions_by_name():
    policy = cmarl_opt.tabulate("pollution-tax", lambda *_: {"dirty": 0.75, "clean": 0.25})
    assert policy["factory1"] == ((0.25, 0.75),) * 2
    assert cmarl_opt.tabulate("pollution-tax", lambda *_: "dirty")[0] == ((0, 1),) * 2
    assert cmarl_opt.tabulate(small("unavailable"), lambda *_: {1: 1}) == (((0, 1, 0),), ((0, 1),))


def test_a_results_policy_is_indexed_by_name_too():
    policy = pickle.loads(pickle.dumps(cmarl_opt.solve("radio-channel", tol=0.1).policy))
    assert policy["radio1"] is policy[1]
    assert sum(policy["radio0"][0]) == Fraction(1)
    with pytest.raises(InputError, match="nearest valid one is 'radio0'"):
        policy["radio_0"]


def test_real_data_frames_are_matched_by_name():
    pandas = pytest.importorskip("pandas")
    game = cmarl_opt.load("pollution-tax")
    frames = [pandas.DataFrame(t, index=STATES, columns=ACTIONS).iloc[::-1, ::-1] for t in TABLES]
    assert float(evaluate(game, frames).value) == pytest.approx(float_values(game, TABLES)[0])
    actions = pandas.DataFrame({"polluted": ["clean", 1], "clear": ["dirty", 0]})
    audit = cmarl_opt.audit(game, actions, kind="actions")
    assert float(audit.value) == pytest.approx(float_values(game, np.eye(2)[[[1, 0], [0, 1]]])[0])
