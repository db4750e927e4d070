"""Local search in any class, from given or random rows."""

from collections.abc import Iterator

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings
from cmarl_opt._search.notary import Candidate

from .row_game import RowGame
from .switching import switch


class Climber:
    def __init__(self, game: RowGame, budget: Budget) -> None:
        self.game, self.budget = game, budget
        self._random = np.random.default_rng(0)
        self.stationary_weights = np.eye(len(game.offsets))[0]
        """Those of a Lagrangian that is stationary where the last climb ended."""

    def candidate(self, rows: Floats) -> Candidate:
        return Candidate(rows, np.nan_to_num(self.game.gains(rows), nan=-1e9))

    def climb(self, rows: Floats, weights: Floats | None = None) -> Candidate:
        """Toward a local maximum of the Lagrangian at `weights`, or of the constrained value."""
        if self.budget.over:
            return self.candidate(rows)
        if self.game.deterministic:
            return self.candidate(switch(self.game, rows, weights, self.budget))
        from .ascent import ascend  # Deterministic classes need not wait for SciPy's optimisers.

        rows, self.stationary_weights = ascend(self.game, rows, weights, self.budget)
        return self.candidate(rows)

    def random_starts(self) -> Iterator[Floats]:
        """A few; none where the tree finds the best rows sooner than climbing would."""
        return (
            self.random_rows() for _ in range(min(self.game.freedom // 3, settings.RANDOM_STARTS))
        )

    def random_rows(self) -> Floats:
        draws = self._random.exponential(size=self.game.available.shape)
        return self.game.pure(draws) if self.game.deterministic else self.game.normalised(draws**2)


class Backoff:
    """Says yes ever more seldom, so that climbing stays a small share."""

    def __init__(self) -> None:
        self._asked, self._due = 0, settings.FIRST_WAIT

    def due(self) -> bool:
        self._asked += 1
        if self._asked < self._due:
            return False
        self._due += min(self._asked, settings.LONGEST_WAIT)
        return True
