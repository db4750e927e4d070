"""CPU seconds to build, save and load games, and how they and memory grow with size.

    python benchmarks/loading.py [GAME ...]

With games, it times each step on them. Without, it prints the table of docs/performance.md.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import cmarl_opt


def arrays_of(game: cmarl_opt.Game) -> dict[str, Any]:
    """The arguments of `from_arrays` that give `game` again, in floats."""
    states, rows = len(game.states), list(game.transitions)
    stored = (
        [float(p) for row in rows for _, p in row],
        [state for row in rows for state, _ in row],
        np.cumsum([0, *map(len, rows)]),
    )
    initial = np.zeros(states)
    for state, p in game.initial:
        initial[state] = p
    reward, *signals = (
        np.array(signal.mean, float).reshape(states, -1)
        for signal in (game.reward, *(c.signal for c in game.constraints))
    )
    reward[np.reshape([not row for row in rows], reward.shape)] = -np.inf
    return {
        "transitions": sparse.csr_array(stored, shape=(len(rows), states)),
        "reward": reward,
        "actions": game.action_counts,
        "initial": initial,
        "constraints": [cmarl_opt.at_most(1, signal) for signal in signals],
    }


def random_arrays(states: int) -> dict[str, Any]:
    """2 × 2 actions, three random successors to a cell, and a reward in each."""
    random, cells = np.random.default_rng(0), 4 * states
    places = np.arange(cells).repeat(3), random.integers(states, size=3 * cells)
    return {
        "transitions": sparse.coo_array((np.tile([0.2, 0.3, 0.5], cells), places), (cells, states)),
        "reward": random.integers(1, 100, (states, 4)),
        "actions": (2, 2),
        "initial": np.arange(states) == 0,
    }


def steps(arrays: dict[str, Any], folder: str) -> dict[str, Callable[[], object]]:
    """To be run in order."""
    built: list[cmarl_opt.Game] = []

    def build() -> None:
        built[:] = [cmarl_opt.from_arrays(layout="SAS", discount=0.9, **arrays)]

    def save(path: Path) -> None:
        cmarl_opt.save(built[0], path)

    chosen: dict[str, Callable[[], object]] = {"build": build}
    for ending in (".json", ".npz"):
        chosen[f"save {ending}"] = partial(save, path := Path(folder, f"game{ending}"))
        chosen[f"load {ending}"] = partial(cmarl_opt.load, path)
    return chosen


def seconds(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def peak_bytes(step: Callable[[], object]) -> int:
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def time_game(source: str, folder: str) -> None:
    start = time.process_time()
    game = cmarl_opt.load(source)
    print(f"{game.name}\n  load as given: {time.process_time() - start:.2f} s", flush=True)
    arrays = arrays_of(game)
    del game
    for name, step in steps(arrays, folder).items():
        print(f"  {name}: {seconds(step):.2f} s", flush=True)


def time_growth(folder: str) -> None:
    """The cost of one non-zero."""
    times: dict[str, list[str]] = {}
    sizes: dict[str, list[str]] = {}
    for arrays in map(random_arrays, (10_000, 100_000)):
        count = arrays["transitions"].nnz + arrays["reward"].size
        for name, step in steps(arrays, folder).items():
            times.setdefault(name, []).append(f"{1e6 * seconds(step) / count:.2f}")
            sizes.setdefault(name, []).append(str(peak_bytes(step) // count))
    print("| step | µs at 10,000 states | µs at 100,000 | bytes at 10,000 | bytes at 100,000 |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in times:
        print("|", " | ".join([name, *times[name], *sizes[name]]), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for argument in sys.argv[1:]:
            time_game(argument, scratch)
        if not sys.argv[1:]:
            time_growth(scratch)
