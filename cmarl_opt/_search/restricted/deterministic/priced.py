"""A tree over rows that each play one action, whose nodes find their own multipliers.

A line's multipliers are the root's. Where the limits make the gap, and not the ties, they soon fit
no box, and lines need hundreds of times as many nodes as this tree does. It solves for its
values with NumPy, and so also suits small games with cycles, and a discount too near 1 for sweeps.
"""

import math
from dataclasses import dataclass

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.budget import Stop
from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Cost, Ledger
from cmarl_opt._proof.parts import Split, UpperBound
from cmarl_opt._search import settings
from cmarl_opt._search.restricted.choices import ChoiceRelaxation
from cmarl_opt._search.restricted.exact_choices import exact_leaf, simple_weights, single_weights
from cmarl_opt._search.restricted.leaf_proof import as_leaf
from cmarl_opt._search.restricted.leaves import Cut, Relaxed, RowLeaf, Weights
from cmarl_opt._search.tree import Node, Tree


@dataclass(slots=True, eq=False)
class _Tip:
    box: Flags  # [row, action]
    relaxed: Relaxed
    is_solved: bool
    """Whether the relaxation was solved far enough to say where to cut."""
    is_exact: bool = False
    is_suggested: bool = False


class PricedTree:
    def __init__(
        self, choices: ChoiceRelaxation, first: Relaxed, weights: Weights | None, ledger: Ledger
    ) -> None:
        """With `weights`, every node has just those."""
        self.weights = weights
        self.choices, self.game, self.ledger = choices, choices.game, ledger
        root = self._node(first.leaf, _Tip(self.game.available, first, is_solved=True))
        self.tree = Tree(root, ledger)
        ledger.enter(self.tree, Cost())  # The race enters only the tree that will be written.
        self.steps = 0
        self.stuck: Stop | None = None
        self.is_nearly_done = False

    @property
    def bound(self) -> Extended:
        return self.tree.bound

    @property
    def size(self) -> int:
        return self.tree.size

    @property
    def cost(self) -> Cost:
        return self.tree.cost

    def blur(self, value: Extended) -> float:
        """A bound this near a value cannot be told from it."""
        error = self._top[1].relaxed.leaf.error if self.tree.best else 0.0
        return settings.ERRORS_APART * error

    def refine(self, value: Extended, target: Extended) -> Floats | None:
        """Return the highest leaf's rows for a try, or else work on it, toward `target`."""
        (node, tip), work = self._top, self.choices.work
        if not tip.is_suggested:
            tip.is_suggested = True
            return tip.relaxed.suggestion
        too_near = float(node.bound) - float(value) <= self.blur(value)
        cutoff, cut = math.nextafter(float(target), -math.inf), tip.relaxed.cut
        if (too_near or (tip.is_solved and not cut)) and not tip.is_exact:
            self._sharpen(node, tip)
        elif not tip.is_solved:
            again = self._solved(tip.box, -math.inf if too_near else cutoff, tip.is_exact)
            self.tree.replace_best(again)
        elif cut:
            agent, point = self.game.first_uses[cut.row].tolist()
            halves = [self._solved(half, cutoff) for half in _halves(tip.box, cut)]
            self.tree.split_best(Split(point, agent, cut.action), *halves)
        else:
            self.stuck = Stop.BOUNDS_APART
        self.ledger.enter(self.tree, Cost())
        self.steps += int((self.choices.work - work) * settings.STEPS_PER_WORK)
        self.is_nearly_done = self.bound <= target
        return None

    def proved(self, ceiling: Extended, claim: Extended) -> UpperBound:
        nodes = self.tree.preorder(
            ceiling, lambda n, most: as_leaf(self.game, n.duals, most, self.weights)
        )
        return UpperBound(claim, nodes)

    def _solved(self, box: Flags, cutoff: float, is_exact: bool = False) -> Node[RowLeaf, _Tip]:
        """A node for a box within the highest leaf's."""
        parent, tip = self._top
        relaxed = self.choices.solve_box(box, tip.relaxed.leaf, cutoff)
        bound = self.choices.bound_of(relaxed.leaf)
        work = _Tip(box, relaxed, bound > cutoff, is_exact)
        if work.is_solved and not bound < parent.bound - 2 * relaxed.leaf.error:
            return Node(parent.bound, parent.duals, parent.cost, work)  # The plateau goes on.
        return self._node(relaxed.leaf, work)

    def _sharpen(self, node: Node[RowLeaf, _Tip], tip: _Tip) -> None:
        """Try for a better bound in rationals."""
        lines = [self.weights or simple_weights(tip.relaxed.leaf)]
        if tip.is_solved and not tip.relaxed.cut and not self.weights:
            # Its one policy may miss a limit by too little for floating point.
            lines += single_weights(self.game)
        leaves = [exact_leaf(self.choices, tip.box, weights) for weights in dict.fromkeys(lines)]
        leaf = min(leaves, key=self.choices.bound_of)
        tip.is_exact = True
        if self.choices.bound_of(leaf) < node.bound:
            self.tree.replace_best(self._node(leaf, tip))

    def _node(self, leaf: RowLeaf, tip: _Tip) -> Node[RowLeaf, _Tip]:
        return Node(self.choices.bound_of(leaf), leaf, leaf.cost(self.ledger), tip)

    @property
    def _top(self) -> tuple[Node[RowLeaf, _Tip], _Tip]:
        node = self.tree.best
        assert node
        assert node.work
        return node, node.work


def _halves(box: Flags, cut: Cut) -> tuple[Flags, Flags]:
    never, always = box.copy(), box.copy()
    always[cut.row] = False
    never[cut.row, cut.action], always[cut.row, cut.action] = False, True
    return never, always
