"""Auxiliary games that answer questions about a game, so that one solver and one checker serve all.

Each takes a valid game to a valid game.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from operator import mul

from ._assembly import numbered
from ._game import Agent, Game, Signal
from ._numbers import ZERO


def scalarised(game: Game, weights: Sequence[Fraction | int]) -> Game:
    """No constraints, and the reward Σ weights[k] r_k, in which `at_most` signals are negated."""
    cells = zip(*game._signals, strict=True)
    reward = Signal(tuple(sum(map(mul, weights, cell), ZERO) for cell in cells))
    return replace(game, reward=reward, constraints=())


def centralised(game: Game) -> Game:
    """One agent that chooses the joint action. Its optimum is the dual value of `game`."""
    closed = (
        divmod(cell, game.joint_count) for cell, row in enumerate(game.transitions) if not row
    )
    return replace(
        game,
        agents=(Agent("team", numbered(game.joint_count)),),
        reward=Signal(game.reward.mean),
        constraints=tuple(replace(c, signal=Signal(c.signal.mean)) for c in game.constraints),
        unavailable=frozenset((state, 0, joint) for state, joint in closed),
    )


def loosened(game: Game, slack: Fraction) -> Game:
    """Every limit moved by `slack` in its easier direction."""
    constraints = tuple(replace(c, limit=c.limit - c.sign * slack) for c in game.constraints)
    return replace(game, constraints=constraints)
