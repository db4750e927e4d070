"""What a user waits for before a first answer, beside the time to import cvxpy.

It prints a table of docs/performance.md. Its last row is the time that a first middling game
spends on compiling: the difference between a run from an empty cache and the next one.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 5
MIDDLING = "import cmarl_opt as c; c.solve(c.generators.random_game(300, (3, 3), 2), tol=1e-6)"


def process_seconds(*arguments: str, cache: str | None = None) -> float:
    """The cache of compiled kernels is empty unless one is given."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": cache or empty}
        command, start = [sys.executable, *arguments], time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def print_row(what: str, cache: str, times: list[float]) -> None:
    ours = statistics.median(times)
    theirs = statistics.median(process_seconds("-c", "import cvxpy") for _ in range(ROUNDS))
    print(f"| {what} | {cache} | {ours:.2f} | {ours / theirs:.2f}× |", flush=True)


def main() -> None:
    print("| command | cache | seconds | against `import cvxpy` |\n| --- | --- | ---: | ---: |")
    for command in ("solve example1", "ladder radio-channel", "compare example1"):
        times = [process_seconds("-m", "cmarl_opt", *command.split()) for _ in range(ROUNDS)]
        print_row(f"`{command}`", "empty", times)
    with tempfile.TemporaryDirectory() as cache:
        first, second = (process_seconds("-c", MIDDLING, cache=cache) for _ in range(2))
    print_row("compiling, for a game of 300 states", "empty", [first - second])


if __name__ == "__main__":
    main()
