"""What a user waits for outside the search: starting the command, and loading a game."""

import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import sparse

import cmarl_opt


def process_seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def start_up() -> None:
    commands = [("-m", "cmarl_opt", "solve", "example1"), ("-c", "import cvxpy")]
    rounds = [[process_seconds(*command) for command in commands] for _ in range(9)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"solve example1: {ours:.2f} s; import cvxpy: {theirs:.2f} s; ratio {ours / theirs:.2f}")


def loading(states: int) -> None:
    """A game file with 2 × 2 actions, three successors to a cell, and a reward in each."""
    random, cells = np.random.default_rng(0), 4 * states
    places = np.arange(cells).repeat(3), random.integers(states, size=3 * cells)
    game = cmarl_opt.from_arrays(
        sparse.coo_array((np.tile([0.2, 0.3, 0.5], cells), places), shape=(cells, states)),
        random.integers(1, 100, (states, 4)),
        layout="SAS",
        actions=(2, 2),
        discount=0.9,
        initial=np.arange(states) == 0,
    )
    entries = sum(map(len, game.transitions)) + cells
    with tempfile.TemporaryDirectory() as folder:
        cmarl_opt.save(game, path := Path(folder, "game.json"))
        start = time.perf_counter()
        cmarl_opt.load(path)
        seconds = time.perf_counter() - start
        tracemalloc.start()
        cmarl_opt.load(path)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    print(
        f"{states:,} states, {entries:,} non-zeros: {seconds:.2f} s, {megabytes:.0f} MB at the peak"
    )


if __name__ == "__main__":
    start_up()
    loading(1_000)
    loading(10_000)
