"""The search for the best feasible policy of a class."""

from functools import partial

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.play import Play
from cmarl_opt._search.found import Task
from cmarl_opt._search.incumbent import Incumbent
from cmarl_opt._search.notary import Candidate, Notary

from .climber import Backoff, Climber
from .deterministic.race import Race
from .row_game import RowGame
from .trees import planted


class OptimumSearch:
    def __init__(self, game: RowGame, task: Task) -> None:
        self.game, self.task, self.budget = game, task, task.budget
        self.tree = planted(game, None, task)
        # A tied class's dual has a mixture of up to one more policy than there are limits to miss.
        copies = 2 + len(game.missable) if task.space.policy_class.tied else 1
        notary = Notary(task, game.scaling, game.view.action_counts, game.rows, copies)
        self.incumbent = Incumbent(notary, partial(_clear_of_limits, game))
        self.climber = Climber(game, task.budget)
        self.stationary_weights = self.climber.stationary_weights
        """Those of a Lagrangian that is stationary at the incumbent, if they are known."""
        self.summits: list[Candidate] = []
        """Where each climb ended."""
        self._starts: list[Floats] = []
        """Rows that have yet to be climbed from."""
        self._backoff = Backoff()

    def begin(self) -> None:
        """Start from the user's policy and the relaxation's solution."""
        first = self.tree.first.suggestion
        self._starts = [self.climber.random_rows() if first is None else first]
        if self.task.start is not None:
            notary = self.incumbent.notary
            start = notary.given(Play.at(self.game.space.points, self.task.start))
            if self.task.space.policy_class.deterministic:
                start = notary.candidate(self.game.pure(start.rows))
            self.incumbent.offer(start)
            if notary.exact_is_quick:
                self.incumbent.judge(start, exact=True)
            self._starts.insert(
                0, self.game.pure(start.rows) if self.game.deterministic else start.rows
            )
        if self._tree_comes_first:
            self.tree.take_suggestion()
            self.summits += map(self.climber.candidate, self._starts)
            self.incumbent.offer(self.summits[-1])
        else:
            self._climb_from_starts()

    def step(self, target: Extended) -> None:
        """Try the best leaf's suggestion, or else work on that leaf."""
        incumbent = self.incumbent
        if self._starts and not self._tree_comes_first:
            self._climb_from_starts()
            return
        if (rows := self.tree.take_suggestion()) is None:
            self.tree.refine(incumbent.value, target)
            return
        candidate = self.climber.candidate(rows)
        may_climb = not self._tree_comes_first
        if may_climb and self._backoff.due():
            self._climb(rows)
            self._climb(self.climber.random_rows())
        elif may_climb and incumbent.promising(candidate):
            self._climb(rows)
        incumbent.offer(candidate)

    @property
    def _tree_comes_first(self) -> bool:
        """A small deterministic class is searched sooner than it is climbed."""
        return isinstance(self.tree, Race) and self.tree.is_small

    def _climb_from_starts(self) -> None:
        """And from a few random ones."""
        starts, self._starts = self._starts, []
        for rows in [*starts, *self.climber.random_starts()]:
            self._climb(rows)
            if self.budget.over or self.tree.bound < self.incumbent.value + 1e-9:
                return
        if self.incumbent.best is None:  # A plain policy, such as idling, is often feasible.
            for scores in np.eye(self.game.available.shape[1]):
                if not self.budget.over:
                    plain = self.game.pure(np.tile(scores, (len(self.game.available), 1)))
                    self.incumbent.offer(self.climber.candidate(plain))

    def _climb(self, rows: Floats) -> None:
        before = self.incumbent.value
        self.summits.append(summit := self.climber.climb(rows))
        self.incumbent.offer(summit)
        if self.incumbent.value > before:
            self.stationary_weights = self.climber.stationary_weights


def _clear_of_limits(game: RowGame, candidate: Candidate) -> Candidate:
    """Moved by a hair, if it randomises, so that rounding leaves it feasible."""
    margin = 4 * game.rounding_error(1 / game.per_step)
    if game.deterministic or not (candidate.gains[game.missable] < margin).any():
        return candidate
    from .ascent import within_limits

    rows = within_limits(game, candidate.rows, margin)
    return candidate if np.array_equal(rows, candidate.rows) else Candidate(rows, game.gains(rows))
