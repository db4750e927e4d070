"""Run a kernel in the interpreter while that is the quicker way, and compiled after that.

Loading Numba takes a second and compiling half a minute, which a small search never earns back.
Both ways do the same floating-point operations in the same order, so no result depends on which
one ran, or on what the cache held.
"""

import hashlib
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cmarl_opt._base.budget import Budget
from cmarl_opt._search import settings

from .checkpoint import Abandoned, should_abandon

_Result = TypeVar("_Result")

_compiled: dict[object, Callable[..., Any]] = {}
_interpreted_seconds: dict[object, float] = defaultdict(float)


def run(kernel: Callable[..., _Result], work: float, budget: Budget, *arguments: Any) -> _Result:
    """`kernel(*arguments)`, which is expected to take `work` units of a budget when compiled.

    Raises `Stopped` if the budget runs out while the call is interpreted. A call that starts after
    that is finished.
    """
    if kernel in _compiled:
        result: _Result = _compiled[kernel](*arguments)
        return result
    if budget.over:
        return kernel(*arguments)
    if not _is_worth_compiling(kernel, work * settings.INTERPRETED_SECONDS_PER_WORK):
        try:
            return _interpret(kernel, budget, arguments)
        except Abandoned:
            budget.spend()
    with budget.uncounted():
        from .compiler import compiled

        _compiled[kernel] = compiled(kernel, arguments, archive(kernel), budget)
    return run(kernel, work, budget, *arguments)


def _interpret(
    kernel: Callable[..., _Result], budget: Budget, arguments: tuple[Any, ...]
) -> _Result:
    """Raises `Abandoned` once the budget is over, or compiling has become the quicker way."""
    start = time.thread_time()

    def has_taken_too_long() -> bool:
        return budget.over or _is_worth_compiling(kernel, time.thread_time() - start)

    token = should_abandon.set(has_taken_too_long)
    try:
        return kernel(*arguments)
    finally:
        should_abandon.reset(token)
        _interpreted_seconds[kernel] += time.thread_time() - start


@cache
def archive(kernel: Callable[..., Any]) -> Path:
    """Where the kernel's code is kept, under a name that follows all that goes into it."""
    from importlib.metadata import version

    key = hashlib.sha256(f"{sys.version} {version('numba')} {version('numpy')}".encode())
    files = sorted(Path(kernel.__code__.co_filename).parent.glob("*.py"))
    source = b"".join(file.read_bytes() for file in files)
    used = sorted(set(re.findall("[A-Z_]{3,}", source.decode())) & vars(settings).keys())
    key.update(source + repr([getattr(settings, name) for name in used if name.isupper()]).encode())
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "cmarl-opt", f"{kernel.__name__}-{key.hexdigest()[:16]}.zip")


def _is_worth_compiling(kernel: Callable[..., Any], seconds: float) -> bool:
    """`seconds` is what the present call costs in the interpreter."""
    if _interpreted_seconds[kernel] + seconds > settings.PATIENCE_BEFORE_COMPILING:
        return True
    spent = sum(list(_interpreted_seconds.values()))
    impatient = bool(_compiled) or spent + seconds > settings.PATIENCE_BEFORE_LOADING
    return impatient and os.path.isfile(archive(kernel))
