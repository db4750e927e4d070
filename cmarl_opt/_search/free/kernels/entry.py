"""The one way into the kernels, so that they are compiled together, and each only once."""

import numpy as np

from cmarl_opt._base.arrays import Floats

from .branching import Branching, Side, branch
from .diving import dive
from .factorisation import solve_basis
from .simplex import estimate
from .structures import Anchors, Basis, FloatBox, Reference, RootLP
from .updates import tableau

SETTLE, TABLEAU, SOLVE, DIVE, BRANCH = range(5)


def perform(
    job: int,
    lp: RootLP,
    reference: Reference,
    box: FloatBox,
    basis: Basis,
    anchors: Anchors,
    margins: Floats,
    cutoff: float,
    effort: float,
    table: Floats,
) -> Branching | None:
    """SETTLE fills in the reference's occupations and duals, and TABLEAU `table` for the anchors.

    SOLVE and DIVE split nothing, so both sides are where they ended. A dive that succeeds gains 1.
    """
    if job == SETTLE:
        solve_basis(reference.factors, lp.right_side, False, reference.occupations)
        solve_basis(reference.factors, reference.costs, True, reference.duals)
        return None
    if job == TABLEAU:
        tableau(lp, reference, basis, anchors.states, anchors.profiles, table)
        return None
    solution = estimate(lp, reference, box, basis, np.zeros(0), margins, cutoff, effort)
    if job != DIVE:
        return branch(lp, reference, box, solution, anchors, cutoff, effort, job == BRANCH)
    found, box, solution, work = dive(
        lp, reference, box, solution, anchors, margins, cutoff, effort
    )
    side = Side(box, solution, 1.0 if found else 0.0, 0)
    return Branching(-1, 0, 0, 0.0, box.states[:0], side, side, work)
