"""Turn a box's bound into a leaf of a proof."""

from cmarl_opt._proof.parts import Leaf, Multipliers

from .exact_choices import user_weights
from .leaves import ExactLeaf, RowLeaf, Weights
from .row_game import RowGame


def as_leaf(game: RowGame, leaf: RowLeaf, ceiling: float, fixed: Weights | None = None) -> Leaf:
    """With each number no longer than it must be to keep the bound under the ceiling.

    `fixed` are the weights that all leaves of its tree must have, if any.
    """
    scaling = game.scaling
    if isinstance(leaf, ExactLeaf):
        return Leaf(user_weights(game, leaf.weights)[1:], leaf.potential, leaf.infeasible)
    room = max((0.0 if leaf.infeasible else ceiling) - leaf.bound, 0.0)
    room = room / 2 + leaf.error / 4 + 1e-30  # `error` has that much to spare.
    places = scaling.places(room, leaf.slopes.sensitivity if leaf.slopes else 0)
    multipliers: Multipliers = (
        user_weights(game, fixed)[1:] if fixed else scaling.multipliers(leaf.weights[1:], places)
    )
    if not leaf.slopes:
        return Leaf(multipliers, scaling.decimals(leaf.potential, places), leaf.infeasible)
    shift, slopes, prices = leaf.slopes.rounded(game, places)
    potential = scaling.decimals(leaf.potential - shift, places)
    return Leaf(multipliers, potential, leaf.infeasible, slopes, prices)
