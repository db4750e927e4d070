"""Marks that tell the compiler what to do with a function. Each leaves it a plain function."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Marked(NamedTuple):
    called: Callable[..., Any]
    compiled: Callable[..., Any]
    """What compiled code runs in its place; usually the function itself."""
    makes_arrays: bool
    inlined: bool = False


MARKED: list[Marked] = []
MERGED: list[Callable[..., Any]] = []


def kernel(function: _Function) -> _Function:
    """A function that compiled code may call."""
    MARKED.append(Marked(function, function, makes_arrays=True))
    return function


def in_place(function: _Function) -> _Function:
    """A kernel that makes no arrays, so that it need not count references to them."""
    return compiled_as(function)(function)


def inlined(function: _Function) -> _Function:
    """A tiny `in_place` kernel, which costs less than calling it would."""
    MARKED.append(Marked(function, function, makes_arrays=False, inlined=True))
    return function


def merged(function: _Function) -> _Function:
    """A large kernel that only the entry calls, and only once. It is compiled as part of it.

    Numba optimises a function again with each of its callers, so every level of calls is dear.
    """
    MERGED.append(function)
    return function


def compiled_as(loop: _Function) -> Callable[[_Function], _Function]:
    """NumPy code for the interpreter. `loop` must do the same operations in the same order."""

    def mark(function: _Function) -> _Function:
        MARKED.append(Marked(function, loop, makes_arrays=False))
        return function

    return mark
