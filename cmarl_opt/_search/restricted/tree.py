"""Best-first branch and bound over boxes of rows. The leaves always cover the whole class."""

import heapq
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.numbers import ONE, ZERO, Extended

from .choices import ChoiceRelaxation
from .exact_choices import exact_leaf
from .leaves import Cut, Leaf, Relaxed, RowBox, Weights, value_bound
from .row_game import RowGame

if TYPE_CHECKING:
    from .slopes import SlopeRelaxation

_RESOLUTION = 100
"""A bound within this many rounding errors of a value cannot be told from it in floating point."""
_SIMPLE = 10**5


@dataclass(slots=True, eq=False)
class Node:
    bound: Extended
    leaf: Leaf
    """The proof of `bound`. It may be an ancestor's."""
    cut: Cut | None = None
    children: tuple["Node", ...] = ()


@dataclass(slots=True, eq=False)
class _Tip:
    """A node that has not been split, with what it takes to go on from there."""

    node: Node
    box: RowBox
    relaxed: Relaxed
    solved: bool
    """Whether the relaxation was solved far enough to say where to cut."""
    suggested: bool = False
    sharpened: bool = False


class UpperBound(NamedTuple):
    """What a tree proves of the feasible policies, and what it takes to write that proof."""

    value: Extended
    root: Node
    weights: Weights | None


class Cost(NamedTuple):
    """Estimates for a tree: the numbers that it holds, and the time to write and check it."""

    numbers: int
    seconds: float


