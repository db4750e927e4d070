"""Solve many small, awkward games, and hold each answer against an independent witness.

    python benchmarks/stress.py [--games 2000] [--first-seed 0]

The games have ties, sparse rewards, limits set exactly at a policy's value, units from 1e-9 to
1e9 and discounts from 0 to 0.9999. The exit code is 1 after any crash, rejected certificate or
contradiction, or if fewer than 99% settle.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from fractions import Fraction
from itertools import product
from typing import Any

import loky

import cmarl_opt

DISCOUNTS = ("0", "0.3", "0.5", "0.9", "0.99", "0.9999")
SHAPES = ((2,), (3,), (2, 2), (2, 2), (2, 2), (2, 3), (3, 3), (2, 2, 2))


def distribution(draw: random.Random, size: int, support: int) -> list[Fraction]:
    weights = [Fraction(0)] * size
    for index in draw.sample(range(size), min(support, size)):
        weights[index] = Fraction(draw.choice([1, 1, 2, 3, 7]))
    return [weight / sum(weights) for weight in weights]


def signal(draw: random.Random, states: int, shape: tuple[int, ...]) -> tuple[Any, Fraction]:
    """A table [state][joint action] and its unit."""
    unit = Fraction(10) ** draw.choice([0, 0, draw.randint(-9, 9)])
    values = draw.choice([(0, 1), (0, 0, 0, 1, 2), range(-3, 4), range(101)])
    apart = draw.choice([1, 1, 0])  # Half of the hard games pay only for acting alike.
    joints = list(product(*map(range, shape)))
    return [
        [unit * draw.choice(values) * (apart if len(set(joint)) > 1 else 1) for joint in joints]
        for _ in range(states)
    ], unit


def awkward_game(seed: int) -> tuple[cmarl_opt.Game, Any]:
    """A game, and the policy from whose values its limits are set."""
    draw = random.Random(seed)
    states, shape = draw.randint(1, 5), draw.choice(SHAPES)
    joints = len(list(product(*map(range, shape))))
    transitions = [
        [distribution(draw, states, draw.randint(1, 3)) for _ in range(joints)]
        for _ in range(states)
    ]
    if states > 1 and draw.random() < 0.15:
        rare = Fraction(1, 10 ** draw.randint(6, 14))
        transitions[0][-1] = [1 - rare, *[Fraction(0)] * (states - 2), rare]
    signals = [signal(draw, states, shape) for _ in range(draw.randint(1, 3))]
    senses = [draw.choice([cmarl_opt.at_least, cmarl_opt.at_most]) for _ in signals]
    game = cmarl_opt.from_arrays(
        transitions,
        signal(draw, states, shape)[0],
        layout="SAS",
        actions=shape,
        discount=draw.choice(DISCOUNTS),
        initial=distribution(draw, states, draw.choice([1, states])),
        constraints=[sense(0, table) for sense, (table, _) in zip(senses, signals, strict=True)],
        name=f"stress-{seed}",
    )
    support = draw.choice([1, 2, 3])
    policy = [[distribution(draw, count, support) for _ in range(states)] for count in shape]
    for reached, (_, unit) in zip(
        cmarl_opt.evaluate(game, policy).constraints, signals, strict=True
    ):
        shift = draw.choice([0, 0, 0, 1, -1]) * unit / (1 - game.discount) / draw.choice([10, 1000])
        game = cmarl_opt.with_limit(game, reached.name, reached.value + shift)
    return game, policy


def trial(seed: int, time_limit: float) -> tuple[str, float]:
    """The game's status, with the reason if it did not settle, and the seconds it took."""
    game, policy = awkward_game(seed)
    try:
        result = cmarl_opt.solve(game, time_limit=time_limit)
        cmarl_opt.verify(json.loads(json.dumps(result.certificate)), game=game)
        cmarl_opt.explain(result)
    except Exception as error:
        return f"CRASH {error!r}", 0.0
    known = cmarl_opt.evaluate(game, policy)
    if known.feasible and known.value > result.optimum.upper:
        return "CONTRADICTION: a feasible policy beats the upper bound", result.seconds
    if result.status == "stopped":
        return f"stopped: {result.reason}", result.seconds
    return (
        "exact" if result.optimum.exact and result.status == "optimal" else result.status
    ), result.seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--time-limit", type=float, default=10)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.games)
    cmarl_opt.solve("example1")  # Compile once, not in every worker.

    start, counts = time.perf_counter(), Counter[str]()
    with loky.ProcessPoolExecutor() as pool:
        outcomes = pool.map(trial, seeds, [options.time_limit] * len(seeds))
        for seed, (outcome, seconds) in zip(seeds, outcomes, strict=True):
            counts[outcome] += 1
            if outcome not in ("exact", "optimal", "infeasible"):
                print(f"seed {seed}, {seconds:.1f} s: {outcome}", flush=True)
    settled = counts["exact"] + counts["optimal"] + counts["infeasible"]
    print(dict(counts))
    print(f"{settled} of {len(seeds)} settled in {time.perf_counter() - start:.0f} s")
    faulty = any(outcome.startswith(("CRASH", "CONTRADICTION")) for outcome in counts)
    return int(faulty or settled < 0.99 * len(seeds))


if __name__ == "__main__":
    sys.exit(main())
