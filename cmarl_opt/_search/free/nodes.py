"""What the nodes of the default class's tree hold, and how they become a proof's leaves."""

import math
from dataclasses import dataclass

from cmarl_opt._base.arrays import Floats
from cmarl_opt._proof.parts import Leaf
from cmarl_opt._search.scaling import EPSILON, Scaling
from cmarl_opt._search.tree import Node

from .exact_boxes import ExactBox
from .exact_relaxation import ExactSolution
from .kernels.structures import Basis, FloatBox


@dataclass(slots=True, frozen=True)
class FloatDuals:
    values: Floats
    """u, then λ."""
    depth: float | None = None
    """For a ray that shows infeasibility: how far its B lies below 0."""


@dataclass(slots=True)
class FloatWork:
    """What it takes to go on from a leaf in floating point."""

    box: FloatBox
    basis: Basis
    dived: bool = False
    resumptions: int = 0


class RootWork:
    """Marks a root that decomposition has bounded, and that has no basis yet."""


@dataclass(slots=True)
class ExactWork:
    box: ExactBox
    solution: ExactSolution


BoxNode = Node[FloatDuals | ExactSolution, RootWork | FloatWork | ExactWork]


def as_leaf(scaling: Scaling, node: BoxNode, ceiling: float) -> Leaf:
    """Rounded as coarsely as keeps its bound under the ceiling."""
    duals, points, infeasible = node.duals, len(scaling.points), node.bound == -math.inf
    if isinstance(duals, ExactSolution):
        return Leaf(duals.multipliers, duals.potential, infeasible)
    room = max(ceiling - node.bound, 0.0) if duals.depth is None else duals.depth
    # The bound's own allowance for rounding always leaves an EPSILON of room.
    places = scaling.places(room / 2 + EPSILON)
    multipliers = scaling.multipliers(duals.values[points:], places)
    return Leaf(multipliers, scaling.decimals(duals.values[:points], places), infeasible)
