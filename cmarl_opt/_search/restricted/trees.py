"""Which kind of tree bounds a class, and the proof of what a tree has shown."""

import math
from copy import copy
from fractions import Fraction
from typing import NamedTuple

from cmarl_opt._base.numbers import Extended
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._proof.parts import UpperBound
from cmarl_opt._search.found import Task

from .deterministic.race import Race
from .leaf_proof import as_leaf
from .leaves import Weights, value_bound
from .row_game import RowGame
from .tree import RowTree

ClassTree = Race | RowTree


def planted(game: RowGame, weights: Weights | None, task: Task) -> ClassTree:
    if game.deterministic:
        return Race(game, weights, task)
    return RowTree(game, weights, task.budget, task.ledger)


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
        game, weights = source.game, source.weights
        ceiling = claim / game.scaling.unit if isinstance(claim, Fraction) else claim
        if _only_excludes(source):
            ceiling = math.nextafter(0.0, -1.0)
        if (root.bound if weights else value_bound(root)) <= ceiling:
            floor = math.nextafter(float(ceiling), -math.inf)
            return UpperBound(claim, [as_leaf(game, root, floor, weights)])
        if isinstance(source, Race):
            return source.proved(ceiling, claim)
        nodes = source.preorder(
            ceiling, lambda node, floor: as_leaf(game, node.duals, floor, weights)
        )
        return UpperBound(claim, nodes)


def _only_excludes(tree: ClassTree) -> bool:
    """With w = 0, a tree can only show that nothing is feasible."""
    return tree.weights is not None and not tree.weights[0]
