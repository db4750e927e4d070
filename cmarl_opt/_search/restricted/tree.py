"""Best-first branch and bound over boxes of rows that may randomise."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Ledger
from cmarl_opt._proof.parts import Split
from cmarl_opt._search.tree import Node, Tree

from .choices import ChoiceRelaxation
from .exact_choices import exact_leaf
from .leaves import Cut, Relaxed, RowBox, RowLeaf, Weights, value_bound
from .row_game import RowGame

if TYPE_CHECKING:
    from .slopes import SlopeRelaxation

_RESOLUTION = 100
"""A bound within this many rounding errors of a value cannot be told from it in floating point."""
_SIMPLE = 10**5


@dataclass(slots=True, eq=False)
class _Tip:
    """What it takes to go on from a node that has not been split."""

    box: RowBox
    relaxed: Relaxed
    solved: bool
    """Whether the relaxation was solved far enough to say where to cut."""
    suggested: bool = False
    sharpened: bool = False


RowNode = Node[RowLeaf, _Tip]


class RowTree(Tree[RowLeaf, _Tip]):
    """Bounds the Lagrangian at `weights`, or without them the value of the feasible policies."""

    def __init__(
        self, game: RowGame, weights: Weights | None, budget: Budget, ledger: Ledger
    ) -> None:
        self.game, self.weights, self.budget, self.ledger = game, weights, budget, ledger
        self._float_weights: Floats | None = None if weights is None else np.array(weights, float)
        self._choices = ChoiceRelaxation(game, self._float_weights, budget)
        box = RowBox(np.zeros(game.available.shape), game.available.astype(float))
        self.first = self._choices.solve()
        """The relaxation in which every point chooses for itself."""
        self.stuck: Stop | None = None
        tip = _Tip(box, self.first, solved=False)
        super().__init__(self._node(self.first.leaf, tip), ledger)

    def take_suggestion(self) -> Floats | None:
        """Rows near the best tip's relaxation, once for each tip."""
        _, tip = self._top
        taken, tip.suggested = tip.suggested, True
        return None if taken else tip.relaxed.suggestion

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return float(self.bound) - float(value) <= _RESOLUTION * self._top[1].relaxed.leaf.error

    def refine(self, value: Extended, target: Extended) -> None:
        """Work on the best tip, toward `target`. Some policy is known to reach `value`."""
        (node, tip), too_near = self._top, self.too_near(value)
        cutoff, cut = math.nextafter(float(target), -math.inf), tip.relaxed.cut
        # An exact leaf has no slopes, so it can be as good only where none are needed.
        if too_near and node is self.root and not tip.sharpened:
            self._sharpen(node, tip)
        elif too_near:
            self.stuck = Stop.BOUNDS_APART
        elif not tip.solved:
            self._solve_again(tip, cutoff)
        elif cut is None:
            too_large = not self._slopes.layout.fits
            self.stuck = Stop.TOO_LARGE if too_large else Stop.BOUNDS_APART
        else:
            self._split(tip, cut, cutoff)

    def _split(self, tip: _Tip, cut: Cut, cutoff: float) -> None:
        agent, point = self.game.first_uses[cut.row].tolist()
        halves = [self._solved(box, cutoff) for box in tip.box.halves(cut)]
        self.split_best(Split(point, agent, cut.action, cut.at), *halves)

    def _solve_again(self, tip: _Tip, cutoff: float) -> None:
        again = self._solved(tip.box, cutoff)
        assert again.work
        again.work.sharpened = tip.sharpened
        self.replace_best(again)

    def _solved(self, box: RowBox, cutoff: float) -> RowNode:
        """A node for a box within the best tip's."""
        parent, tip = self._top
        relaxed = self._slopes.solve(box, tip.relaxed.leaf, cutoff)
        bound = self._bound_of(relaxed.leaf)
        work = _Tip(box, relaxed, solved=bound > cutoff)
        if work.solved and not bound < parent.bound - 2 * relaxed.leaf.error:
            return Node(parent.bound, parent.duals, parent.cost, work)  # The plateau goes on.
        return self._node(relaxed.leaf, work)

    def _sharpen(self, node: RowNode, tip: _Tip) -> None:
        """Try for a better bound in rationals."""
        simple = (Fraction(w).limit_denominator(_SIMPLE) for w in tip.relaxed.leaf.weights.tolist())
        leaf = exact_leaf(self._choices, tip.box.hi > 0, self.weights or tuple(simple), self.budget)
        tip.sharpened = True
        if self._bound_of(leaf) < node.bound:
            self.replace_best(self._node(leaf, tip))

    def _node(self, leaf: RowLeaf, tip: _Tip) -> RowNode:
        return Node(self._bound_of(leaf), leaf, leaf.cost(self.ledger), tip)

    def _bound_of(self, leaf: RowLeaf) -> Extended:
        return value_bound(leaf) if self.weights is None else leaf.bound

    @property
    def _top(self) -> tuple[RowNode, _Tip]:
        node = self.best
        assert node
        assert node.work
        return node, node.work

    @cached_property
    def _slopes(self) -> "SlopeRelaxation":
        from .slopes import SlopeRelaxation  # A root that closes need not wait for SciPy.

        return SlopeRelaxation(self.game, self._float_weights, self.budget)


def raised(value: Extended, width: float) -> Extended:
    """value + width. A width that is not lost in rounding gives a float, which compares quickly."""
    rounded = float(value)
    if math.isinf(rounded) or width > _RESOLUTION * math.ulp(rounded):
        return rounded + width
    return Fraction(value) + Fraction(width)
