"""The Lagrangian dual of a tied class: a mixture of its policies below, and one tree above.

Local search on the Lagrangian adds policies until it finds none that would improve their best
mixture. Only then is the Lagrangian at those last multipliers bounded by a tree. If the tree
meets a better policy after all, that joins the others, and the multipliers move.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._proof.cost import Cost
from cmarl_opt._search import log, settings
from cmarl_opt._search.found import Task
from cmarl_opt._search.notary import Candidate

from .climber import Backoff, Climber
from .leaves import Weights
from .optimum import OptimumSearch
from .pool import Pool
from .tree import raised
from .trees import Ceiling, ClassTree, is_played_once, planted, pure_twin


class DualSearch:
    def __init__(self, optimum: OptimumSearch, task: Task) -> None:
        self.optimum, self.task, self.budget = optimum, task, task.budget
        self.game, self.climber, self.incumbent = optimum.game, optimum.climber, optimum.incumbent
        if not self.game.deterministic and is_played_once(task.space):
            self.game = pure_twin(self.game)
            self.climber = Climber(self.game, task.budget)
        self.pool = Pool(self.game, self.incumbent, optimum.summits)
        self.ledger = task.ledger
        self.tree: ClassTree | None = None
        self.spent_nodes = 0
        """In the trees that were given up."""
        self._earlier = Ceiling.of_root(optimum.tree)  # Its one λ bounds the dual as well.
        self.ledger.enter(self, self.ledger.leaf())
        self._backoff = Backoff()

    @property
    def upper(self) -> Ceiling:
        """By the present tree, or by an earlier one while that is lower."""
        present = Ceiling.of(self.tree) if self.tree else self._earlier
        return self._earlier if self._earlier.value < present.value else present

    @property
    def stuck(self) -> bool:
        return self.tree is not None and self.tree.stuck is not None

    def step(self, width: float) -> None:
        """Work toward an upper bound within `width` of the mixture's value."""
        if (best := self.incumbent.candidate) and self.incumbent.value > self.pool.value:
            self.pool.add(best)
        tree, mix = self.tree, self.pool.mix
        # While no mixture is feasible, the aim is any negative bound.
        leeway = width if mix.feasible else -float(mix.value) / 2
        if tree is None or not self._serves(tree, leeway):
            self._replant(leeway)
        elif (rows := tree.take_suggestion()) is not None:
            self._try(rows, tree.first.leaf.weights)
        else:
            tree.refine(mix.value, raised(mix.value, leeway))

    def _try(self, rows: Floats, weights: Floats) -> None:
        """Add a suggestion, or the summit above it, if that beats the pool at `weights`."""
        candidate = self.climber.candidate(rows)
        self.incumbent.offer(candidate)
        to_beat = self.pool.best_lagrangian(weights) + self.pool.noise(weights)
        if weights @ candidate.gains > to_beat or self._backoff.due():
            summit = self.climber.climb(rows, weights)
            better = max(candidate, summit, key=lambda c: float(weights @ c.gains))
            if weights @ better.gains > to_beat:
                self.pool.add(better)

    def _serves(self, tree: ClassTree, leeway: float) -> bool:
        """Whether a tree's multipliers are still near enough to the best."""
        weights, mix = tree.first.leaf.weights, self.pool.mix
        if bool(weights[0]) != mix.feasible:
            return False
        if leeway and self.pool.best_lagrangian(weights) <= mix.value + leeway / 2:
            return True
        return tree.weights == self._rounded(mix.weights)

    def _replant(self, leeway: float) -> None:
        """Settle the multipliers by local search, and plant a tree at them."""
        if self.tree is not None:
            dropped = self._earlier.tree if self.upper.tree is self.tree else self.tree
            self.ledger.enter(dropped, Cost())
            self._earlier = self.upper
            self.spent_nodes += self.tree.size
            self.tree = None
        weights = self._fill_pool(max(leeway / 4, self.pool.noise(self.pool.mix.weights)))
        log.note(self.budget, "a tree for the dual, after %d policies", len(self.pool.policies))
        self.tree = planted(self.game, self._rounded(weights), self.task)

    def _fill_pool(self, enough: float) -> Any:
        """Add policies until climbing beats the mixture by at most `enough`; the last weights."""
        pool, hint = self.pool, self.optimum.stationary_weights
        for _ in range(settings.MOST_DUAL_ROUNDS):
            # Without a gap the mixture is the incumbent alone, which says little about λ.
            hint_fits = not pool.exact and pool.best_lagrangian(hint) <= pool.value + enough
            weights = hint if hint_fits else pool.mix.weights
            floats = np.array(weights, float)
            to_beat = max(pool.mix.value + enough, pool.best_lagrangian(floats) + enough / 10)
            found = self._summits([candidate.rows for candidate in pool.mixed], floats, to_beat)
            found = found or self._summits(self.climber.random_starts(), floats, to_beat)
            pool.add(*found)
            self.budget.spend()
            if not found:
                return weights
        return pool.mix.weights

    def _summits(self, starts: Iterable[Floats], weights: Floats, above: float) -> list[Candidate]:
        summits = (self.climber.climb(rows, weights) for rows in starts)
        return [summit for summit in summits if weights @ summit.gains > above]

    def _rounded(self, weights: Any) -> Weights:
        weights = self.game.evened(weights)
        if self.pool.exact:
            return tuple(weights)
        return tuple(Fraction(f"{weight:.{settings.MULTIPLIER_DIGITS}e}") for weight in weights)
