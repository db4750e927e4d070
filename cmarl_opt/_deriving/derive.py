"""New games from old: other constraints, another discount or horizon, observations and memory."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Literal, get_args

from cmarl_opt._base.errors import InputError, brief, located, unknown
from cmarl_opt._base.limits import check_horizon
from cmarl_opt._base.numbers import Number, rational
from cmarl_opt._base.options import count_option
from cmarl_opt._building.arrays import array_table
from cmarl_opt._building.functions import Cells, timing
from cmarl_opt._building.layouts import Layouts
from cmarl_opt._building.limit import Limit, tabulated
from cmarl_opt._building.observations import Observations, observing
from cmarl_opt._formats.storage import GameSource, as_game
from cmarl_opt._model.assembly import check_histories, with_constraints
from cmarl_opt._model.clock import Clock, rediscounted
from cmarl_opt._model.coded import Coded
from cmarl_opt._model.game import Entry, Game

from .clocked import clocked
from .memory import remembering

Afterwards = Literal["continue", "stop"]


def with_constraint(game: GameSource, constraint: Limit) -> Game:
    """Add a constraint. Its signal is an array, or a function of state and action names."""
    base = as_game(game)

    def tabulate(limit: Limit) -> Coded[Entry]:
        if callable(limit.signal):
            names, actions = zip(*((a.name, a.actions) for a in base.agents), strict=True)
            table = Cells(base.states, names, actions, base.unavailable).constraint(limit)
        else:
            table = array_table(base, limit, Layouts(base.states, base.agents))
        return clock.stored(base, table) if (clock := Clock.of(base)) else table

    return with_constraints(base, tabulated([constraint], tabulate, len(base.constraints) + 1))


def with_limit(game: GameSource, constraint: str, limit: Number) -> Game:
    """Move the limit of the constraint with this name."""
    game = as_game(game)
    constraints, k = list(game.constraints), constraint_index(game, constraint)
    with located("limit"):
        constraints[k] = replace(constraints[k], limit=rational(limit))
    return replace(game, constraints=tuple(constraints))


def with_discount(game: GameSource, discount: Number) -> Game:
    """Change the discount. Limits are on discounted sums, and stay as they are."""
    game = as_game(game)
    discount, _ = timing(discount, game.horizon, len(game.states))
    return rediscounted(replace(game, discount=discount))


def with_horizon(game: GameSource, steps: int | None, *, discount: Number | None = None) -> Game:
    """Make an episode last `steps` steps, or for ever if that is None.

    The discount stays unless one is given; 1 makes every value a plain sum. Limits stay too.
    """
    game = as_game(game)
    _, horizon = timing(game.discount if discount is None else discount, steps, len(game.states))
    game = replace(game, horizon=horizon)
    check_histories(game)
    return game if discount is None else with_discount(game, discount)


def with_observations(game: GameSource, observations: Observations) -> Game:
    """Set what agents see: by agent's name, a function of the state's name, or a label per state.

    An agent that is left out stays as it is, and one that is given None sees the state.
    """
    game = as_game(game)
    return replace(game, agents=observing(game.agents, game.states, observations))


def with_memory(game: GameSource, length: int) -> Game:
    """Let each agent see its last `length` observations, the present one included.

    The new states are the histories that can occur, so set any horizon first.
    """
    game, length = as_game(game), count_option("length", length)
    if length > 1 and Clock.of(game):
        raise InputError("this game ends by a clock; use with_horizon in place of with_clock")
    return remembering(game, length)


def with_clock(
    game: GameSource, steps: int, *, then: Afterwards = "continue", discounted: bool = True
) -> Game:
    """Put the time 0 … `steps` into the state, so that a stationary policy may depend on it.

    With `then="continue"` the clock stays at `steps` and play goes on for ever. With "stop" the
    game ends after `steps` moves, and `discounted=False` makes every value a plain sum over them.
    `with_horizon` does the latter without copying the tables.
    """
    game, steps = as_game(game), count_option("steps", steps)
    if not isinstance(then, str) or then not in get_args(Afterwards):
        raise unknown("choice for `then`", str(then), get_args(Afterwards))
    if not isinstance(discounted, Hashable) or discounted not in (True, False):
        raise InputError(f"discounted: expected True or False, not {brief(discounted)}")
    if not discounted and then != "stop":
        raise InputError("an undiscounted sum needs an end: pass then='stop'")
    if then == "continue":
        return clocked(game, steps, stops=False)
    clock = Clock(steps, bool(discounted))
    if not discounted:
        check_horizon(steps, len(game.states), clock.discount)
    timed = clocked(game, steps, stops=True)
    return clock.noted(timed if discounted else clock.undiscounted(timed))


def constraint_index(game: Game, name: str) -> int:
    names = [c.name for c in game.constraints]
    if not isinstance(name, str) or name not in names:
        raise unknown("constraint", str(name), names)
    return names.index(name)
