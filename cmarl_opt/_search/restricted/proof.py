"""Turn a tree of rows into a proof, with each number no longer than its leaf needs."""

import math
from fractions import Fraction

from cmarl_opt._base.numbers import Extended
from cmarl_opt._proof.parts import Leaf, Multipliers, UpperBound

from .exact_choices import user_weights
from .leaves import ExactLeaf
from .row_game import RowGame
from .tree import Ceiling, RowNode


def upper_bound(game: RowGame, upper: Ceiling, claim: Extended) -> UpperBound:
    """For a claim in the user's units that is no less than `upper`."""
    scaling = game.scaling
    fixed = None if upper.weights is None else user_weights(game, upper.weights)[1:]

    def as_leaf(node: RowNode, ceiling: float) -> Leaf:
        leaf = node.duals
        if isinstance(leaf, ExactLeaf):
            return Leaf(user_weights(game, leaf.weights)[1:], leaf.potential, leaf.infeasible)
        room = max((0.0 if leaf.infeasible else ceiling) - leaf.bound, 0.0)
        room = room / 2 + leaf.error / 4 + 1e-30  # `error` has that much to spare.
        places = scaling.places(room, leaf.slopes.sensitivity if leaf.slopes else 0)
        multipliers: Multipliers = fixed or scaling.multipliers(leaf.weights[1:], places)
        if not leaf.slopes:
            return Leaf(multipliers, scaling.decimals(leaf.potential, places), leaf.infeasible)
        shift, slopes, prices = leaf.slopes.rounded(game, places)
        potential = scaling.decimals(leaf.potential - shift, places)
        return Leaf(multipliers, potential, leaf.infeasible, slopes, prices)

    ceiling = claim / scaling.unit if isinstance(claim, Fraction) else claim
    if upper.weights and not upper.weights[0]:
        ceiling = math.nextafter(0.0, -1.0)
    return UpperBound(claim, upper.tree.preorder(ceiling, as_leaf))
