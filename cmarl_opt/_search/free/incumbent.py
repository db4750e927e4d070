"""The best feasible policy so far, and the nearest miss.

Floating point only *proposes* policies. A proposal steers the search at once, but it is judged
only when it would end the search, since most are overtaken before then.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from operator import mul
from typing import NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.interval import Interval
from cmarl_opt._base.numbers import ZERO, Extended
from cmarl_opt._model.policy import Policy, Row
from cmarl_opt._proof.door import CheckedGame
from cmarl_opt._search.scaling import EPSILON, LARGEST_SIGNAL, PolicyText, Scaling

from .exact_boxes import Profile
from .exact_relaxation import ExactRelaxation

_QUICK_EXACT_WORK = 2e5


class Proposal(NamedTuple):
    value: float
    """Per step and scaled, as bounds are."""
    tables: Callable[[], Sequence[Floats]]
    """Gives each agent's table [state, action]."""
    vertex: Callable[[], list[Profile] | None] | None = None
    """Finds the exact policy that the tables approximate."""


class Witness(NamedTuple):
    """A policy and its potentials as a certificate holds them, and bounds on V_0 … V_K."""

    policy: PolicyText
    potentials: list[list[str]]
    values: list[Interval]
    shortfalls: list[Fraction]
    """By how much each limit may be missed; all 0 for a feasible policy."""


class Incumbent:
    def __init__(self, scaling: Scaling, checked: CheckedGame, exact: ExactRelaxation) -> None:
        self.scaling, self.checked, self.exact = scaling, checked, exact
        self.best: Witness | None = None
        self.nearest: Witness | None = None
        self.exact_policy: Sequence[Profile] | None = None  # `best`, if exact arithmetic found it
        self.value: Extended = -math.inf  # of `best`, scaled as bounds are
        self.proposed_value = -math.inf  # the same, if every proposal holds
        self._proposals: list[Proposal] = []
        self._rounded: Proposal | None = None

    def propose(self, proposal: Proposal) -> None:
        if proposal.value > self.proposed_value:
            self._proposals.append(proposal)
            self._update_proposed_value()

    def confirm(self, threshold: Extended = -math.inf, *, repair: bool = True) -> None:
        """Judge proposals worth at least `threshold`, best first, until one holds."""
        while self._proposals and self.proposed_value >= threshold:
            proposal = self._proposals[-1]
            if not any(self.offer_tables(proposal.tables()).shortfalls):
                self._rounded = proposal
                self._proposals.clear()
            else:
                if repair:
                    self._offer_vertex(proposal)
                self._proposals.pop()
            self._update_proposed_value()

    def polish(self) -> None:
        """Replace a rounded policy by the exact vertex that it stands for."""
        if self._rounded is not None:
            self._offer_vertex(self._rounded)
            self._rounded = None

    def offer(self, policy: Sequence[Profile]) -> Witness:
        """Judge an exact policy, given as the profile of each state."""
        texts = self.scaling.exact_policy(list(zip(*policy, strict=True)))
        values = self.exact.state_values(policy)
        totals = (sum(map(mul, self.exact.cells.initial, own), ZERO) for own in values)
        bounds = [Interval(total, total) for total in totals]
        witness = self._judge(texts, self.scaling.exact_potentials(values), bounds)
        if witness is self.best:
            self.exact_policy = policy
        return witness

    def offer_given(self, policy: Policy) -> None:
        """Judge a policy over all points: exactly if that is quick, and otherwise in decimals."""
        points = self.scaling.points.tolist()
        if self._exact_is_quick:
            self.offer([tuple(own[x] for own in policy) for x in points])
        else:
            self.offer_tables([np.array([own[x] for x in points], float) for own in policy])

    def mend(self, miss: Witness) -> None:
        """Judge a near miss exactly, and then in simple fractions, which tight limits may need."""
        if not self._exact_is_quick:
            return
        policy = Policy.from_json(miss.policy)
        self.offer_given(policy)
        if self.best is None:
            self.offer_given(Policy(tuple(map(_simplified, table)) for table in policy))

    @property
    def _exact_is_quick(self) -> bool:
        return self.exact.pivot_work < _QUICK_EXACT_WORK

    def offer_tables(self, tables: Sequence[Floats]) -> Witness:
        """Judge a policy in floating point, once it is rounded to decimals."""
        view = self.scaling.view
        texts, rounded = self.scaling.rounded_policy(tables)
        joint = view.joint(rounded)
        values = view.state_values(joint)
        bounds = self._float_bounds(joint, values)
        return self._judge(texts, self.scaling.float_potentials(values), bounds)

    def _float_bounds(self, joint: Floats, values: Floats) -> list[Interval] | None:
        """What the checker will derive, widened by a bound on the rounding error here."""
        view, scaling = self.scaling.view, self.scaling
        if (view.signals[0][joint > 0] <= -LARGEST_SIGNAL).any():
            return None  # The view may hold less than the whole of such a penalty.
        residuals = (view.action_values(values) * joint).sum(axis=2) - values
        chain = np.diff(view.sparse_rows.indptr).max() + np.count_nonzero(joint, axis=1).max()
        operations = chain + 2 * len(view.action_counts) + 16
        errors = operations * EPSILON * (LARGEST_SIGNAL + 2 * np.abs(values).max(axis=1))
        starts = [scaling.per_step * math.fsum(row) for row in (values * view.initial).tolist()]
        ends = np.array([starts + residuals.min(1) - errors, starts + residuals.max(1) + errors])
        if not np.isfinite(ends).all():
            return None
        units = (Fraction(10) ** e * scaling.game.total_discount for e in scaling.exponents)
        return [
            Interval(Fraction(low) * unit, Fraction(high) * unit)
            for (low, high), unit in zip(ends.T.tolist(), units, strict=True)
        ]

    def _offer_vertex(self, proposal: Proposal) -> None:
        if proposal.vertex and self.exact.is_practical and (policy := proposal.vertex()):
            self.offer(policy)

    def _judge(
        self, policy: PolicyText, potentials: list[list[str]], values: list[Interval] | None
    ) -> Witness:
        """Bounds of the search's own do for a feasible policy, which the final check will see."""
        if values is None or any(self._shortfalls(values)):
            values = self.checked.policy_values(policy, potentials, joint=len(policy) == 1)
        return self._keep(Witness(policy, potentials, values, self._shortfalls(values)))

    def _shortfalls(self, values: list[Interval]) -> list[Fraction]:
        pairs = zip(self.scaling.game.floors, values[1:], strict=True)
        return [max(limit - Fraction(value.lower), ZERO) for limit, value in pairs]

    def _keep(self, witness: Witness) -> Witness:
        if any(witness.shortfalls):
            if self.nearest is None or max(witness.shortfalls) <= max(self.nearest.shortfalls):
                self.nearest = witness
        elif (value := witness.values[0].lower / self.scaling.unit) >= self.value:
            self.best, self.value, self.exact_policy = witness, value, None
            self._update_proposed_value()
        return witness

    def _update_proposed_value(self) -> None:
        self.proposed_value = max([float(self.value), *(p.value for p in self._proposals[-1:])])


def _simplified(row: Row) -> Row:
    shares = [share.limit_denominator(10_000) for share in row]
    return tuple(shares) if sum(shares) == 1 else row
