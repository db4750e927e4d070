"""A best-first tree. Its leaves always cover all policies, each with a proof of its bound."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import Generic, TypeVar

from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.cost import Cost, Ledger
from cmarl_opt._proof.parts import Leaf, Split

_Duals = TypeVar("_Duals")
_Work = TypeVar("_Work")


@dataclass(slots=True, eq=False)
class Node(Generic[_Duals, _Work]):
    bound: Extended
    """In the units of `Scaling`; −inf if the box is infeasible."""
    duals: _Duals
    """What proves `bound`. It may be an ancestor's."""
    cost: Cost
    """Of that proof, as a leaf."""
    work: _Work | None
    """What it takes to go on from here. Only an open leaf has it."""
    split: Split | None = None
    children: tuple["Node[_Duals, _Work]", ...] = ()


class Tree(Generic[_Duals, _Work]):
    """A change that would make the certificate too large raises `Stopped`, and is not made."""

    def __init__(self, root: Node[_Duals, _Work], ledger: Ledger) -> None:
        self.root, self.ledger = root, ledger
        self.size, self.cost = 1, root.cost
        self.abandoned: list[Node[_Duals, _Work]] = []
        self._heap: list[tuple[float, Extended, int, Node[_Duals, _Work]]] = []
        self._serial = count(0, -1)  # Of equal bounds the newest goes first, to plunge on plateaus.
        ledger.enter(self, self.cost)
        self._push(root)

    @property
    def best(self) -> Node[_Duals, _Work] | None:
        """The leaf with the highest bound, apart from those abandoned."""
        return self._heap[0][-1] if self._heap else None

    @property
    def bound(self) -> Extended:
        leaves = [*self.abandoned, *(entry[-1] for entry in self._heap[:1])]
        return max((leaf.bound for leaf in leaves), default=-math.inf)

    def replace_best(self, better: Node[_Duals, _Work]) -> None:
        leaf = self._take_best(better.cost)
        leaf.bound, leaf.duals = better.bound, better.duals
        leaf.cost, leaf.work = better.cost, better.work
        self._push(leaf)

    def split_best(
        self, split: Split, first: Node[_Duals, _Work], second: Node[_Duals, _Work]
    ) -> None:
        leaf = self._take_best(first.cost + second.cost)
        leaf.split, leaf.children, leaf.work = split, (first, second), None
        self.size += 2
        self._push(first)
        self._push(second)

    def abandon_best(self) -> None:
        self.abandoned.append(heapq.heappop(self._heap)[-1])

    def preorder(
        self, ceiling: Extended, leaf_of: Callable[[Node[_Duals, _Work], float], Leaf]
    ) -> list[Split | Leaf]:
        """The proof of a bound of `ceiling`. A node whose own bound is no more needs no children.

        `leaf_of` is also given a float that is surely not above the ceiling.
        """
        nodes: list[Split | Leaf] = []
        pending, floor = [self.root], math.nextafter(float(ceiling), -math.inf)
        while pending:
            node = pending.pop()
            if node.split and node.bound > (ceiling if type(node.bound) is Fraction else floor):
                nodes.append(node.split)
                pending += reversed(node.children)
            else:
                nodes.append(leaf_of(node, floor))
        return nodes

    def _take_best(self, cost: Cost) -> Node[_Duals, _Work]:
        """Take the best leaf off the heap, to be replaced by something of that cost."""
        extra = cost - self._heap[0][-1].cost
        self.ledger.require_room(extra)
        self.cost += extra
        self.ledger.enter(self, self.cost)
        return heapq.heappop(self._heap)[-1]

    def _push(self, leaf: Node[_Duals, _Work]) -> None:
        if (bound := leaf.bound) > -math.inf:  # Floats go first, as they compare quickly.
            heapq.heappush(self._heap, (-float(bound), -bound, next(self._serial), leaf))
        else:
            leaf.work = None
