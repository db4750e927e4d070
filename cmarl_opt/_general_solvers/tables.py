"""What a general solver is given: floating-point tables, and a form of the product rows."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats, Ints
from cmarl_opt._base.errors import InputError, unknown
from cmarl_opt._model.floats import FloatGame, float_view
from cmarl_opt._model.game import Game
from cmarl_opt._model.tables import floats

Form = Literal["occupation", "bilinear"]


class SolverTables(NamedTuple):
    game: Game
    points: Ints
    """The game's number for each of the tables' states."""
    tables: FloatGame

    @classmethod
    def of(cls, game: Game, *, every_state: bool = False) -> "SolverTables":
        """The tables on the points that can be reached, or on `every_state`."""
        if not game.suits_floats:
            raise InputError("the discount is too near 1 for floating point")
        points = np.arange(len(game.states)) if every_state else game.reachable_points
        unscaled = [0] * (len(game.constraints) + 1)
        return cls(game, points, float_view(game, points, unscaled, floats(game.floors)))

    def everywhere(self, table: Floats) -> Floats:
        """A table over `points`, with rows of 0 for the game's other points."""
        whole = np.zeros((self.game.point_count, table.shape[1]))
        whole[self.points] = table
        return whole


def as_distributions(weights: Floats, available: Flags) -> Floats:
    """Rows that sum to 1. A row of zeros plays its first available action."""
    first = np.arange(weights.shape[1]) == available.argmax(axis=1)[:, None]
    mass = weights.sum(axis=1, keepdims=True)
    return np.asarray(np.divide(weights, mass, out=first.astype(float), where=mass > 0))


def check_form(form: str) -> None:
    if form not in get_args(Form):
        raise unknown("form", str(form), get_args(Form))
