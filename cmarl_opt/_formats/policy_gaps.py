"""Rows that a policy leaves out, as a Q-table does for whatever it never visited."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import product

import numpy as np

from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import Policy, Row, deterministic_table
from cmarl_opt._model.policy_class import PolicySpace

Table = list[Row | None]
"""[point]"""


def completed(space: PolicySpace, tables: list[Table], defaults: Sequence[int | None]) -> Policy:
    """Fill the gaps, of which the policy may reach only those that have a default or do not matter.

    The others repeat a row that the class ties them to, so that they never put a policy outside
    its class. Failing that they play the default action, or else the first available one.
    """
    if all(map(all, tables)):
        return Policy(map(tuple, tables))  # type: ignore[arg-type]
    game = space.game
    _fill_where_reached(space, tables, defaults)
    points, numbers = space.points.tolist(), space.rows.tolist()
    tied = {own[x]: t[x] for t, own in zip(tables, numbers, strict=True) for x in points if t[x]}
    return Policy(
        tuple(
            row or tied.get(numbers[m][point]) or _stand_in(game, m, point, defaults[m])
            for point, row in enumerate(table)
        )
        for m, table in enumerate(tables)
    )


def _fill_where_reached(
    space: PolicySpace, tables: list[Table], defaults: Sequence[int | None]
) -> None:
    game, moves = space.game, space.game.transitions
    matters = cache(partial(_choice_matters, game))
    queue = [state for state, _ in game.initial]
    seen = set(queue)
    for point in queue:
        state, played = point % len(game.states), []
        for m, (table, default) in enumerate(zip(tables, defaults, strict=True)):
            row = table[point] or _stand_in(game, m, point, default)
            if table[point] is None and matters(m, state):
                if default is None or not row[default]:
                    raise _missing(game, m, point, default)
                table[point] = row
            played.append([action for action, share in enumerate(row) if share])
        if (first := game.first_point_after(point)) is not None:
            joints = np.ravel_multi_index(np.ix_(*played), game.action_counts).ravel()
            entries, _ = moves.entries(state * game.joint_count + joints)
            fresh = set((first + moves.successors[entries]).tolist()) - seen
            seen |= fresh
            queue += sorted(fresh)


def _stand_in(game: Game, agent: int, point: int, default: int | None) -> Row:
    mask = game.action_masks[agent][point % len(game.states)]
    action = default if default is not None and mask[default] else int(mask.argmax())
    return deterministic_table([action], len(mask))[0]


def _choice_matters(game: Game, agent: int, state: int) -> bool:
    if game.idle_states[state]:
        return False
    signals = [game.reward.entries, *(c.signal.entries for c in game.constraints)]
    outcomes: dict[tuple[int, ...], object] = {}
    for actions in product(*(np.flatnonzero(mask[state]).tolist() for mask in game.action_masks)):
        cell = state * game.joint_count + int(np.ravel_multi_index(actions, game.action_counts))
        outcome = game.transitions[cell], [signal[cell] for signal in signals]
        if outcomes.setdefault(actions[:agent] + actions[agent + 1 :], outcome) != outcome:
            return True
    return False


def _missing(game: Game, m: int, point: int, default: int | None) -> InputError:
    agent, (step, state) = game.agents[m], game.step_and_state(point)
    seen = f", where it observes {brief(agent.observes[state])}" if agent.observes else ""
    mend = (
        "add the row, or give a `default_action` (`--default-action`)"
        if default is None
        else f"the default action {brief(agent.actions[default])} is unavailable there"
    )
    place = game.place_name(m, state, step)
    return InputError(f"the policy has no row for {place}{seen}, and play gets there; {mend}")
