"""Run the search twice: for the dual, and for the optimum."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial

from cmarl_opt._base.budget import Stop, Stopped
from cmarl_opt._base.numbers import ONE, ZERO
from cmarl_opt._proof.parts import Proof, UpperBound
from cmarl_opt._search import log, settings
from cmarl_opt._search.claims import SEARCH_SHARE, rounded_claims
from cmarl_opt._search.found import Found, Task

from .exact_cells import ExactCells
from .exact_relaxation import ExactRelaxation
from .nodes import as_leaf
from .root import RootSolver
from .search import Search, Width
from .stakes import scaled_to_the_stakes


def certify(task: Task, *, symmetry: bool) -> Found:
    """`symmetry` says whether to search only one ordering of interchangeable agents."""
    job, game = _Job(task), task.space.game
    dual = job.search([game.joint_count])
    optimum = job.search(game.action_counts, symmetry=symmetry)
    if task.start is not None:
        optimum.start_from(task.start)
    dual_reason = job.run(dual, job.share(settings.DUAL_SHARE))
    reason = job.run(optimum, job.share(1 - settings.DUAL_SHARE))
    if task.tolerance.asked is None:  # It follows the size of the optimum, known only now.
        dual_width = job.share(settings.DUAL_SHARE)(*optimum.ends())
        dual_reason = job.run(dual, lambda *_: dual_width)
    dual_work, optimum_work = job.exact_work(optimum)
    dual_reason = dual_reason or job.close(dual, dual_work)
    reason = reason or job.close(optimum, optimum_work)

    width = task.tolerance.width(*optimum.ends())
    proof, dual_proof = _proof(optimum, width), _proof(dual, width)
    if dual.tree.bound <= optimum.tree.bound:  # The dual's one leaf bounds the optimum too.
        proof = Proof(proof.lower, dual_proof.upper)
    nearest = optimum.incumbent.nearest
    return Found(proof, dual_proof, reason or dual_reason, nearest, optimum.tree.size)


def certify_dual(task: Task) -> tuple[Proof, Stop | None]:
    """The dual's proof for any class without ties, and why it stopped short, if it did.

    Its width is the dual's small share of the tolerance, so that the optimum may have the rest.
    """
    job = _Job(task)
    dual = job.search([task.space.game.joint_count])
    reason = job.run(dual, job.share(settings.DUAL_SHARE))
    reason = reason or job.close(dual, job.exact_work(dual)[0])
    return _proof(dual, task.tolerance.width(*dual.ends())), reason


def _proof(search: Search, tolerance: Fraction) -> Proof:
    scaling, incumbent = search.scaling, search.incumbent
    lower, upper = rounded_claims(incumbent.value, search.tree.bound, scaling.unit, tolerance)
    ceiling = upper / scaling.unit if isinstance(upper, Fraction) else upper
    tree = search.tree.preorder(ceiling, partial(as_leaf, scaling))
    return Proof(incumbent.lower_bound(lower), UpperBound(upper, tree))


class _Job:
    """What the two searches share."""

    def __init__(self, task: Task) -> None:
        self.task, self.tolerance, self.budget = task, task.tolerance, task.budget
        self.scaling = scaled_to_the_stakes(task.space, task.budget)
        self.cells = ExactCells(self.scaling)
        self.root = RootSolver(self.scaling, self.root_width, task.budget)

    def search(self, actions: Sequence[int], *, symmetry: bool = False) -> Search:
        """A search in which agents with so many actions divide the joint action."""
        exact = ExactRelaxation(self.cells, actions, self.budget)
        return Search(self.task, self.root, exact, symmetry=symmetry)

    def root_width(self, value: float) -> float:
        """How closely decomposition must bound a scaled value, to serve the dual."""
        end = self.scaling.unscaled(value if math.isfinite(value) else 0.0)
        width = self.share(settings.DUAL_SHARE)(end, end) / self.scaling.unit
        return max(0.8 * float(min(width, ONE)), 1e-13)

    def run(self, search: Search, width: Width) -> Stop | None:
        """Reach a width, or say why not."""
        log.note(self.budget, "working on %s", search.name)
        reason = self.task.attempt(lambda: search.run(width))
        self.budget.allowance = math.inf
        unfinished = self.task.attempt(search.finish)
        steps = ", ".join(f"{step.value}: {count}" for step, count in search.steps.items())
        log.note(self.budget, "so far, for %s: %s", search.name, steps or "the root alone")
        if reason is Stop.BOUNDS_APART and search.incumbent.best is None:
            return Stop.NO_RATIONAL_POLICY
        return reason or unfinished

    def close(self, search: Search, work: float) -> Stop | None:
        """Spend some work on making an interval a single number."""
        if not work:
            return None
        log.note(self.budget, "trying to make %s exact", search.name)
        self.budget.allowance = work
        with suppress(Stopped):  # The run that follows meets the same obstacle, and names it.
            search.incumbent.polish()
        return self.run(search, lambda *_: ZERO)

    def share(self, part: Fraction) -> Width:
        """A part of the tolerance. If that is 0, the search first goes as far as by default."""
        first = replace(self.tolerance, asked=self.tolerance.asked or None)
        return lambda lower, upper: first.width(lower, upper) * part * SEARCH_SHARE

    def exact_work(self, search: Search) -> tuple[float, float]:
        """The work allowed for making the dual and the optimum exact."""
        exact = search.exact
        if self.tolerance.asked is None:
            small = exact.states <= settings.EXACT_DUAL_STATES
            cheap = 10 * exact.plain_pivot_work() < settings.WORK_FOR_EXACT
            return math.inf if small else 0, settings.WORK_FOR_EXACT if cheap else 0
        if self.tolerance.asked:
            return 0, 0
        if self.budget.time_limit < math.inf:
            return math.inf, math.inf
        return math.inf, settings.WORK_FOR_INSISTING + 30 * exact.plain_pivot_work()
