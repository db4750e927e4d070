"""What a simulator's code can reach outside its own attributes: globals and class attributes.

They may hold state or generators just as well. Only the simulator's own code is read, which is that
of its classes' packages and all that is not installed as a library.
"""

import dis
import enum
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .following import Namespace, is_random
from .kinds import Mark, Variable

_FRAMEWORKS = {"gymnasium", "gym", "pettingzoo", "numpy", "cmarl_opt", *sys.stdlib_module_names}
_METHOD_HOLDERS = ("__func__", "__wrapped__", "func", "fget", "fset")


class Surroundings:
    def __init__(self, layers: Iterable[object], held: Iterable[object]) -> None:
        """`layers` are an environment and its wrappers, and `held` are the objects in them."""
        self.roots: list[object] = []
        self.namespaces: list[Namespace] = []
        self._packages = {_package(c.__module__) for env in layers for c in type(env).__mro__}
        self._variables: set[tuple[int, str]] = set()
        self._queue: list[Any] = [t if isinstance(t, FunctionType) else type(t) for t in held]
        seen = set()
        for code in self._queue:
            if id(code) not in seen and self._is_own(code.__module__):
                seen.add(id(code))
                self._read_class(code) if isinstance(code, type) else self._read_function(code)

    def _is_own(self, module: str | None) -> bool:
        if _package(module) in _FRAMEWORKS:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return _package(module) in self._packages or not _is_installed(file)

    def _read_class(self, cls: type) -> None:
        self._queue += cls.__mro__
        for name, value in vars(cls).items():
            special = name.startswith(("__", "_abc_")) or issubclass(cls, enum.Enum)
            if (
                not self._is_code(value) and not special and not hasattr(type(value), "__get__")
            ) or is_random(value):
                self._add(cls, name, value)

    def _read_function(self, function: FunctionType) -> None:
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if function.__closure__ or not all(
            isinstance(d, int | float | str | None) for d in defaults
        ):
            self.roots.append(function)
        self.namespaces.append(function.__globals__)
        for code in _nested(function.__code__):
            for name in _global_names(code):
                self._read_global(function.__globals__, name, code)

    def _read_global(self, space: Namespace, name: str, code: CodeType) -> None:
        value = space.get(name, Mark.MISSING)
        if isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                for attribute in code.co_names:
                    if not isinstance(vars(value).get(attribute, value), ModuleType):
                        self._read_global(vars(value), attribute, code)
        elif name not in space and name not in _global_names(code, "STORE_GLOBAL"):
            return  # a built-in
        elif not is_random(value) and not self._is_code(value):
            self._add(space, name, value)

    def _is_code(self, value: object) -> bool:
        """If so, it is queued to be read."""
        inner = [value]
        if hasattr(type(value), "__get__"):
            inner += [getattr(value, name, None) for name in _METHOD_HOLDERS]
        found = [code for code in inner if isinstance(code, type | FunctionType)]
        self._queue += found
        return bool(found)

    def _add(self, owner: Namespace | type, name: str, value: object) -> None:
        if (id(owner), name) not in self._variables:
            self._variables.add((id(owner), name))
            self.roots.append(Variable(owner, name))
            self._queue.append(type(value))


def _package(module: str | None) -> str:
    return str(module).partition(".")[0]


@lru_cache(maxsize=1 << 10)
def _is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1 << 12)
def _global_names(code: CodeType, operation: str = "_GLOBAL") -> list[str]:
    steps = dis.get_instructions(code)
    return list(dict.fromkeys(step.argval for step in steps if step.opname.endswith(operation)))