class Tree:
    """Bounds the Lagrangian at `weights`, or without them the value of the feasible policies."""

    def __init__(self, game: RowGame, weights: Weights | None, budget: Budget) -> None:
        self.game, self.weights, self.budget = game, weights, budget
        self._float_weights: Floats | None = None if weights is None else np.array(weights, float)
        self._choices = ChoiceRelaxation(game, self._float_weights, budget)
        box = RowBox(np.zeros(game.available.shape), game.available.astype(float))
        self.first = self._choices.solve(box, None, -math.inf)
        """The relaxation in which every point chooses for itself."""
        self.root = Node(self._bound_of(self.first.leaf), self.first.leaf)
        self.size = 1
        self.stuck: Stop | None = None
        self._heap: list[tuple[float, Extended, int, _Tip]] = []
        self._serial = count(0, -1)  # Of equal bounds the newest goes first, to plunge on plateaus.
        self._push(_Tip(self.root, box, self.first, solved=game.deterministic))

    @property
    def bound(self) -> Extended:
        return self._best.node.bound if self._heap else -math.inf

    @property
    def upper(self) -> UpperBound:
        value = self.bound
        if self.weights and not self.weights[0]:  # It can only show that nothing is feasible.
            value = -math.inf if value < 0 else math.inf
        return UpperBound(value, self.root, self.weights)

    @property
    def cost(self) -> Cost:
        game, leaves = self.game, (self.size + 1) // 2
        tables = 1
        if self.size > 1 and not game.deterministic:
            tables += len(self._slopes.layout.sloped) + len(game.rows)
        numbers = (2 * tables - 1) * game.space.game.point_count
        terms = len(game.view.sparse_rows.data) + tables * len(game.rows) * game.view.available.size
        per_term = 2e-7 if tables > 1 else 5e-8  # Leaves without slopes are checked many at once.
        return Cost(leaves * (numbers + 300), leaves * (3e-4 + 5e-7 * numbers + per_term * terms))

    def take_suggestion(self) -> Floats | None:
        """Rows near the best tip's relaxation, once for each tip."""
        tip = self._best
        taken, tip.suggested = tip.suggested, True
        return None if taken else tip.relaxed.suggestion

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return float(self.bound) - float(value) <= _RESOLUTION * self._best.relaxed.leaf.error

    def refine(self, value: Extended, target: Extended) -> None:
        """Work on the best tip, toward `target`. Some policy is known to reach `value`."""
        tip, too_near = self._best, self.too_near(value)
        cutoff, cut = math.nextafter(float(target), -math.inf), tip.relaxed.cut
        uncuttable = tip.solved and cut is None
        if self.game.deterministic:
            needs_rationals = too_near or uncuttable
        else:  # An exact leaf has no slopes, so it can be as good only where none are needed.
            needs_rationals = too_near and tip.node is self.root

        if needs_rationals and not tip.sharpened:
            self._sharpen(tip)
        elif too_near and not self.game.deterministic:
            self.stuck = Stop.BOUNDS_APART
        elif not tip.solved:
            self._solve_again(tip, -math.inf if too_near else cutoff)
        elif cut is None:
            too_large = not self.game.deterministic and not self._slopes.layout.fits
            self.stuck = Stop.TOO_LARGE if too_large else Stop.BOUNDS_APART
        else:
            self._split(tip, cut, cutoff)

    def _split(self, tip: _Tip, cut: Cut, cutoff: float) -> None:
        halves = [self._solved(tip, box, cutoff) for box in tip.box.halves(cut)]
        heapq.heappop(self._heap)
        tip.node.cut, tip.node.children = cut, tuple(half.node for half in halves)
        self.size += 2
        for half in halves:
            self._push(half)

    def _solve_again(self, tip: _Tip, cutoff: float) -> None:
        again = self._solved(tip, tip.box, cutoff)
        tip.relaxed, tip.solved, tip.suggested = again.relaxed, again.solved, False
        self._improve_best(again.node.bound, again.node.leaf)

    def _solved(self, parent: _Tip, box: RowBox, cutoff: float) -> _Tip:
        relaxation = self._choices if self.game.deterministic else self._slopes
        relaxed = relaxation.solve(box, parent.relaxed.leaf, cutoff)
        node = Node(self._bound_of(relaxed.leaf), relaxed.leaf)
        is_open = node.bound > cutoff
        if is_open and not node.bound < parent.node.bound - 2 * relaxed.leaf.error:
            node = Node(parent.node.bound, parent.node.leaf)  # The plateau goes on.
        return _Tip(node, box, relaxed, solved=is_open)

    def _sharpen(self, tip: _Tip) -> None:
        """Try for a better bound in rationals."""
        simple = (Fraction(w).limit_denominator(_SIMPLE) for w in tip.relaxed.leaf.weights.tolist())
        leaf = exact_leaf(self._choices, tip.box, self.weights or tuple(simple), self.budget)
        if self.weights is None and tip.solved and tip.relaxed.cut is None:
            # The box holds one policy, which may miss a limit by too little for floating point.
            for k in self.game.missable.tolist():
                ray = tuple(ONE if i == k else ZERO for i in range(len(leaf.weights)))
                if (missed := exact_leaf(self._choices, tip.box, ray, self.budget)).bound < 0:
                    leaf = missed
        tip.sharpened = True
        if (bound := self._bound_of(leaf)) < tip.node.bound:
            self._improve_best(bound, leaf)

    def _improve_best(self, bound: Extended, leaf: Leaf) -> None:
        tip = heapq.heappop(self._heap)[-1]
        tip.node.bound, tip.node.leaf = bound, leaf
        self._push(tip)

    def _bound_of(self, leaf: Leaf) -> Extended:
        return value_bound(leaf) if self.weights is None else leaf.bound

    def _push(self, tip: _Tip) -> None:
        if (bound := tip.node.bound) > -math.inf:  # Floats go first, as they compare quickly.
            heapq.heappush(self._heap, (-float(bound), -bound, next(self._serial), tip))

    @property
    def _best(self) -> _Tip:
        return self._heap[0][-1]

    @cached_property
    def _slopes(self) -> "SlopeRelaxation":
        from .slopes import SlopeRelaxation  # Deterministic classes need not wait for SciPy.

        return SlopeRelaxation(self.game, self._float_weights, self.budget)


def raised(value: Extended, width: float) -> Extended:
    """value + width. A width that is not lost in rounding gives a float, which compares quickly."""
    rounded = float(value)
    if math.isinf(rounded) or width > _RESOLUTION * math.ulp(rounded):
        return rounded + width
    return Fraction(value) + Fraction(width)
