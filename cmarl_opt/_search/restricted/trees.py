"""Which kind of tree bounds a class, and the proof of what a tree has shown."""

import math
from copy import copy
from fractions import Fraction
from typing import NamedTuple

from cmarl_opt._base.numbers import Extended
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._proof.parts import Leaf, Multipliers, UpperBound
from cmarl_opt._search.found import Task

from .deterministic.race import Race
from .exact_choices import user_weights
from .leaves import ExactLeaf, RowLeaf, Weights, value_bound
from .row_game import RowGame
from .tree import RowTree

ClassTree = Race | RowTree


def planted(game: RowGame, weights: Weights | None, task: Task) -> ClassTree:
    kind = Race if game.deterministic else RowTree
    return kind(game, weights, task.budget, task.ledger)


def is_played_once(space: PolicySpace) -> bool:
    """Whether no episode plays a row twice. Any Lagrangian is then greatest at single actions."""
    words = space.policy_class
    return space.game.episodic and not words.stationary and not words.shared


def pure_twin(game: RowGame) -> RowGame:
    """The same rows, each held to one action."""
    twin = copy(game)
    twin.deterministic = True
    return twin


class Ceiling(NamedTuple):
    """What a tree, or just its root's relaxation, proves of the feasible policies."""

    value: Extended
    source: ClassTree
    tree: ClassTree | None
    """None if the root's relaxation is the whole proof."""

    @classmethod
    def of(cls, tree: ClassTree) -> "Ceiling":
        value = tree.bound
        if _only_excludes(tree):
            value = -math.inf if value < 0 else math.inf
        return cls(value, tree, tree)

    @classmethod
    def of_root(cls, tree: ClassTree) -> "Ceiling":
        return cls(value_bound(tree.first.leaf), tree, None)

    def proved(self, claim: Extended) -> UpperBound:
        """For a claim in the user's units that is no less than `value`."""
        source, root = self.source, self.source.first.leaf
        ceiling = claim / source.game.scaling.unit if isinstance(claim, Fraction) else claim
        if _only_excludes(source):
            ceiling = math.nextafter(0.0, -1.0)
        if (root.bound if source.weights else value_bound(root)) <= ceiling:
            floor = math.nextafter(float(ceiling), -math.inf)
            return UpperBound(claim, [_leaf(source, root, floor)])
        if isinstance(source, Race):
            return source.proved(ceiling, claim)
        nodes = source.preorder(ceiling, lambda node, floor: _leaf(source, node.duals, floor))
        return UpperBound(claim, nodes)


def _only_excludes(tree: ClassTree) -> bool:
    """With w = 0, a tree can only show that nothing is feasible."""
    return tree.weights is not None and not tree.weights[0]


def _leaf(tree: ClassTree, leaf: RowLeaf, ceiling: float) -> Leaf:
    """With each number no longer than it must be to keep the bound under the ceiling."""
    game, scaling = tree.game, tree.game.scaling
    if isinstance(leaf, ExactLeaf):
        return Leaf(user_weights(game, leaf.weights)[1:], leaf.potential, leaf.infeasible)
    room = max((0.0 if leaf.infeasible else ceiling) - leaf.bound, 0.0)
    room = room / 2 + leaf.error / 4 + 1e-30  # `error` has that much to spare.
    places = scaling.places(room, leaf.slopes.sensitivity if leaf.slopes else 0)
    multipliers: Multipliers = (
        user_weights(game, tree.weights)[1:]
        if tree.weights
        else scaling.multipliers(leaf.weights[1:], places)
    )
    if not leaf.slopes:
        return Leaf(multipliers, scaling.decimals(leaf.potential, places), leaf.infeasible)
    shift, slopes, prices = leaf.slopes.rounded(game, places)
    potential = scaling.decimals(leaf.potential - shift, places)
    return Leaf(multipliers, potential, leaf.infeasible, slopes, prices)
