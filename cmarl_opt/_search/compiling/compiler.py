"""Compile a kernel with Numba, or load it from the cache. Nothing else imports Numba."""

import gzip
import hashlib
import logging
import os
import pickle
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, event, serialize
from numba.extending import overload

from cmarl_opt._base.budget import Budget, Stop, Stopped

from .marks import MARKED

_numba: Any = numba
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # Division by 0 gives inf.
_registering = threading.Lock()


def compiled(
    kernel: Callable[..., Any], arguments: tuple[Any, ...], folder: Path, budget: Budget
) -> Callable[..., Any]:
    """The kernel as machine code for arguments of these types."""
    if _numba.config.DISABLE_JIT:
        return kernel
    with _registering:
        while MARKED:
            _register(*MARKED.pop())
    dispatcher = _numba.njit(kernel, **_OPTIONS)
    dispatcher._cache = _Cache(folder / kernel.__name__)
    listening: Any = event.install_listener
    try:
        with listening("numba:run_pass", _Interruption(budget)):
            dispatcher.compile(tuple(map(_numba.typeof, arguments)))
    except _Abandoned:
        raise Stopped(Stop.INTERRUPTED) from None
    return dispatcher  # type: ignore[no-any-return]


def _register(called: Any, implementation: Any, makes_arrays: bool, inlined: bool) -> None:
    options = _OPTIONS | {"_nrt": makes_arrays, "forceinline": inlined}
    register: Any = overload
    register(called, jit_options=options, strict=False)(lambda *_, **__: implementation)


class _Cache(caching.NullCache):
    """One file for each kind of processor. A file that cannot be read or written is a miss.

    Numba's own cache watches only the entry point's file, and lives beside the source.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:  # gzip's checksum keeps a damaged file from ever being loaded.
            stored = pickle.loads(gzip.decompress(self._file(sig, target_context).read_bytes()))
        except (OSError, EOFError, zlib.error):
            _announce()
            return None
        return compiler.CompileResult._rebuild(target_context, *stored)  # type: ignore[no-untyped-call]

    def save_overload(self, sig: Any, cres: Any) -> None:
        file = self._file(sig, cres.target_context)
        draft = file.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(gzip.compress(serialize.dumps(cres._reduce()), 1))  # type: ignore[no-untyped-call]
            draft.replace(file)

    def _file(self, signature: Any, context: Any) -> Path:
        key = f"{signature} {context.codegen().magic_tuple()}"
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.gz"


@cache
def _announce() -> None:
    logging.getLogger("cmarl_opt").warning(
        "Compiling the search for this machine. Each part compiles once, and is cached."
    )


class _Abandoned(BaseException):
    """Numba would catch an ordinary exception, and try another way."""


class _Interruption(event.Listener):
    """Lets Ctrl-C end a compilation between two of its passes."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.thread = budget, threading.current_thread()

    def on_start(self, event: Any) -> None:
        if self.budget.interrupted and threading.current_thread() is self.thread:
            raise _Abandoned

    def on_end(self, event: Any) -> None:
        pass
