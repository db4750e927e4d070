"""The best feasible policy so far, and the nearest miss.

A candidate is either *offered*, and judged at once if it looks better, or *proposed*. A proposal
steers the search at once, but is judged only when it would end the search, since most are
overtaken before then.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from cmarl_opt._base.numbers import Extended, short_text
from cmarl_opt._model.tables import floats
from cmarl_opt._proof.parts import LowerBound, Witness

from . import log, settings
from .notary import Appraisal, Candidate, Notary
from .scaling import LARGEST_SIGNAL

_WIDEST_GAIN = Fraction(2 * LARGEST_SIGNAL)


class Incumbent:
    def __init__(
        self, notary: Notary, safer: Callable[[Candidate], Candidate] | None = None
    ) -> None:
        """`safer` moves an offer by a hair, so that rounding leaves it feasible."""
        self.notary, self._safer = notary, safer
        self.best: Appraisal | None = None
        self.candidate: Candidate | None = None
        """The one that gave `best`."""
        self.value: Extended = -math.inf
        """Of `best`, scaled as bounds are."""
        self.proposed_value = -math.inf
        """The same, if every proposal holds."""
        self.exact = False
        """Whether offers are evaluated in rationals."""
        self._proposals: list[Candidate] = []
        self._nearest_offer: Candidate | None = None
        self._nearest: Appraisal | None = None

    def promising(self, candidate: Candidate) -> bool:
        value = float(candidate.gains[0])
        better = value > self.value + settings.VALUE_NOISE * (abs(value) + 1e-9)
        return better and candidate.slack > -settings.NEARLY_FEASIBLE

    def offer(self, candidate: Candidate) -> None:
        if self._nearest_offer is None or candidate.slack > self._nearest_offer.slack:
            self._nearest_offer = candidate
        if not self.promising(candidate):
            return
        if self.exact and not self.judge(candidate, exact=True).slack:
            return
        safe = self._safer(candidate) if self._safer else candidate
        if not safe.slack:
            self.judge(safe)
        # A policy that sits exactly on a limit gets its whole value only by exact values.
        value, loss = candidate.gains[0], settings.ROUNDING_LOSS
        fell_short = self.value < value - loss * abs(value)
        if fell_short and candidate.slack > -loss and self.notary.exact_is_quick:
            self.judge(candidate, exact=True)

    def propose(self, candidate: Candidate) -> None:
        if candidate.gains[0] > self.proposed_value:
            self._proposals.append(candidate)
            self._update_proposed_value()

    def confirm(self, threshold: Extended = -math.inf, *, repair: bool = True) -> None:
        """Judge proposals worth at least `threshold`, best first, until one holds."""
        while self._proposals and self.proposed_value >= threshold:
            proposal = self._proposals[-1]
            if self.judge(proposal).slack:
                self.judge(proposal, exact=repair)
                self._proposals.pop()
            else:
                self._proposals.clear()
            self._update_proposed_value()

    def judge(self, candidate: Candidate, *, exact: bool = False) -> Appraisal:
        """Make the candidate's witness, and keep it if it is the best or the nearest."""
        appraisal = self.notary.appraise(candidate, exact=exact)
        if appraisal.slack:
            if self._nearest is None or appraisal.slack >= self._nearest.slack:
                self._nearest = appraisal
        elif appraisal.gains[0] >= self.value and appraisal is not self.best:
            self.best, self.value = appraisal, appraisal.gains[0]
            # Simple fractions can be worth more than the rows that they stand for.
            capped = (min(gain, _WIDEST_GAIN) for gain in appraisal.gains)
            self.candidate = replace(candidate, gains=floats(capped))
            self._update_proposed_value()
            if log.is_on():
                value = short_text(self.notary.scaling.unscaled(self.value))
                log.note(self.notary.task.budget, "a feasible policy is worth %s", value)
        return appraisal

    def polish(self) -> None:
        """Replace a rounded policy by the exact one that it stands for."""
        if self.candidate:
            self.judge(self.candidate, exact=True)

    def make_exact(self) -> None:
        self.exact = True
        self.polish()

    def finish(self) -> None:
        """Keep what can be had cheaply: the best proposal, or else the offer that came nearest."""
        self.confirm(repair=False)
        if self.best is None and self._nearest_offer:
            self.judge(self._nearest_offer, exact=self.notary.exact_is_trivial)

    def lower_bound(self, claim: Extended) -> LowerBound:
        return LowerBound(claim, self.best and self.best.witness)

    @property
    def nearest(self) -> Witness | None:
        """While no policy is known to be feasible, the one that misses its limits least."""
        return self._nearest.witness if self._nearest and not self.best else None

    def _update_proposed_value(self) -> None:
        values = [self.value, *(proposal.gains[0] for proposal in self._proposals[-1:])]
        self.proposed_value = max(map(float, values))
