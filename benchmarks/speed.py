"""Time certified solves beside other solvers, each in its own process with one thread.

    python benchmarks/speed.py                          the seeded families, against SCIP
    python benchmarks/speed.py PATH …                   these game files, or those in these folders
    python benchmarks/speed.py --scaling --peers        how size matters, with no peers
    python benchmarks/speed.py --peers scip maingo      MAiNGO too: pip install maingopy
    python benchmarks/speed.py --release CHECKOUT       beside another version of this package
    python benchmarks/speed.py --papers --tol 1e-4      games at the sizes that papers use
    python benchmarks/speed.py --large --tol 1e-4 --peers highs --cap 300

The output is a Markdown table, written row by row. A peer's cell has its time, and its value's
error against the proved optimum. HiGHS solves only the LP relaxation, so its error is against the
dual. "checker" is the time that the standalone checker takes on the certificate, as a process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from paper_games import LARGE, PAPERS

import cmarl_opt
from cmarl_opt import generators
from cmarl_opt._search import settings

RANDOM = [
    (10, (5, 5), 4),
    (10, (2, 2, 2, 2), 4),
    (20, (3, 3, 3), 3),
    (30, (3, 3), 5),
    (50, (3, 3), 2),
    (100, (2, 2), 3),
    (300, (3, 3), 2),
    (300, (3, 3), 3),
    (1000, (3, 3), 2),
]
SCALING = [
    *((states, (3, 3), 2) for states in (10, 30, 100, 300, 1000, 3000)),
    *((20, (2,) * agents, 2) for agents in (3, 5, 7, 9)),
    *((20, (actions, actions), 2) for actions in (5, 10, 20, 40)),
    *((100, (3, 3), constraints) for constraints in (1, 4, 6, 8, 12)),
]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def families(seeds: Sequence[int], *, only_random: bool) -> Iterator[cmarl_opt.Game]:
    for seed in seeds:
        yield from (generators.random_game(*size, seed=seed) for size in RANDOM)
        yield generators.random_game(100, (3, 3), 3, seed=seed, coordination=False)
    if not only_random:
        yield generators.radio_channel(3, 2, "3.232")
        yield generators.pollution_tax(8)
        for agents, actions in ((2, 3), (2, 4), (3, 3)):
            yield replace(generators.matching(agents, actions), name=f"match-M{agents}-A{actions}")


def files(options: argparse.Namespace, scratch: Path) -> Iterator[Path]:
    for given in options.paths:
        paths = sorted([*given.glob("*.json"), *given.glob("*.json.gz")]) or [given]
        yield from (path for path in paths if path.name != "expected.json")
    games: Iterable[cmarl_opt.Game] = ()
    if options.papers or options.large:
        named = (PAPERS if options.papers else {}) | (LARGE if options.large else {})
        games = (replace(build(), name=name) for name, build in named.items())
    elif options.scaling:
        games = (generators.random_game(*size, seed=s) for size in SCALING for s in options.seeds)
    elif not options.paths:
        games = families(options.seeds, only_random=options.only_random)
    for game in games:
        cmarl_opt.save(game, path := scratch / f"{game.name}.json")
        yield path


def fill_kernel_cache() -> None:
    """Compile every kernel now, so that no time depends on what this machine has run before."""
    settings.PATIENCE_BEFORE_COMPILING = 0
    cmarl_opt.solve(generators.matching(2, 4), tol="1e-6")
    cmarl_opt.solve(generators.random_game(410, (2, 2), 1), tol="1e-5")


def measure(
    path: Path,
    cap: float,
    solver: str,
    *policies: str,
    tolerance: str = "1e-6",
    checkout: Path | None = None,
) -> dict[str, Any]:
    """What `timed.py` reports, for the package in `checkout` if one is given."""
    script = Path(__file__).with_name("timed.py")
    command = [sys.executable, str(script), str(path), str(cap), tolerance, solver, *policies]
    environment = os.environ | ONE_THREAD | ({"PYTHONPATH": str(checkout)} if checkout else {})
    try:
        finished = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, check=True, timeout=2 * cap + 300
        )
    except subprocess.TimeoutExpired:
        return {"closed": False, "status": "overran"}
    return dict(json.loads(finished.stdout))


def quickest(runs: Iterable[dict[str, Any]], clock: str) -> dict[str, Any]:
    return min(runs, key=lambda run: (not run["closed"], run.get(clock, 0)))


def own_cell(run: dict[str, Any], clock: str) -> str:
    if "status" in run:
        return str(run["status"])
    return (
        f"{run[clock]:.3g}" if run["closed"] else f"open, width {run['upper'] - run['lower']:.0e}"
    )


def peer_cell(peer: dict[str, Any], ours: dict[str, Any]) -> str:
    if not peer["closed"]:
        return "open" if peer["status"] == "time limit" else str(peer["status"]).split()[0]
    if peer["value"] is None:
        return f"{peer['seconds']:.3g}, infeasible"
    error = max(peer["value"] - ours["upper"], 0) + min(peer["value"] - ours["lower"], 0)
    return f"{peer['seconds']:.3g}, {error:+.0e}" if error else f"{peer['seconds']:.3g}, 0"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_ratios(what: str, ratios: Sequence[float]) -> None:
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"Over the {len(ratios)} that {what}: geometric mean {mean:.3g}×,", end=" ")
        print(f"least {min(ratios):.3g}×.")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("paths", nargs="*", type=Path)
    parser.add_argument("--peers", nargs="*", default=["scip"], choices=["scip", "maingo", "highs"])
    parser.add_argument("--release", type=Path, help="a checkout of another version")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--cap", type=float, default=60, help="seconds for each solver")
    parser.add_argument("--tol", default="1e-6")
    parser.add_argument("--repeats", type=int, default=1, help="each version's best of so many")
    parser.add_argument("--cpu", action="store_true", help="our CPU time, for a busy machine")
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--papers", action="store_true")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--only-random", action="store_true", help="leave out unseeded families")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    clock = "cpu_seconds" if options.cpu else "seconds"
    checker_clock = clock.replace("seconds", "checker_seconds")
    peers = [
        solver if solver == "highs" else f"{solver}:{form}"
        for solver in options.peers
        for form in ("occupation", "bilinear")[: 1 if solver == "highs" else 2]
    ]
    headers = ["game", "seconds", "checker", "nodes", "peak MB", "proof kB"]
    headers += ["release", "ratio"] * bool(options.release)
    headers += [*peers, *["speed-up"] * ("scip" in options.peers)]
    print_row(*headers)
    print_row(*["---"] * len(headers))

    fill_kernel_cache()
    checkouts = [None, options.release] if options.release else [None]
    runs, over_scip, over_release = [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        for path in files(options, Path(scratch)):
            timed = partial(measure, path, options.cap, tolerance=options.tol)
            # The versions take turns, so that a busy spell on the machine slows both.
            turns = [[timed("ours", checkout=c) for c in checkouts] for _ in range(options.repeats)]
            ours, *releases = (quickest(tries, clock) for tries in zip(*turns, strict=True))
            runs.append(ours)
            cells = [path.name.split(".json")[0], own_cell(ours, clock)]
            if "status" in ours:
                print_row(*cells)
                continue
            cells.append(f"{ours[checker_clock]:.3g}")
            cells += [f"{ours[key]:,.0f}" for key in ("nodes", "megabytes", "kilobytes")]
            for release in releases:
                cells += [own_cell(release, clock), ""]
                if ours["closed"] and release["closed"]:
                    over_release.append(release[clock] / ours[clock])
                    cells[-1] = f"{over_release[-1]:.2f}×"
            others = {peer: timed(peer) for peer in peers}
            dual = dict(zip(("lower", "upper"), ours["dual"], strict=True))
            cells += [peer_cell(o, dual if p == "highs" else ours) for p, o in others.items()]
            scip = [o["seconds"] for p, o in others.items() if "scip" in p and o["closed"]]
            if scip and ours["closed"]:
                over_scip.append(min(scip) / ours[clock])
                cells.append(f"{over_scip[-1]:,.1f}×")
            print_row(*cells, *[""] * (len(headers) - len(cells)))

    quick = [
        r for r in runs if r["closed"] and r[clock] < options.cap / 3 and r["megabytes"] < 1000
    ]
    print(f"\n{sum(run['closed'] for run in runs)} of {len(runs)} closed;", end=" ")
    print(f"{len(quick)} in under a third of the cap and under 1 GB.")
    print_ratios("SCIP closed, in its faster form", over_scip)
    print_ratios("both versions closed", over_release)


if __name__ == "__main__":
    main()
