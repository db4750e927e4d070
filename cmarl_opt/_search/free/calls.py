"""Call the kernels. Every call has the same types of arguments, so one piece of code serves all."""

import math

import numpy as np

from cmarl_opt._base.arrays import Floats, Ints
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings
from cmarl_opt._search.compiling.runner import run

from .anchors import no_anchors
from .kernels import entry
from .kernels.branching import Branching
from .kernels.simplex import pivot_work
from .kernels.structures import Anchors, Basis, FloatBox, Reference, RootLP
from .programme import whole_box

NO_MARGINS = np.zeros(0)
_NO_TABLE = np.zeros((0, 0))
_USUAL_PIVOTS = {entry.SOLVE: 4, entry.DIVE: 10, entry.BRANCH: 30}


class Kernels:
    def __init__(self, lp: RootLP, reference: Reference, budget: Budget) -> None:
        self.lp, self.reference, self.budget = lp, reference, budget
        self.whole_box, self.anchors = whole_box(lp), no_anchors(lp)
        self.pivot_work = pivot_work(lp, reference)
        self.effort = settings.CALL_EFFORT + len(lp.matrix.rows) / 2
        """The most work that one call may do."""

    def on_box(
        self,
        job: int,
        box: FloatBox,
        basis: Basis,
        margins: Floats = NO_MARGINS,
        cutoff: float = -math.inf,
        effort: float = math.inf,
    ) -> Branching:
        """SOLVE, DIVE or BRANCH."""
        problem = box, basis, self.anchors, margins, cutoff, min(effort, self.effort), _NO_TABLE
        work = _USUAL_PIVOTS[job] * self.pivot_work
        outcome = run(entry.perform, work, self.budget, job, self.lp, self.reference, *problem)
        assert outcome
        return outcome

    def settle(self, basis: Basis) -> None:
        """Fill in the reference's occupations and duals."""
        self._fill(entry.SETTLE, basis, self.anchors, _NO_TABLE)

    def tableau(self, basis: Basis, owners: Ints, profiles: Floats) -> tuple[Floats, Floats]:
        """B⁻¹a and the reduced cost of each given column a."""
        table = np.empty((len(owners), len(self.reference.owners) + 1))
        self._fill(entry.TABLEAU, basis, Anchors(owners, profiles, NO_MARGINS), table)
        return table[:, :-1], table[:, -1]

    def _fill(self, job: int, basis: Basis, columns: Anchors, table: Floats) -> None:
        problem = self.lp, self.reference, self.whole_box, basis, columns, NO_MARGINS, 0.0, 0.0
        run(entry.perform, self.reference.factors.work, self.budget, job, *problem, table)
