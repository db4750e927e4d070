"""A tree over rows that each play one action, whose nodes lower a few lines.

The kernels grow it depth first, but only below leaves that are near the highest. So it is almost
the tree of a best-first search, and its bound has fallen as far as it can whenever it is stopped.
Leaves that floating point cannot tell from the best policy are solved again in rationals.
"""

import heapq
import math
from fractions import Fraction
from functools import cached_property
from itertools import count

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.numbers import ONE, ZERO, Extended
from cmarl_opt._proof.cost import Ledger
from cmarl_opt._proof.parts import UpperBound
from cmarl_opt._search import log
from cmarl_opt._search.restricted.choices import ChoiceRelaxation
from cmarl_opt._search.restricted.exact_choices import exact_leaf
from cmarl_opt._search.restricted.leaves import ExactLeaf, Weights, value_bound
from cmarl_opt._search.restricted.row_game import RowGame

from .arrays import Arrays
from .kernels import settings
from .kernels.structures import COMPLETE
from .proof import Forecast, line_proof


class LineTree:
    """Bounds the Lagrangian at `weights`, or without them the value of the feasible policies."""

    def __init__(
        self, game: RowGame, weights: Weights | None, budget: Budget, ledger: Ledger
    ) -> None:
        self.game, self.weights, self.budget, self.ledger = game, weights, budget, ledger
        floats = None if weights is None else np.array(weights, float)
        self._choices = ChoiceRelaxation(game, floats, budget)
        self.first = self._choices.solve()
        """The relaxation in which every point chooses for itself."""
        self.bound: Extended = self.first.leaf.bound if weights else value_bound(self.first.leaf)
        self.size = 1
        self.stuck: Stop | None = None
        self._suggestion = self.first.suggestion
        self._exact: dict[int, ExactLeaf] = {}
        """By node. The kernels take these leaves for closed."""
        self._exact_heap: list[tuple[Extended, int]] = []
        """Their negated bounds, highest first."""
        self._suggested: set[int] = set()
        """The complete nodes whose policies have been suggested."""
        self._turns, self._depth = count(), math.inf
        ledger.enter(self, ledger.leaf())

    def take_suggestion(self) -> Floats | None:
        """Rows that the last step came upon, once."""
        rows, self._suggestion = self._suggestion, None
        return rows

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return float(self.bound) - float(value) <= 4 * self._blur(value)

    def refine(self, value: Extended, target: Extended) -> None:
        """Work on the highest leaves, toward `target`. Some policy is known to reach `value`."""
        arrays, per_step = self._arrays, self.game.per_step
        cutoff = max(float(target) - 2 * self._blur(value), float(value) + self._blur(value))
        arrays.set_cutoffs(cutoff / per_step, -2 * arrays.errors)
        top = arrays.nodes.top[0] * per_step
        if self._exact_bound > max(target, top):
            self._split_exact()
        elif arrays.nodes.top[0] <= cutoff / per_step:
            self._sharpen(arrays.best_leaf())
        else:
            self._grow(cutoff / per_step)

        self.size = arrays.size
        self.bound = min(self.bound, max(self._float_bound, self._exact_bound))
        self._forecast.update()

    def proved(self, ceiling: Extended, claim: Extended) -> UpperBound:
        """The proof of a scaled `ceiling` that is not under `bound`, which is `claim` unscaled."""
        return line_proof(self._arrays, self._line_weights, self._exact, ceiling, claim)

    def _grow(self, cutoff: float) -> None:
        """Grow under the leaves within `_depth` of the top, or now and then plunge for a policy."""
        arrays, top = self._arrays, self._arrays.nodes.top[0]
        steps = min(max(arrays.steps // 2, settings.FEWEST_STEPS), settings.MOST_STEPS)
        self.budget.spend(steps / settings.STEPS_PER_WORK)
        self._forecast.require_room()
        gap = min(top - cutoff, arrays.span)
        self._depth = min(max(self._depth, settings.LEAST_DEPTH * gap), gap)
        plunges = next(self._turns) % (settings.PLUNGE_TURN if cutoff > -math.inf else 2) == 0
        threshold = cutoff if plunges else min(top - self._depth, math.nextafter(top, -math.inf))

        complete = arrays.grow(max(threshold, cutoff), steps, self.budget)
        if complete is None:
            self._suggestion = np.eye(self.game.available.shape[1])[arrays.search.advice.suggested]
            if not plunges:
                self._depth *= 2 if arrays.nodes.top[0] <= threshold else 0.5
        elif complete in self._suggested:  # Its policy was not taken up.
            self._sharpen(complete)
        else:
            self._suggest(complete)

    def _suggest(self, complete: int) -> None:
        self._suggested.add(complete)
        self._suggestion = self.game.pure(self._arrays.allowed(complete).astype(float))

    def _sharpen(self, node: int) -> None:
        """Solve a leaf in rationals."""
        nodes, box = self._arrays.nodes, self._arrays.allowed(node)
        lines = [self._line_weights[nodes.line[node]]]
        if nodes.status[node] == COMPLETE:
            # Its one policy may miss a limit by too little for floating point.
            lines = self._line_weights
        leaves = [exact_leaf(self._choices, box, weights, self.budget) for weights in lines]
        leaf = min(leaves, key=self._bound_of)
        self._forecast.add(leaf.cost(self.ledger))
        self._exact[node] = leaf
        heapq.heappush(self._exact_heap, (-self._bound_of(leaf), node))
        self._arrays.set_top(node, -math.inf)

    def _split_exact(self) -> None:
        """Go on under the highest exact leaf."""
        _, node = self._exact_heap[0]
        if node in self._suggested:
            self.stuck = Stop.BOUNDS_APART
            return
        log.note(self.budget, "splitting node %d, which only floating point closes", node)
        self._arrays.force_split(node, self.budget)
        heapq.heappop(self._exact_heap)
        self._forecast.add(self._exact.pop(node).cost(self.ledger) * -1)
        if self._arrays.nodes.status[node] == COMPLETE:
            self._suggest(node)

    @property
    def _exact_bound(self) -> Extended:
        return -self._exact_heap[0][0] if self._exact_heap else -math.inf

    def _bound_of(self, leaf: ExactLeaf) -> Extended:
        if self.weights is None and leaf.infeasible:
            return -math.inf if leaf.bound < 0 else math.inf
        return leaf.bound

    @property
    def _float_bound(self) -> float:
        """Over the leaves that are not exact, with room to round the proof."""
        top = self._arrays.nodes.top[0] * self.game.per_step
        return float(top + self._blur(top))

    def _blur(self, value: Extended) -> float:
        """By how much the kernels' bound on a policy of that value may be off."""
        arrays = self._arrays
        size = abs(float(value)) if math.isfinite(value) else 0.0
        own = arrays.search.lines.padding * size / self.game.per_step
        return 4 * (float(arrays.errors[~arrays.is_limit].max()) * self.game.per_step + own)

    @cached_property
    def _line_weights(self) -> list[Weights]:
        """The reward and each limit alone decide every policy. The root's λ prunes sooner."""
        if self.weights:
            return [self.weights]
        signals = range(len(self.game.offsets))
        alone = [tuple(ONE if i == k else ZERO for i in signals) for k in (0, *self.game.missable)]
        simple = (
            Fraction(weight).limit_denominator(settings.LINE_DENOMINATOR)
            for weight in self.first.leaf.weights.tolist()
        )
        return list(dict.fromkeys([tuple(simple), *alone]))

    @cached_property
    def _arrays(self) -> Arrays:
        roots, allowed = [], self.game.view.available
        for weights in np.array(self._line_weights, float):
            is_first = np.array_equal(weights, self.first.leaf.weights)
            roots.append(
                self.first.leaf if is_first else self._choices.planned(allowed, weights).leaf
            )
        is_limit = np.array([not (self.weights or line[0]) for line in self._line_weights])
        return Arrays(self.game, roots, is_limit)

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self, self._arrays, self.ledger, self.budget)
