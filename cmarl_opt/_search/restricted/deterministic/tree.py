"""A tree over rows that each play one action, whose nodes lower a few lines.

The kernels grow it depth first, but only below leaves that are near the highest. So it is almost
the tree of a best-first search, and its bound has fallen as far as it can whenever it is stopped.
Leaves that floating point cannot tell from the best policy are solved again in rationals.
"""

import heapq
import math
from itertools import count

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Stop
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Cost, Ledger
from cmarl_opt._proof.parts import UpperBound
from cmarl_opt._search import log, settings
from cmarl_opt._search.restricted.choices import ChoiceRelaxation
from cmarl_opt._search.restricted.exact_choices import exact_leaf
from cmarl_opt._search.restricted.leaves import ExactLeaf, Weights

from .arrays import Arrays
from .forecast import Forecast
from .kernels.structures import COMPLETE
from .proof import line_proof


class LineTree:
    def __init__(
        self, arrays: Arrays, weights: list[Weights], choices: ChoiceRelaxation, ledger: Ledger
    ) -> None:
        """`weights` are those of each line."""
        self.arrays, self.weights, self.choices = arrays, weights, choices
        self.game, self.budget = choices.game, choices.budget
        self.forecast = Forecast(arrays, ledger, self.budget)
        self.bound: Extended = math.inf
        self.stuck: Stop | None = None
        self._exact: dict[int, ExactLeaf] = {}
        """By node. The kernels take these leaves for closed."""
        self._exact_heap: list[tuple[Extended, int]] = []
        """Their negated bounds, highest first."""
        self._suggested: set[int] = set()
        """The complete nodes whose policies have been suggested."""
        self._turns, self._depth, self._cutoff = count(), math.inf, -math.inf
        self._error = float(arrays.errors[~arrays.is_limit].max()) * self.game.per_step

    def refine(self, value: Extended, target: Extended) -> Floats | None:
        """Work on the highest leaves, toward `target`. Some policy is known to reach `value`.

        Returns rows that are worth a try, if it came upon any.
        """
        arrays, per_step, margin = self.arrays, self.game.per_step, self._margin(value)
        self._cutoff = max(float(target) - 2 * margin, float(value) + margin) / per_step
        arrays.set_cutoffs(self._cutoff, -2 * arrays.errors)
        complete, rows = None, None
        if self._exact_bound > max(target, arrays.top * per_step):
            complete = self._split_exact()
        elif arrays.top <= self._cutoff:
            self._sharpen(arrays.best_leaf())
        else:
            complete, rows = self._grow(), arrays.suggestion()

        if complete in self._suggested:  # Its policy was not taken up.
            self._sharpen(complete)
        elif complete is not None:
            self._suggested.add(complete)
            rows = self.game.pure(arrays.allowed(complete).astype(float))
        top = arrays.top * per_step
        self.bound = max(top + self._margin(top), self._exact_bound)
        self.forecast.update()
        return rows

    @property
    def steps(self) -> int:
        return self.arrays.steps

    @property
    def size(self) -> int:
        return self.arrays.size

    @property
    def cost(self) -> Cost:
        return self.forecast.cost

    @property
    def is_nearly_done(self) -> bool:
        """Whether it has met a target, so that at most its last digits are left."""
        return self.arrays.top <= self._cutoff

    def blur(self, value: Extended) -> float:
        """A bound this near a value cannot be told from it."""
        return 4 * self._margin(value)

    def _margin(self, value: Extended) -> float:
        """By how much the kernels' bound on a policy of that value may be off, and some more."""
        size = abs(float(value)) if math.isfinite(value) else 0.0
        return 4 * (self._error + self.arrays.search.lines.padding * size / self.game.per_step)

    def proved(self, ceiling: Extended, claim: Extended) -> UpperBound:
        return line_proof(self.arrays, self.weights, self._exact, ceiling, claim)

    def _grow(self) -> int | None:
        """Grow under the leaves within `_depth` of the top, or now and then plunge for a policy."""
        arrays, top, cutoff = self.arrays, self.arrays.top, self._cutoff
        steps = min(max(arrays.steps // 3, settings.FEWEST_STEPS), settings.MOST_STEPS)
        self.budget.spend(steps / settings.STEPS_PER_WORK)
        if next(self._turns) % (settings.PLUNGE_TURN if cutoff > -math.inf else 2) == 0:
            return arrays.grow(cutoff, steps, self.budget)
        gap = min(top - cutoff, arrays.span)
        self._depth = min(max(self._depth, settings.LEAST_DEPTH * gap), gap / 2)
        threshold = max(min(top - self._depth, math.nextafter(top, -math.inf)), cutoff)
        complete = arrays.grow(threshold, steps, self.budget)
        self._depth *= 2 if arrays.top <= threshold else 0.5
        return complete

    def _sharpen(self, node: int) -> None:
        """Solve a leaf in rationals."""
        nodes, box = self.arrays.nodes, self.arrays.allowed(node)
        # A complete leaf's one policy may miss a limit by too little for floating point.
        lines = self.weights if nodes.status[node] == COMPLETE else [self.weights[nodes.line[node]]]
        leaves = [exact_leaf(self.choices, box, weights) for weights in lines]
        self._exact[node] = leaf = min(leaves, key=self.choices.bound_of)
        self.forecast.add(leaf)
        heapq.heappush(self._exact_heap, (-self.choices.bound_of(leaf), node))
        self.arrays.set_top(node, -math.inf)

    def _split_exact(self) -> int | None:
        """Go on under the highest exact leaf. Returns it if it turns out to be complete."""
        _, node = self._exact_heap[0]
        if node in self._suggested:
            self.stuck = Stop.BOUNDS_APART
            return None
        log.note(self.budget, "splitting node %d, which only floating point closes", node)
        complete = self.arrays.force_split(node, self.budget)
        heapq.heappop(self._exact_heap)
        del self._exact[node]
        return complete

    @property
    def _exact_bound(self) -> Extended:
        return -self._exact_heap[0][0] if self._exact_heap else -math.inf
