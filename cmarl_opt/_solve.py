"""Certify a game: search, put the proof to the checker, and report what it accepted."""

import math
from collections.abc import Callable

from . import checker
from ._evaluation import Evaluator
from ._formats.storage import GameSource, as_game
from ._interval import Interval
from ._numbers import Number, rational
from ._options import seconds_option, tolerance_option
from ._policy import JointPolicy, Policy
from ._result import Result, Verified, constraint_bounds
from ._search.budget import Budget
from ._search.certify import Progress, certify
from ._verify import checking


def solve(
    game: GameSource,
    *,
    tol: Number | None = None,
    time_limit: float | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Result:
    """The optimum over stationary product policies, the dual and their gap, with a proof.

    `tol` is the absolute width allowed for the optimum and for the gap. By default it is
    1e-7 × max|reward| / (1 − discount), and a little effort goes into an exact answer; 0 insists
    on one. At `time_limit` seconds or on Ctrl-C the status is `stopped`, and the bounds are still
    proved. `progress` is called at each node with its `lower`, `upper`, `nodes` and `seconds`.
    """
    tolerance, seconds = tolerance_option(tol), seconds_option(time_limit)
    game = as_game(game)
    budget = Budget(seconds)
    with budget.interruptible(), checking():
        evaluator = Evaluator(game)
        found = certify(evaluator, tolerance, budget, progress)
        optimum, dual = checker.check_proofs(evaluator.checked, found.certificate)

    proved = Verified(Interval(optimum.lower, optimum.upper), Interval(dual.lower, dual.upper))
    status = proved.status_at(found.tolerance)
    proofs = found.certificate
    nearest = None if optimum.values else found.nearest
    multipliers = tuple(map(rational, proofs["dual"]["tree"][0]["multipliers"]))
    return Result(
        optimum=proved.optimum,
        dual=proved.dual,
        game=game,
        tolerance=found.tolerance,
        status=status,
        reason=found.reason if status == "stopped" else None,
        policy=Policy.from_json(proofs["optimum"]["policy"]) if optimum.values else None,
        nearest_policy=Policy.from_json(nearest.policy) if nearest else None,
        constraints=constraint_bounds(game, nearest.values if nearest else optimum.values),
        multipliers=multipliers if dual.upper > -math.inf else None,
        joint_policy=JointPolicy(*Policy.from_json(proofs["dual"]["policy"]))
        if dual.values
        else None,
        certificate=proofs,
        nodes=found.nodes,
        seconds=budget.seconds,
    )
