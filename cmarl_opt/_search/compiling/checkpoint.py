"""Lets the runner abandon an interpreted call, which can take 100 times as long as a compiled one.

No call that reaches a checkpoint changes the arguments that the runner gave it, so an abandoned
call can be made again.
"""

from collections.abc import Callable
from contextvars import ContextVar

from .marks import compiled_as

should_abandon: ContextVar[Callable[[], bool]] = ContextVar("abandon", default=lambda: False)


class Abandoned(Exception):
    pass


def _carry_on() -> None:
    """Compiled calls are short, so they always finish."""


@compiled_as(_carry_on)
def checkpoint() -> None:
    if should_abandon.get()():
        raise Abandoned
