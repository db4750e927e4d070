"""Best-first branch and bound over boxes of rows that may randomise."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Ledger
from cmarl_opt._proof.parts import Split
from cmarl_opt._search import log, settings
from cmarl_opt._search.tree import Node, Tree

from .choices import ChoiceRelaxation
from .exact_choices import exact_leaf, simple_weights
from .leaves import Cut, Relaxed, RowBox, RowLeaf, Weights, value_bound
from .row_game import RowGame

if TYPE_CHECKING:
    from .slopes.relaxation import SlopeRelaxation


@dataclass(slots=True, eq=False)
class _Tip:
    """What it takes to go on from a node that has not been split."""

    box: RowBox
    relaxed: Relaxed
    solved: bool
    """Whether the relaxation was solved far enough to say where to cut."""
    suggested: bool = False
    sharpened: bool = False


class _Gain(NamedTuple):
    """A tree at a time when its gap had fallen."""

    gap: float
    size: int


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
        self._last_gain, self._vain_splits = _Gain(math.inf, 0), 0
        """The splits of narrow ranges since then are in vain."""
        tip = _Tip(box, self.first, solved=False)
        super().__init__(self._node(self.first.leaf, tip), ledger)

    def take_suggestion(self) -> Floats | None:
        """Rows near the best tip's relaxation, once for each tip."""
        _, tip = self._top
        taken, tip.suggested = tip.suggested, True
        return None if taken else tip.relaxed.suggestion

    def too_near(self, value: Extended) -> bool:
        """Whether floating point cannot tell the bound from `value`."""
        return (
            float(self.bound) - float(value)
            <= settings.ERRORS_APART * self._top[1].relaxed.leaf.error
        )

    def refine(self, value: Extended, target: Extended) -> None:
        """Work on the best tip, toward `target`. Some policy is known to reach `value`."""
        (node, tip), too_near = self._top, self.too_near(value)
        cutoff, cut = math.nextafter(float(target), -math.inf), tip.relaxed.cut
        # An exact leaf has no slopes, so it can be as good only where none are needed.
        if too_near and node is self.root and not tip.sharpened:
            self._sharpen(node, tip)
        elif too_near:
            self._give_up(Stop.BOUNDS_APART, "floating point cannot tell its bound from the value")
        elif not tip.solved:
            self._solve_again(tip, cutoff)
        elif cut is None or self._vain_splits > max(settings.VAIN_SPLITS, self._last_gain.size):
            self._give_up(Stop.BOUNDS_APART, "its boxes are narrow, and cuts gain little")
        else:
            self._count_split(tip.box, cut, float(self.bound) - float(value))
            self._split(tip.box, [cut, *tip.relaxed.other_cuts], cutoff)

    def _count_split(self, box: RowBox, cut: Cut, gap: float) -> None:
        if gap < (1 - settings.REAL_GAIN) * self._last_gain.gap:
            self._last_gain, self._vain_splits = _Gain(gap, self.size), 0
        self._vain_splits += bool((box.hi - box.lo)[cut.row, cut.action] < settings.NARROW_RANGE)

    def _split(self, whole: RowBox, cuts: list[Cut], cutoff: float) -> None:
        """By the first cut that lowers a half's bound notably, or else by the best."""
        bound, trials = float(self.bound), []
        for cut in cuts:
            first, second = (self._solved(box, cutoff) for box in whole.halves(cut))
            if not first or not second:
                return
            gain = bound - float(min(first.bound, second.bound))
            trials.append((gain, cut, first, second))
            if gain > settings.NOTABLE_GAIN * min(bound - cutoff, settings.WIDEST_GAP):
                break
        _, cut, first, second = max(trials, key=lambda trial: trial[0])
        agent, point = self.game.first_uses[cut.row].tolist()
        self.split_best(Split(point, agent, cut.action, cut.at), first, second)

    def _solve_again(self, tip: _Tip, cutoff: float) -> None:
        if again := self._solved(tip.box, cutoff):
            assert again.work
            again.work.sharpened = tip.sharpened
            self.replace_best(again)

    def _solved(self, box: RowBox, cutoff: float) -> RowNode | None:
        """A node for a box within the best tip's, unless that is too large."""
        parent, tip = self._top
        if (relaxed := self._slopes.solve(box, tip.relaxed.leaf, cutoff)) is None:
            self._give_up(Stop.PROOF_SIZE, "a box has too many corners")
            return None
        bound = self._bound_of(relaxed.leaf)
        if bound > cutoff and not bound < parent.bound - 2 * relaxed.leaf.error:
            work = _Tip(box, relaxed, solved=True)
            return Node(parent.bound, parent.duals, parent.cost, work)  # The plateau goes on.
        return self._node(relaxed.leaf, _Tip(box, relaxed, solved=bound > cutoff))

    def _give_up(self, reason: Stop, why: str) -> None:
        self.stuck = reason
        log.note(self.budget, "a tree ends at %d nodes: %s", self.size, why)

    def _sharpen(self, node: RowNode, tip: _Tip) -> None:
        """Try for a better bound in rationals."""
        weights = self.weights or simple_weights(tip.relaxed.leaf)
        leaf = exact_leaf(self._choices, tip.box.hi > 0, weights)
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
        from .slopes.relaxation import (
            SlopeRelaxation,  # A root that closes need not wait for SciPy.
        )

        relaxation = SlopeRelaxation(self.game, self._float_weights, self.budget)
        game, layout = self.game, relaxation.layout
        sizes = len(layout.sloped), game.freedom, layout.rows.shape[1], game.rows.shape[1]
        log.note(self.budget, "slopes for %d of %d free probabilities, at %d of %d points", *sizes)
        return relaxation


def raised(value: Extended, width: float) -> Extended:
    """value + width. A width that is not lost in rounding gives a float, which compares quickly."""
    rounded = float(value)
    if math.isinf(rounded) or width > settings.ERRORS_APART * math.ulp(rounded):
        return rounded + width
    return Fraction(value) + Fraction(width)
