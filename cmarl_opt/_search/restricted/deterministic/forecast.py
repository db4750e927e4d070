"""What a tree of lines will cost as a proof.

How many entries the proof keeps is known only by thinning, which is not free. So the tree is
thinned only once its cost matters, and the shares that this finds serve while it grows a little.
"""

import numpy as np

from cmarl_opt._base.budget import Budget
from cmarl_opt._proof.cost import Cost, Ledger
from cmarl_opt._search import settings
from cmarl_opt._search.restricted.leaves import ExactLeaf

from .arrays import Arrays


class Forecast:
    def __init__(self, arrays: Arrays, ledger: Ledger, budget: Budget) -> None:
        self._arrays, self._ledger, self._budget = arrays, ledger, budget
        moves = arrays.search.moves
        self._node_share = self._entry_share = 1.0
        self._terms_per_value = 4 + len(moves.weight) / moves.points / 4
        self._measured_entries, self._exact_cost = 2 * arrays.slots, Cost()
        self.cost = Cost()

    def add(self, leaf: ExactLeaf) -> None:
        self._exact_cost += leaf.cost(self._ledger)

    def update(self) -> None:
        self.cost = self._estimate()
        if self._arrays.entry_count > settings.THINNING_GROWTH * self._measured_entries:
            is_slow = self.cost.seconds > self._budget.remaining
            if is_slow or not self._ledger.has_room(self.cost * 0.5):
                self._measure()
                self.cost = self._estimate()

    def _estimate(self) -> Cost:
        arrays = self._arrays
        values = self._entry_share * (arrays.entry_count - arrays.slots)
        sizes = self._node_share * arrays.size, values, values * self._terms_per_value
        return self._ledger.line_tree(len(arrays.is_limit), *sizes) + self._exact_cost

    def _measure(self) -> None:
        arrays = self._arrays
        arrays.set_cutoffs(arrays.top, -2 * arrays.errors)
        thinning = arrays.thinned()
        values = int(np.count_nonzero(thinning.demand < np.inf))
        self._measured_entries = arrays.entry_count
        self._node_share = len(thinning.preorder) / arrays.size
        self._entry_share = values / (arrays.entry_count - arrays.slots)
        self._terms_per_value = float(thinning.terms[0]) / max(values, 1)
