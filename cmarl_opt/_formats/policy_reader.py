"""Policies from files or tables, as probabilities, logits, actions or joint tables."""

import math
import os
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np

from cmarl_opt._base.arrays import Flags, Floats
from cmarl_opt._base.cautions import caution
from cmarl_opt._base.errors import InputError, RepairWarning, brief, located, unknown
from cmarl_opt._base.numbers import decimal_text, rational, short_text
from cmarl_opt._model.distributions import TOLERANCE, Repairs
from cmarl_opt._model.game import Game
from cmarl_opt._model.observations import local_observations
from cmarl_opt._model.policy import (
    JointPolicy,
    Policy,
    PolicyTable,
    Row,
    correlation,
    deterministic_table,
    joint_action_name,
)
from cmarl_opt._model.policy_class import PolicySpace

from .nested import LevelNames, leading_shape, opened, plain
from .policy_file import stored_policy
from .policy_layout import Per, RowFinder, Sheet

Kind = Literal["probabilities", "logits", "actions", "joint"]

_UNDERFLOW = Fraction(-1000)
"""A logit this far below the largest has probability 0 in floating point."""


def read_product(space: PolicySpace, source: Any) -> Policy:
    """The policy [agent][point][action] that a file or tables of probabilities hold."""
    policy = PolicyReader(space).read(source)
    if isinstance(policy, JointPolicy):
        raise InputError("expected one table per agent, not correlated play")
    return policy


_PLAINLY_ONE = float(TOLERANCE) / 2


