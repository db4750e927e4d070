"""The policies found so far, whose best mixture bounds a tied class's dual from below."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.parts import Witness
from cmarl_opt._search import settings
from cmarl_opt._search.incumbent import Incumbent
from cmarl_opt._search.master import Mix, best_mix
from cmarl_opt._search.notary import Candidate

from .row_game import RowGame


class Pool:
    """Whatever joins it is offered to the incumbent too."""

    def __init__(self, game: RowGame, incumbent: Incumbent, first: list[Candidate]) -> None:
        self.game, self.incumbent, self.notary = game, incumbent, incumbent.notary
        self.policies: list[Candidate] = []
        self.exact = False
        """Whether `mix` is in rationals."""
        self.mix: Mix
        self.add(*first or [self.notary.candidate(game.pure(np.zeros(game.available.shape)))])

    @property
    def value(self) -> Extended:
        return self.mix.value if self.mix.feasible else -math.inf

    @property
    def mixed(self) -> list[Candidate]:
        return [self.policies[i] for i in self.mix.shares]

    def best_lagrangian(self, weights: Floats) -> float:
        return float((self._gains @ weights).max())

    def noise(self, weights: Any) -> float:
        """Lagrangians this close may differ by rounding alone."""
        size = max(abs(candidate.gains[0]) for candidate in self.mixed or self.policies)
        return float(settings.VALUE_NOISE * (weights[0] * size + sum(weights[1:])))

    def add(self, *candidates: Candidate) -> None:
        if fresh := [candidate for candidate in candidates if candidate not in self.policies]:
            self.policies += fresh
            self._gains = np.array([candidate.gains for candidate in self.policies])
            self._remix()
        for candidate in fresh:
            self.incumbent.offer(candidate)

    def make_exact(self) -> None:
        if not self.exact:
            self.exact = True
            self._remix()

    def proved(self) -> tuple[Extended, list[tuple[Fraction, Witness]]]:
        """A value, and a mixture of witnesses near `mix` that is proved to be worth that much."""
        candidates, game = self.mixed, self.game
        if self.mix.feasible and not self.exact:  # Rounding may call for policies with slack.
            margins = settings.MIXTURE_MARGIN * np.isin(np.arange(len(game.offsets)), game.missable)
            safer = (self.policies[i] for i in _float_mix(self._gains - margins).shares)
            candidates += [candidate for candidate in safer if candidate not in candidates]
        value, parts = self._mix_witnesses(candidates, exact=self.exact)
        loss = settings.MIXTURE_LOSS * min(100 * abs(float(self.value)), 1.0)
        if value < self.value - loss and self.notary.exact_is_quick:
            return self._mix_witnesses(candidates, exact=True)  # It sits exactly on a limit.
        return value, parts

    def _mix_witnesses(
        self, candidates: list[Candidate], *, exact: bool
    ) -> tuple[Extended, list[tuple[Fraction, Witness]]]:
        known = [self.incumbent.best] if self.incumbent.best else []
        known += [self.notary.appraise(candidate, exact=exact) for candidate in candidates]
        mix = best_mix(np.array([appraisal.gains for appraisal in known], object))
        if not mix.feasible:
            return -math.inf, []
        return mix.value, [(share, known[i].witness) for i, share in mix.shares.items()]

    def _remix(self) -> None:
        if self.exact:
            known = (self.notary.appraise(candidate, exact=True) for candidate in self.policies)
            self.mix = best_mix(np.array([appraisal.gains for appraisal in known], object))
        else:
            self.mix = _float_mix(self._gains)


def _float_mix(gains: Floats) -> Mix:
    """In units of the best value, which a huge penalty can make very small."""
    size = min(abs(gains[:, 0].max()), 1.0)
    unit = 2.0 ** math.frexp(size)[1] if 1e-100 < size < 1e-3 else 1.0
    shares, weights, value = best_mix(np.column_stack([gains[:, 0] / unit, gains[:, 1:]]))
    if weights[0]:
        weights[1:], value = unit * weights[1:], unit * value
    return Mix(shares, weights, value)
