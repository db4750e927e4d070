"""Certify a game: search, put the proof to the checker, and report what it accepted."""

import math
from collections.abc import Callable
from fractions import Fraction

from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.errors import located
from cmarl_opt._base.numbers import Number, rational
from cmarl_opt._base.options import seconds_option, tolerance_option
from cmarl_opt._formats.policy_reader import read_product
from cmarl_opt._formats.storage import GameSource, as_game
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import JointPolicy, Policy, presented
from cmarl_opt._model.policy_class import Policies, PolicySpace
from cmarl_opt._model.tolerance import Tolerance
from cmarl_opt._proof.door import CheckedGame
from cmarl_opt._search.found import Progress
from cmarl_opt._search.free import certify as free
from cmarl_opt._search.scaling import skips_unreachable

from .result import Result, Verified, constraint_bounds


def solve(
    game: GameSource,
    *,
    policies: Policies = (),
    tol: Number | None = None,
    time_limit: float | None = None,
    start: object = None,
    symmetry: bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Result:
    """The optimum over a class of policies, that class's dual and their gap, with a proof.

    By default each agent sees the whole state and randomises on its own. `policies` narrows that
    by any of "local", "shared", "stationary" and "deterministic".

    `tol` is the absolute width allowed for the optimum and for the gap. By default it is 1e-7 of
    the optimum's size, and a little effort goes into an exact answer; 0 insists on one. At
    `time_limit` seconds or on Ctrl-C the status is `stopped`, and the bounds are still proved.
    `start` is a policy, or its file, for the search to improve on. `progress` is called at each
    node with its `lower`, `upper`, `nodes` and `seconds`.

    In the default class, `symmetry` says whether to search only one ordering of interchangeable
    agents, which needs version 2 of the certificate. By default that starts once the tree is large.
    """
    asked, seconds = tolerance_option(tol), seconds_option(time_limit)
    space = PolicySpace(as_game(game), policies)
    budget = Budget(seconds)
    with located("start"):
        first = None if start is None else read_product(space, start)
    with budget.interruptible():
        return certified(space, asked, budget, start=first, symmetry=symmetry, progress=progress)


def certified(
    space: PolicySpace,
    asked: Fraction | None,
    budget: Budget,
    *,
    checked: CheckedGame | None = None,
    start: Policy | None = None,
    symmetry: bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Result:
    """`solve`, for jobs that have their own budget, and perhaps the checker's reading already."""
    game = space.game
    checked, tolerance = checked or CheckedGame(game), Tolerance.of(game, asked)
    if space.words:
        from cmarl_opt._search.restricted import certify as restricted

        found = restricted.certify(space, checked, tolerance, budget, progress, start=start)
    else:
        found = free.certify(space, checked, tolerance, budget, progress, start, symmetry)
    alike = any("alike" in node for node in found.optimum["tree"])
    version2 = alike or skips_unreachable(game)
    certificate = checked.certificate(found.optimum, found.dual, space.words, version2=version2)
    optimum, dual, words = checked.accept(certificate)

    proved = Verified(optimum.bounds, dual.bounds, policies=words, horizon=game.horizon)
    width = tolerance.width(proved.optimum.lower, proved.optimum.upper)
    status = proved.status_at(width)
    nearest = None if optimum.values else found.nearest
    multipliers = tuple(map(rational, found.dual["tree"][-1]["multipliers"]))
    return Result(
        optimum=proved.optimum,
        dual=proved.dual,
        policies=proved.policies,
        horizon=proved.horizon,
        game=game,
        tolerance=width,
        status=status,
        reason=(found.reason or Stop.BOUNDS_APART).value if status == "stopped" else None,
        policy=_policy(game, found.optimum["policy"]) if optimum.values else None,
        nearest_policy=_policy(game, nearest.policy) if nearest else None,
        constraints=constraint_bounds(game, nearest.values if nearest else optimum.values),
        multipliers=multipliers if dual.bounds.upper > -math.inf else None,
        joint_policy=JointPolicy(*_policy(game, found.dual["policy"]))
        if "policy" in found.dual
        else None,
        certificate=certificate,
        nodes=found.nodes,
        seconds=budget.seconds,
    )


def _policy(game: Game, tables: list[list[list[str]]]) -> Policy:
    return presented(game, Policy.from_json(tables))
