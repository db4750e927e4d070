"""Test data, and reference computations that share no code with the package."""

import copy
import functools
import json
from fractions import Fraction
from pathlib import Path

import numpy as np

import cmarl_opt

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
EXAMPLE_CERTIFICATE = DATA / "example1.certificate.json"
HOSTILE_NAMES = ["[red]x[/red]", "$a_b$ 50%", "=1+1", "<b>é ü</b>"]


def small(name):
    return DATA / "small" / f"{name}.json"


def document(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def number(text):
    return float(text) if "inf" in text else Fraction(text)


def dense(game):
    """P[s, a, s'], signals[k, s, a] in the user's signs, and the start."""
    states = len(game.states)
    transitions = np.zeros((len(game.transitions), states))
    for cell, row in enumerate(game.transitions):
        for successor, probability in row:
            transitions[cell, successor] = probability
    signals = np.array([game.reward.mean, *(c.signal.mean for c in game.constraints)], float)
    start = np.array([dict(game.initial).get(s, 0) for s in range(states)], float)
    return transitions.reshape(states, -1, states), signals.reshape(len(signals), states, -1), start


def joint_of(policy):
    """[..., state, joint action] from one [..., state, action] table per agent."""
    tables = [np.array(table, float) for table in policy]

    def outer(a, b):
        return (a[..., :, None] * b[..., None, :]).reshape(*a.shape[:-1], -1)

    return functools.reduce(outer, tables)


def float_values(game, policy):
    """V[..., k] in the user's signs."""
    transitions, signals, start = dense(game)
    joint = joint_of(policy)
    chain = np.einsum("...sa,sat->...st", joint, transitions)
    rewards = np.einsum("...sa,ksa->...sk", joint, signals)
    return start @ np.linalg.solve(np.eye(len(start)) - float(game.discount) * chain, rewards)


def random_policy(game, random):
    return [random.dirichlet(np.ones(n), len(game.states)) for n in game.action_counts]


def hostile_game():
    """example1, with every name one that some renderer would take for markup."""
    return cmarl_opt.from_functions(
        name="$\\frac{ <b>[red]\x1b[31m",
        states=HOSTILE_NAMES[:1],
        actions=dict.fromkeys(HOSTILE_NAMES[2:], HOSTILE_NAMES[:2]),
        transition=lambda state, _: {state: 1},
        reward=lambda _, joint: joint[0] == joint[1],
        discount=0.5,
        initial={HOSTILE_NAMES[0]: 1},
        constraints=[
            cmarl_opt.at_least("1/8", lambda _, joint, a=a: joint == (a, a), name=a)
            for a in HOSTILE_NAMES[:2]
        ],
    )


def places(value, path=()):
    """The path to every value inside a JSON document."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


DELETE = object()


def changed(original, path, value):
    result = parent = copy.deepcopy(original)
    for key in path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return result
