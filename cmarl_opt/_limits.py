"""Limits on the size of input, tested before anything large is allocated.

The checker owns the figures, because it must enforce them with nothing else installed.
"""

from collections.abc import Sequence
from math import prod

from . import checker
from ._errors import InputError, brief


def at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"too many {what}: {brief(count)}, and the limit is {limit:,}")


def check_size(states: int, actions: Sequence[int], constraints: int = 0) -> None:
    """Refuse a game with too many states, agents, cells or constraints."""
    at_most(states, checker.MAX_STATES, "states")
    at_most(len(actions), checker.MAX_AGENTS, "agents")
    at_most(constraints, checker.MAX_CONSTRAINTS, "constraints")
    cells = states * prod(actions)
    at_most(cells, checker.MAX_CELLS, "cells (states × joint actions)")
    at_most(cells * (constraints + 1), checker.MAX_ENTRIES, "signal entries (cells × signals)")


def check_entries(count: int) -> None:
    """Refuse tables that set too many entries, counting every cell that a wildcard names."""
    at_most(count, checker.MAX_ENTRIES, "table entries, with wildcards expanded")
