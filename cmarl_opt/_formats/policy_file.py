"""Policies and runs in `.json`, `.npy` and `.npz` files."""

from pathlib import Path
from typing import Any

import numpy as np

from cmarl_opt._base.errors import InputError, brief
from cmarl_opt._base.notation import read_json
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import ByState

from .files import PathLike, read_arrays


def stored_policy(game: Game, path: PathLike, *, joint: bool = False) -> Any:
    """The tables in a file, not yet validated."""
    stored = _contents(path)
    if tables := _by_agent(game, stored):
        return tables[0] if joint and len(tables) == 1 else tables
    tables = _under(stored, *["joint_policy"] * joint, "policy")
    is_result = isinstance(stored, dict) and "status" in stored and isinstance(tables, list)
    return ByState(tables) if is_result else tables


def stored_run(game: Game, path: PathLike) -> tuple[Any, Any]:
    """The sequence of policies in a file, and their step counts if it has them."""
    stored = _contents(path)
    steps = stored.pop("steps", None) if isinstance(stored, dict) else None
    if tables := _by_agent(game, stored):
        if len(set(map(len, tables))) > 1:
            raise InputError("the agents' arrays hold different numbers of iterates")
        return list(zip(*tables, strict=True)), steps
    iterates = _under(stored, "policies")
    if isinstance(iterates, dict) or not np.iterable(iterates):
        raise InputError(f"expected a sequence of policies, not {brief(iterates)}")
    return iterates, steps


def _contents(path: PathLike) -> Any:
    ending = Path(path).suffix.lower()
    if ending in (".npy", ".npz"):
        return read_arrays(path)
    try:
        return read_json(path)
    except InputError:
        if ending in (".json", ".gz", "") or not Path(path).is_file():
            raise
        raise InputError(
            f"a policy is not read from a {brief(ending)} file; save it as .json, .npy or .npz"
        ) from None


def _by_agent(game: Game, stored: Any) -> list[Any] | None:
    """The arrays of an archive that holds one per agent, by name or in order."""
    if isinstance(stored, dict) and all(isinstance(v, np.ndarray) for v in stored.values()):
        for names in ([a.name for a in game.agents], [f"arr_{m}" for m in range(len(game.agents))]):
            if set(names) == set(stored):
                return [np.atleast_1d(stored[name]) for name in names]
    return None


def _under(stored: Any, *keys: str) -> Any:
    """What a file holds under the first of `keys` that it has. A bare array needs no key."""
    if isinstance(stored, np.ndarray | list):
        return stored
    if not isinstance(stored, dict):
        raise InputError(f"expected a JSON object with the key {keys[0]!r}, not {brief(stored)}")
    tables = next((stored[key] for key in keys if key in stored), None)
    if not isinstance(tables, list | dict | np.ndarray):
        raise InputError(
            f"expected tables under the key {keys[0]!r}, or in a .npz one array per agent, by "
            f"name or in order, but found {brief(tables)}"
        )
    return tables
