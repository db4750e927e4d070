"""Solve the classes of a ladder so that each helps the others.

A class's optimum and dual are at least those of any class inside it, and its dual is at least its
optimum. So lower bounds carry from a class to those that contain it, and upper bounds the other
way. Every bound is one that the checker accepted for some class.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.errors import InputError
from cmarl_opt._base.interval import Interval
from cmarl_opt._base.numbers import ZERO, Extended
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy_class import WORDS, PolicySpace
from cmarl_opt._model.tolerance import Tolerance
from cmarl_opt._proof.door import CheckedGame
from cmarl_opt._solving.result import Verified
from cmarl_opt._solving.solve import certified

from .jobs import Outcome
from .proofs import Proof
from .shelf import Shelf

Words = tuple[str, ...]

_SECONDS_IF_SETTLED = 1.0  # for a class's own proof, when those of others have settled it


class Row(NamedTuple):
    outcome: Outcome
    rests_on: tuple[Words, ...]


def suitable_classes(game: Game) -> tuple[dict[Words, PolicySpace], dict[Words, str]]:
    """The classes whose words can matter in this game, and why any of them is impossible."""
    matters = {
        "local": any(agent.observes for agent in game.agents),
        "shared": len(game.agents) > 1,
        "stationary": (game.horizon or 1) > 1,
        "deterministic": True,
    }
    useful = [word for word in WORDS if matters[word]]
    spaces, left_out = {}, {}
    for size in range(len(useful) + 1):
        for words in combinations(useful, size):
            try:
                spaces[words] = PolicySpace(game, words)
            except InputError as error:
                left_out[words] = str(error)
    return spaces, left_out


def contains(wide: Words, narrow: Words) -> bool:
    """Whether every policy of `narrow` is one of `wide`."""
    # Agents that share a policy of their observations can still act differently in one state.
    unshared = "shared" in wide and "local" in narrow and "local" not in wide
    return set(wide) <= set(narrow) and not unshared


class Climb:
    def __init__(
        self, spaces: dict[Words, PolicySpace], asked: Fraction | None, shelf: Shelf | None
    ) -> None:
        self.spaces, self.shelf = spaces, shelf
        self.game = spaces[()].game
        self.checked, self.tolerance = CheckedGame(self.game), Tolerance.of(self.game, asked)
        self.proofs: dict[Words, Proof] = {}
        self.reasons: dict[Words, str | None] = {}
        self.unsaved: list[str] = []

    def run(self, budget: Budget, progress: Callable[[int, int], None] | None) -> None:
        # The default class bounds all others. After it, narrow classes find starts for wide ones.
        order = sorted(self.spaces, key=lambda words: (bool(words), -len(words)))
        allowed = {}
        for done, words in enumerate(order):
            if progress:
                progress(done, len(order))
            allowed[words] = budget.remaining / (len(order) - done)
            self._resume(words)
            self._search(words, Budget(allowed[words], budget))

        # A search starts afresh, so a second one needs much more time than the first had.
        late = [w for w in order if self.row(w).outcome.reason == Stop.TIME_LIMIT.value]
        for done, words in enumerate(late):
            share = budget.part(1 / (len(late) - done))
            if share.remaining > 2 * allowed[words] and not self.row(words).outcome.settled:
                self._search(words, share)

    def row(self, words: Words) -> Row:
        """A class's best bounds, from any proof. Its own comes first, so it wins a tie."""
        ordered = sorted(self.proofs.items(), key=lambda item: item[0] != words)
        inside = [(proof.bounds, w) for w, proof in ordered if contains(words, w)]
        around = [(proof.bounds, w) for w, proof in ordered if contains(w, words)]
        floors = [(b.optimum.lower, w) for b, w in inside]
        ceilings = [(b.dual.upper, w) for b, w in around]
        nothing = [(-math.inf, ())]  # The default class is always searched, and contains them all.
        ends = [
            max(floors or nothing, key=_value),
            min([(b.optimum.upper, w) for b, w in around] + ceilings, key=_value),
            max([(b.dual.lower, w) for b, w in inside] + floors or nothing, key=_value),
            min(ceilings, key=_value),
        ]
        values, sources = zip(*ends, strict=True)
        proved = Verified(Interval(*values[:2]), Interval(*values[2:]))
        outcome = Outcome.of(proved, self.tolerance, self.reasons.get(words))
        return Row(outcome, tuple(w for w in self.spaces if w in sources))

    def correlated(self) -> Outcome:
        """The default class's dual, which is its own optimum."""
        dual = self.row(()).outcome.dual
        assert dual is not None
        if dual.upper == -math.inf:
            return Outcome("infeasible", dual, dual)
        gap = Interval(ZERO, ZERO) if dual.lower > -math.inf else None
        if dual.width <= self.tolerance.width(dual.lower, dual.upper):
            return Outcome("optimal", dual, dual, gap)
        return Outcome("stopped", dual, dual, gap, self.reasons.get(()) or Stop.BOUNDS_APART.value)

    def _resume(self, words: Words) -> None:
        if self.shelf:
            stored = Proof.accepted(self.shelf.get(self.game.name, words), self.game)
            self.proofs |= {words: stored} if stored else {}

    def _search(self, words: Words, budget: Budget) -> None:
        earlier = self.proofs.get(words)
        if earlier and Outcome.of(earlier.bounds, self.tolerance, None).settled:
            return
        if words and budget.over:
            self.reasons[words] = (
                Stop.INTERRUPTED if budget.interrupted else Stop.TIME_LIMIT
            ).value
            return
        if words and self.row(words).outcome.settled:
            budget = Budget(min(budget.remaining, _SECONDS_IF_SETTLED), budget)
        space = self.spaces[words]
        inside = [proof for other, proof in self.proofs.items() if contains(words, other)]
        best = max(inside, key=lambda proof: proof.bounds.optimum.lower, default=None)
        start = best.policy(space) if best else None
        result = certified(space, self.tolerance.asked, budget, checked=self.checked, start=start)
        self.reasons[words] = result.reason
        self._keep(words, Proof(result, result.certificate).joined(earlier, self.game))

    def _keep(self, words: Words, proof: Proof) -> None:
        try:
            if self.shelf and proof is not self.proofs.get(words):
                self.shelf.put(self.game.name, proof.certificate)
        except InputError as error:
            self.unsaved.append(str(error))
        self.proofs[words] = proof


def _value(end: tuple[Extended, Words]) -> Extended:
    return end[0]
