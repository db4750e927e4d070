"""Each agent's own value, its best feasible gain, and the Nash gap."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog
from support import joint_of

import cmarl_opt

DISCOUNT = 0.75


def dilemma(**options):
    """The prisoner's dilemma, played once."""
    pay = {"cc": (3, 3), "cd": (0, 5), "dc": (5, 0), "dd": (1, 1)}
    return cmarl_opt.from_functions(
        states=[0],
        actions={"a": ["c", "d"], "b": ["c", "d"]},
        transition=lambda *_: {0: 1},
        reward=lambda _, joint: pay["".join(joint)],
        discount=0,
        initial={0: 1},
        **options,
    )


class RandomGame:
    """Sixteenths throughout, which floating point holds exactly. The policy is feasible."""

    def __init__(self, seed, shape, horizon=None, greedy=False):
        random, states, joints = np.random.default_rng(seed), 3, math.prod(shape)

        def rows(count, size, draws=16):
            return random.multinomial(draws, np.ones(size) / size, count) / draws

        self.shape, self.horizon, self.start = shape, horizon, rows(1, states)[0]
        self.moves = rows(states * joints, states).reshape(states, joints, states)
        self.rewards = random.integers(-9, 10, (len(shape), states, joints))
        self.cost = random.integers(0, 10, (states, joints))
        self.policy = [rows(states, n, 1 if greedy else 16) for n in shape]
        if greedy:  # States 1 and 2 look alike.
            self.policy = [table[[0, 1, 1]] for table in self.policy]
        self.limit = math.ceil(16 * self.value(self.policy, self.cost) + 1e-6) / 16

        def cell(state, joint):
            return state, np.ravel_multi_index(joint, shape)

        self.game = cmarl_opt.from_functions(
            states=range(states),
            actions={f"m{m}": range(n) for m, n in enumerate(shape)},
            transition=lambda *at: dict(enumerate(self.moves[cell(*at)])),
            reward=lambda *at: tuple(own[cell(*at)] for own in self.rewards),
            constraints=[cmarl_opt.at_most(self.limit, lambda *at: self.cost[cell(*at)])],
            observations={f"m{m}": ["x", "y", "y"] for m in range(len(shape))},
            discount=DISCOUNT,
            horizon=horizon,
            initial=dict(enumerate(self.start)),
        )

    def value(self, policy, signal):
        joint = joint_of(policy)
        chain = DISCOUNT * np.einsum("sa,sat->st", joint, self.moves)
        powers = sum(np.linalg.matrix_power(chain, t) for t in range(self.horizon or 200))
        return self.start @ powers @ (joint * signal).sum(axis=1)

    def replaced(self, m, table):
        return [*self.policy[:m], table, *self.policy[m + 1 :]]

    def best_response(self, m):
        """The LP over one agent's occupation measure, [step, state, own action]."""
        count, steps = self.shape[m], self.horizon or 1
        plays = np.array([joint_of(self.replaced(m, np.eye(count)[[a] * 3])) for a in range(count)])
        reward, cost = (np.einsum("asj,sj->sa", plays, x) for x in (self.rewards[m], self.cost))
        arrivals = np.einsum("asj,sjt->tsa", plays, self.moves).reshape(3, -1)
        follows = np.eye(steps, k=-1) if self.horizon else np.eye(1)
        flow = np.kron(np.eye(3 * steps), np.ones(count)) - DISCOUNT * np.kron(follows, arrivals)
        inflow = np.r_[self.start, np.zeros(3 * steps - 3)]
        reward, cost = (np.tile(x.ravel(), steps) for x in (reward, cost))
        return -linprog(-reward, [cost], [self.limit], flow, inflow).fun


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize(("seed", "shape"), list(enumerate([(2, 2), (3, 2), (2, 2, 2), (3,)] * 2)))
def test_the_nash_gap_agrees_with_a_linear_programme_per_agent(seed, shape, horizon):
    case = RandomGame(seed, shape, horizon)
    values = [case.value(case.policy, own) for own in case.rewards]
    gains = [case.best_response(m) - value for m, value in enumerate(values)]
    found = cmarl_opt.evaluate(case.game, case.policy, per="state")
    assert found.exact
    assert list(map(float, found.agent_values.values())) == pytest.approx(values)
    audit = cmarl_opt.audit(case.game, case.policy, per="state", selfish=True, tol=1e-7)
    assert audit.settled
    for proved, gain in zip([*audit.gains, audit.nash_gap], [*gains, max(gains)], strict=True):
        assert proved.lower - 1e-9 <= gain <= proved.upper + 1e-9
        assert proved.width <= 1e-7


@pytest.mark.parametrize("seed", range(4))
def test_a_deviation_stays_within_the_class(seed):
    case = RandomGame(seed, (3, 3), greedy=True)
    audit = cmarl_opt.audit(case.game, case.policy, policies="local,deterministic", selfish=True)
    for m, gain in enumerate(audit.gains):
        choices = itertools.product(range(3), repeat=2)
        options = [case.replaced(m, np.eye(3)[[x, y, y]]) for x, y in choices]
        feasible = [p for p in options if case.value(p, case.cost) <= case.limit]
        best = max(case.value(p, case.rewards[m]) for p in feasible)
        assert float(gain) == pytest.approx(
            best - case.value(case.policy, case.rewards[m]), abs=1e-5
        )


@pytest.mark.parametrize("policies", ["", "shared"])
def test_the_teams_optimum_and_the_equilibrium_differ_in_the_prisoners_dilemma(policies):
    def audited(action):
        audit = cmarl_opt.audit(
            dilemma(), [[action]] * 2, kind="actions", policies=policies, selfish=True
        )
        return audit.nash_gap, [finding.kind for finding in audit.findings]

    assert audited("c") == (cmarl_opt.Interval(2, 2), ["optimal", "improvable", "improvable"])
    assert audited("d") == (cmarl_opt.Interval(0, 0), ["suboptimal", "equilibrium"])


def test_a_limit_bounds_what_an_agent_can_gain(cli, write):
    """Defecting a quarter of the time gains 2/4. Two defectors cannot mend the limit alone."""
    game = dilemma(constraints=[cmarl_opt.at_most("1/4", lambda _, joint: joint.count("d"))])
    cmarl_opt.save(game, "g.json")
    command = ["audit", "g.json", write({"policy": [[[1, 0]]] * 2}), "--selfish"]
    assert cli(*command, "--json").json["nash_gap"] == {"lower": "1/2", "upper": "1/2"}
    assert "The Nash gap is 1/2." in cli(*command).out
    assert cli(*command, "--run").code == 2
    broken = cmarl_opt.audit(game, [[[0, 1]]] * 2, selfish=True)
    assert broken.nash_gap.upper == -math.inf
    assert "equilibrium" not in [finding.kind for finding in broken.findings]


def test_no_equilibrium_is_claimed_without_a_proof():
    hurried = cmarl_opt.audit(dilemma(), [[[0, 1]]] * 2, selfish=True, time_limit=0)
    assert (0 in hurried.nash_gap, hurried.settled) == (True, False)
    assert hurried.findings[-1].kind == "undecided"
    coin = cmarl_opt.audit(dilemma(), [[0, 0.75, 0.25, 0]], kind="joint", selfish=True)
    assert coin.nash_gap is None
    assert coin.evaluation.agent_values["b"].lower == Fraction(15, 4)
    assert "only for a policy of the class" in str(coin)
