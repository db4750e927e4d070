"""Solve and audit many small, awkward games, and hold every answer against exact values.

    python benchmarks/stress.py [--games 2000] [--first-seed 0] [--results FILE]

The games have ties, sparse rewards, limits set exactly at a policy's value, units from 1e-9 to
1e9 and discounts from 0 to 0.9999. A third have a horizon, some have agents that are alike, and
some have one huge penalty that nobody need collect. Even seeds use the default class, and odd seeds
draw one of all the classes.

The exit code is 1 after any crash, rejected certificate, contradiction or false finding, or if
fewer than 99% of the games in the default class settle.
"""

import argparse
import json
import math
import os
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import as_completed
from fractions import Fraction
from typing import Any, NamedTuple

import loky
from awkward import Case, Rows, awkward_case

import cmarl_opt

SETTLED = ("exact", "optimal", "infeasible")


class Trial(NamedTuple):
    seed: int
    policies: str
    outcome: str
    seconds: float
    faults: list[str]


def best(case: Case, policies: Iterable[Rows]) -> Fraction | float:
    """The greatest value among those of the policies that are feasible."""
    values = map(case.values, policies)
    return max((v[0] for v in values if case.is_feasible(v)), default=-math.inf)


def rows_of(case: Case, policy: Any) -> Rows | None:
    """A policy from the package as the rows of the class, or None if it is not in the class."""
    rows: Rows = {}
    for m, t, s in case.places():
        row = list(policy[m][t][s] if case.horizon else policy[m][s])
        randomises = "deterministic" in case.words and 1 not in row
        if randomises or rows.setdefault(case.row(m, t, s), row) != row:
            return None
    return rows


def contradictions(case: Case, result: cmarl_opt.Result, known: Rows) -> Iterator[str]:
    listed = case.deterministic(known)
    reached = best(case, [known, *(listed or [])])
    if reached > result.optimum.upper:
        yield "a feasible policy beats the upper bound"
    if listed and "deterministic" in case.words and reached < result.optimum.lower:
        yield "no deterministic policy reaches the lower bound"
    if result.policy is not None:
        rows = rows_of(case, result.policy)
        if rows is None or best(case, [rows]) < result.optimum.lower:
            yield "the policy is outside the class, infeasible or below the lower bound"
    if max(reached, result.optimum.lower) > result.dual.upper:
        yield "the optimum is above the dual"
    if case.words and result.dual.lower > cmarl_opt.minimise_dual(result.game).value.upper:
        yield "the class's dual is above the dual of all policies"


def false_findings(
    case: Case, result: cmarl_opt.Result, rows: Rows, true_claim: bool, seconds: float
) -> Iterator[str]:
    """Audit a policy of the class, with a claimed value that is exact or is off by a hundredth."""
    values = case.values(rows)
    value, feasible = values[0], case.is_feasible(values)
    size = max(abs(value), case.stake())
    audit = cmarl_opt.audit(
        result.game,
        case.tables(rows),
        policies=case.words,
        per="state",
        claimed_value=value if true_claim else value + size / 100,
        time_limit=seconds,
    )
    if value not in audit.evaluation.bounds:
        yield "the value is wrong"
    if audit.evaluation.decided and audit.feasible != feasible:
        yield "feasibility is wrong"
    if audit.suboptimality.upper + value < result.optimum.lower:
        yield "the suboptimality is too small"
    if audit.suboptimality.lower + value > result.optimum.upper:
        yield "the suboptimality is too large"

    alone = []  # What each agent is known to reach by itself.
    for m, gain in enumerate(audit.gains):
        listed = case.deterministic(rows, m)
        alone.append(best(case, [rows, *(listed or [])]))
        all_tried = listed and "deterministic" in case.words
        if alone[m] > value + gain.upper or (all_tried and alone[m] < value + gain.lower):
            yield f"the gain of agent {m} is wrong"

    can_improve = result.optimum.upper > (value if feasible else -math.inf)
    nobody_repairs = feasible or all(reached == -math.inf for reached in alone)
    for finding in audit.findings:
        true = {
            "optimal": feasible and result.optimum.lower <= value + size / 10**6,
            "infeasible": not feasible,
            "above optimum": not feasible and value > result.optimum.lower,
            "improvable": can_improve,
            "suboptimal": can_improve,
            "stuck": can_improve
            and nobody_repairs
            and max(alone, default=-math.inf) < result.optimum.upper,
            "claim": ("agrees" in finding.message) == true_claim,
            "undecided": True,
        }
        if not true.get(finding.kind):
            yield f"false finding: {finding.message}"


def trial(seed: int, seconds: float) -> Trial:
    case, known = awkward_case(seed)
    name = ",".join(case.words) or "default"
    symmetry = None if case.words else True  # Left to itself, it waits for a large tree.
    warnings.filterwarnings("ignore", ".* zero everywhere")
    try:
        result = cmarl_opt.solve(
            case.game(), policies=case.words, time_limit=seconds, symmetry=symmetry
        )
        cmarl_opt.verify(json.loads(json.dumps(result.certificate)), game=result.game)
        cmarl_opt.explain(result, time_limit=seconds)
        faults = list(contradictions(case, result, known))
        faults += false_findings(case, result, known, seed % 3 == 0, seconds)
        if found := result.policy and rows_of(case, result.policy):
            faults += false_findings(case, result, found, seed % 3 != 0, seconds)
    except Exception as error:
        return Trial(seed, name, "crash", 0.0, [repr(error)])
    exact = result.optimum.exact and result.status == "optimal"
    outcome = f"stopped: {result.reason}" if result.reason else "exact" if exact else result.status
    return Trial(seed, name, outcome, result.seconds, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--time-limit", type=float, default=10)
    parser.add_argument("--workers", type=int, help="default: one for each core")
    parser.add_argument("--results", default=os.devnull, help="gets a line of JSON for each game")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.games)

    start, faulty = time.perf_counter(), 0
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with (
        loky.ProcessPoolExecutor(options.workers) as pool,
        open(options.results, "a", encoding="utf-8") as results,
    ):
        for future in as_completed([pool.submit(trial, s, options.time_limit) for s in seeds]):
            done = future.result()
            print(json.dumps(done._asdict()), file=results, flush=True)
            counts[done.policies][done.outcome.partition(":")[0]] += 1
            faulty += bool(done.faults)
            if done.faults or done.outcome not in SETTLED:
                notes = "; ".join([done.outcome, *done.faults])
                print(
                    f"seed {done.seed}, {done.policies}, {done.seconds:.1f} s: {notes}", flush=True
                )
    for name, outcomes in sorted(counts.items()):
        print(f"{name}: {dict(outcomes)}")
    print(f"{faulty} of {len(seeds)} games show a fault, in {time.perf_counter() - start:.0f} s")
    default = counts["default"]
    return int(faulty > 0 or sum(default[outcome] for outcome in SETTLED) < 0.99 * default.total())


if __name__ == "__main__":
    sys.exit(main())