class PolicyReader:
    """Reads the policies of one game into tables over points. They need not be in the class."""

    def __init__(
        self, space: PolicySpace, kind: Kind = "probabilities", per: Per | None = None
    ) -> None:
        if kind not in get_args(Kind):
            raise unknown("kind of policy", str(kind), get_args(Kind))
        if per not in (None, *get_args(Per)):
            raise unknown("choice for `per`", str(per), get_args(Per))
        self.game, self.kind = space.game, kind
        self._plain_rows_are_states = kind != "actions" and per != "observation"
        self._agents = LevelNames("agent", [agent.name for agent in self.game.agents])
        self._actions = [LevelNames("action", agent.actions) for agent in self.game.agents]
        self._finders = [
            RowFinder(self.game, m, own if self.game.agents[m].observes else None, per)
            for m, own in enumerate(local_observations(self.game))
        ]

    def read(self, source: Any) -> Policy | JointPolicy:
        """The exact policy, validated and repaired."""
        if isinstance(source, str | os.PathLike):
            with located(source):
                return self.read(stored_policy(self.game, source, joint=self.kind == "joint"))
        if isinstance(source, JointPolicy) or self.kind == "joint":
            table = source.table if isinstance(source, JointPolicy) else source
            return _as_product_if_near(self.game, self.joint(table))
        repairs, policy = Repairs(), []
        for m, table in enumerate(self._agents.arranged(source, self._expected)):
            with located(f"policy of agent {brief(self._agents.names[m])}"):
                sheets = list(self._sheets(m, table))
            policy.append(self._table(m, sheets, repairs))
        if self.kind != "logits":  # There the rounding is ours.
            repairs.warn()
        return Policy(policy)

    def quickly(self, source: Any) -> list[Floats] | None:
        """The tables in floating point, unrepaired, if they are plainly valid; else ask `read`."""
        if self.kind == "joint" or opened(source) is None:
            return None
        policy = []
        for m, table in enumerate(self._agents.arranged(source, self._expected)):
            try:
                if self._is_by_state(m, table):  # as in every iterate of the built-in algorithms
                    steps = [self._distributions(m, table)]
                else:
                    steps = [self._floats(m, sheet) for sheet in self._sheets(m, table)]
            except (ValueError, TypeError, IndexError):
                return None
            policy.append(np.concatenate(steps * ((self.game.horizon or 1) // len(steps))))
        return policy

    def _is_by_state(self, m: int, table: Any) -> bool:
        shaped = type(table) is np.ndarray and table.shape == self.game.action_masks[m].shape
        return shaped and self._plain_rows_are_states

    def _sheets(self, m: int, table: Any) -> Iterator[Sheet]:
        depth = 1 if self.kind == "actions" else 2
        by_step = bool(self.game.horizon) and len(leading_shape(table)) > depth
        return self._finders[m].sheets(table, by_step, self._expected)

    def _table(self, m: int, sheets: list[Sheet], repairs: Repairs) -> PolicyTable:
        masks = self.game.action_masks[m]
        table: list[Row] = []
        known: dict[object, Row] = {}  # Large tables repeat their rows.
        for sheet in sheets:
            for state, position in enumerate(sheet.played.tolist()):
                mask = masks[state]
                if position == len(sheet.rows):
                    table += deterministic_table([int(mask.argmax())], len(mask))
                    continue
                given = sheet.rows[position]
                numeric = type(given) is np.ndarray and given.ndim == 1 and given.dtype != object
                same = (given.dtype, given.tobytes()) if numeric else (sheet.step, position)
                if (key := (same, mask.tobytes())) not in known:
                    try:
                        known[key] = self._row(self._actions[m], given, mask, repairs)
                    except InputError as error:
                        owner = f"policy of agent {brief(self._agents.names[m])}"
                        raise InputError(f"{owner}, {_place(sheet, position)}: {error}") from None
                table.append(known[key])
        return tuple(table) * ((self.game.horizon or 1) // len(sheets))

    def _row(self, actions: LevelNames, given: Any, mask: Flags, repairs: Repairs) -> Row:
        if self.kind == "actions":
            (row,) = deterministic_table([self._action(actions, plain(given))], len(actions))
        else:
            absent = -math.inf if self.kind == "logits" else 0
            entries = list(map(plain, actions.arranged(given, self._expected, absent)))
            row = tuple(repairs.distribution(_softmax(entries, mask) if absent else entries))
        for a in np.flatnonzero(~mask).tolist():
            if row[a]:
                raise _unavailable(brief(actions.names[a]), row[a])
        return row

    def _action(self, actions: LevelNames, choice: Any) -> int:
        if isinstance(choice, str) and choice in actions.names:
            return actions.names.index(choice)
        if isinstance(choice, Integral) and 0 <= int(choice) < len(actions):
            return int(choice)
        raise InputError(
            f"{brief(choice)} is not an action's name or its index from 0 to {len(actions) - 1}; "
            f"{self._expected}"
        )

    def _floats(self, m: int, sheet: Sheet) -> Floats:
        """[state, action]. Anything unusual raises one of Python's own errors."""
        mask = self.game.action_masks[m]
        if not isinstance(sheet.rows, np.ndarray) and not all(
            type(row) in (list, tuple, np.ndarray, int) for row in sheet.rows
        ):
            raise TypeError("rows may have names")
        rows = np.asarray(sheet.rows)[sheet.played]
        if self.kind == "actions":
            rows = rows.astype(int, casting="safe")[:, None] == np.arange(mask.shape[1])
        return self._distributions(m, rows)

    def _distributions(self, m: int, rows: Any) -> Floats:
        mask, table = self.game.action_masks[m], rows.astype(float, casting="safe")
        if table.shape != mask.shape:
            raise ValueError("the shape is wrong")
        if self.kind == "logits":
            with np.errstate(invalid="ignore"):
                table = np.where(mask, table, -np.inf)
                table = np.exp(table - table.max(axis=1, keepdims=True))
                table /= table.sum(axis=1, keepdims=True)
        allowed = np.where(mask, table >= 0, table == 0).all()
        if not allowed or not np.abs(table.sum(axis=1) - 1).max() <= _PLAINLY_ONE:
            raise ValueError("the rows are not plainly distributions")
        return np.asarray(table)

    def joint(self, table: Any) -> JointPolicy:
        """A joint table, validated and repaired."""
        game, repairs, rows = self.game, Repairs(), []
        flat, by_agent = ((len(game.states), *n) for n in ([game.joint_count], game.action_counts))
        expected = f"a joint table has shape {flat} or {by_agent}{self._steps}"
        table = table.toarray() if hasattr(table, "toarray") else table
        shape = leading_shape(table)
        by_step = bool(game.horizon) and len(shape) > 2 and shape[1:] != game.action_counts
        joints = LevelNames("joint action", [joint_action_name(game, j) for j in range(flat[1])])
        axes = self._actions if len(shape) - by_step > 2 else [joints]
        available = np.diff(game.transitions.starts).reshape(flat) > 0
        sheets = list(RowFinder(game, None, None, None).sheets(table, by_step, expected))
        for sheet in sheets:
            for state, given in enumerate(sheet.rows):
                with located(f"joint policy, {_place(sheet, state)}"):
                    entries = [given]
                    for axis in axes:
                        default = 0 if axis is axes[-1] else None
                        entries = [x for e in entries for x in axis.arranged(e, expected, default)]
                    rows.append(row := tuple(repairs.distribution(list(map(plain, entries)))))
                    for joint in np.flatnonzero(~available[state]).tolist():
                        if row[joint]:
                            raise _unavailable(joints.names[joint], row[joint])
        repairs.warn()
        return JointPolicy(tuple(rows) * ((game.horizon or 1) // len(sheets)))

    @cached_property
    def _expected(self) -> str:
        """What a policy of this kind looks like, for messages."""
        options = []
        for choice in (0, -1):
            axes = [finder.options[choice][0] for finder in self._finders]
            noun = "observation" if any(axis.noun != "state" for axis in axes) else "state"
            if self.kind == "actions":
                options.append(f"one action per agent and {noun}, in {list(map(len, axes))} rows")
            else:
                shapes = list(zip(map(len, axes), self.game.action_counts, strict=True))
                options.append(f"one ({noun}s, actions) table per agent, of shapes {shapes}")
        return f"expected {', or '.join(dict.fromkeys(options))}{self._steps}"

    @property
    def _steps(self) -> str:
        horizon = self.game.horizon
        return f", perhaps with a first axis for the {horizon} steps" if horizon else ""


def _as_product_if_near(game: Game, policy: JointPolicy) -> Policy | JointPolicy:
    """A joint table that is within rounding error of a product is taken as that product."""
    distance = max(correlation(game, row) for row in set(policy.table))
    if distance > TOLERANCE:
        return policy
    if distance:
        message = f"the joint table is within {decimal_text(distance, 'up', 3)} of a product"
        caution(f"{message}, and is read as that product", RepairWarning)
    return policy.marginals(game)


def _place(sheet: Sheet, position: int) -> str:
    step = "" if sheet.step is None else f"step {sheet.step}, "
    return f"{step}{sheet.axis.noun} {brief(sheet.axis.names[position])}"


def _softmax(entries: list[Any], mask: Flags) -> list[Any]:
    """Over the available actions, in double precision."""
    logits = {
        a: rational(x)
        for a, x in enumerate(entries)
        if mask[a] and not (isinstance(x, float | np.floating) and x == -math.inf)
    }
    if not logits:
        raise InputError("every available action has logit −inf")
    weights, top = np.zeros(len(entries)), max(logits.values())
    weights[list(logits)] = np.exp([float(max(x - top, _UNDERFLOW)) for x in logits.values()])
    return list(weights / weights.sum())


def _unavailable(action: str, share: Fraction) -> InputError:
    return InputError(f"the unavailable action {action} has probability {short_text(share)}, not 0")
