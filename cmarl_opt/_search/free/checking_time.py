"""An estimate of how long a proof will take to write and check, for a time limit to set aside."""

import time

from cmarl_opt._base.budget import Budget
from cmarl_opt._search.scaling import Scaling

_LEAF = 1.5e-4
_PER_ENTRY = 4e-8
_PER_POINT = 1.5e-6
_PER_CORNER_TUPLE = 1e-7
"""Seconds of processor time, on a slow machine. The last is for each agent."""


class CheckingTime:
    def __init__(self, scaling: Scaling, budget: Budget) -> None:
        view, self._agents = scaling.view, len(scaling.game.agents)
        entries = len(view.sparse_rows.data) + view.signals.size
        self._leaf = _LEAF + _PER_ENTRY * entries + _PER_POINT * scaling.game.point_count
        self._budget, self._began = budget, (budget.seconds, time.thread_time())
        self._processor_seconds = self._measured_at = self.seconds = 0.0
        self._slowness = 1.0

    def add_leaf(self, corner_tuples: int) -> None:
        self._processor_seconds += self._leaf + _PER_CORNER_TUPLE * self._agents * corner_tuples
        if self._processor_seconds > 1.05 * self._measured_at:
            # On a busy machine, checking will wait for the processor as much as the search has.
            waited = self._budget.seconds - self._began[0]
            self._slowness = max(waited / (time.thread_time() - self._began[1] + 0.01), 1.0)
            self._measured_at = self._processor_seconds
        self.seconds = self._processor_seconds * self._slowness
