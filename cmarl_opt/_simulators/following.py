"""Find the real generators in modules, put stand-ins in their place, and put them back."""

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState, default_rng

from .draws import Draws, users_line
from .generators import StandIn, is_fixed, seed_in, stand_ins

Namespace = dict[str, Any]

GENERATORS = (Generator, RandomState, random.Random)
_METHODS = (MethodType, BuiltinMethodType)
_CONSTRUCTORS: dict[Any, type] = {
    **{kind: kind for kind in GENERATORS},
    default_rng: Generator,
    random.SystemRandom: random.Random,
}
_GLOBAL_FUNCTIONS = {  # These are not bound to the generator that they use.
    getattr(np.random, name): name for name in ("seed", "ranf", "sample", "get_state", "set_state")
}
_SPECIAL = {id(thing) for thing in (*_CONSTRUCTORS, *_GLOBAL_FUNCTIONS)}
_WITH_GLOBAL_GENERATORS = {"random", "secrets", "numpy.random", "numpy.random.mtrand"}


def generator_of(value: object) -> Any:
    """The generator that `value` is, or is a method of. None if there is none."""
    owner = value.__self__ if type(value) in _METHODS else value  # type: ignore[attr-defined]
    return owner if issubclass(type(owner), GENERATORS) else None


def is_random(value: object) -> bool:
    return id(value) in _SPECIAL or generator_of(value) is not None


class GlobalNames:
    """Every name in a module, or in these other namespaces, that leads to a generator."""

    def __init__(self, others: Iterable[Namespace]) -> None:
        self._modules = set(sys.modules)
        namespaces = {id(space): space for space in (*_namespaces(self._modules), *others)}
        self._found = [
            (space, name, value)
            for space in namespaces.values()
            for name, value in list(space.items())
            if is_random(value)
        ]

    def generators(self) -> list[Any]:
        """Those that the names lead to now."""
        values = {id(now := space.get(name)): now for space, name, _ in self._found}
        return [owner for owner in map(generator_of, values.values()) if owner is not None]

    def restore(self) -> None:
        for space, name, value in self._found:
            space[name] = value

    @contextmanager
    def replaced(self, follower: "Follower") -> Iterator[None]:
        try:
            for space, name, value in self._found:
                space[name] = follower.stand_in(value)
            yield
        finally:
            self.restore()
            for space in _namespaces(set(sys.modules) - self._modules):  # imported meanwhile
                space.update({name: follower.real(value) for name, value in list(space.items())})


def _namespaces(modules: Iterable[str]) -> Iterator[Namespace]:
    for name in sorted(modules):
        package = name.partition(".")[0]
        spared = package in sys.stdlib_module_names or package == "numpy"
        wanted = name in _WITH_GLOBAL_GENERATORS or not (spared or name.startswith(__package__))
        if wanted and issubclass(type(module := sys.modules.get(name)), ModuleType):
            yield (space := object.__getattribute__(module, "__dict__"))  # This loads no lazy one.
            if name == "scipy.stats":  # Each distribution holds NumPy's global generator.
                yield from (vars(own) for own in space.values() if hasattr(own, "random_state"))


class Follower:
    """Makes the stand-in for a generator, for one of its methods, or for a way to make one."""

    def __init__(self) -> None:
        self.draws = Draws()
        self.resetting = False
        self.seeded: dict[str, list[bytes]] = {}
        """The lines of `reset` that made a real generator, each with how that began."""
        self.derived: set[str] = set()
        """The lines at which a seed that looks fixed is known to be made from ours."""
        self._stand_ins = stand_ins(self.draws)
        self._constructors = {
            real: self._constructor(real, kind) for real, kind in _CONSTRUCTORS.items()
        }
        self._unused = fingerprints(self._stand_ins.values())

    def stand_in(self, value: Any) -> Any:
        """`value` itself, if it has nothing to do with randomness."""
        if id(value) in _SPECIAL:
            if value in self._constructors:
                return self._constructors[value]
            return getattr(self._stand_ins[RandomState], _GLOBAL_FUNCTIONS[value])
        owner = generator_of(value)
        if owner is None or isinstance(owner, StandIn):
            return value
        other = next(own for kind, own in self._stand_ins.items() if isinstance(owner, kind))
        return other if owner is value else getattr(other, value.__name__)

    def real(self, value: Any) -> Any:
        """The inverse of `stand_in`, with the global generators or a new one."""
        for real, constructor in self._constructors.items():
            if value is constructor:
                return real
        if not isinstance(owner := generator_of(value), StandIn):
            return value
        if isinstance(owner, Generator):
            other: Any = default_rng()
        else:
            other = generator_of(
                np.random.rand if isinstance(owner, RandomState) else random.random
            )
        return other if owner is value else getattr(other, value.__name__)

    @property
    def bypassed(self) -> bool:
        """Whether compiled code has drawn from the bits inside a stand-in."""
        return fingerprints(self._stand_ins.values()) != self._unused

    def _constructor(self, real: Callable[..., Any], kind: type) -> type:
        def construct(*arguments: Any, **named: Any) -> Any:
            if not is_fixed(seed_in(arguments, named)) or users_line() in self.derived:
                return self._stand_ins[kind]
            if not self.resetting:
                self.draws.refuse(f"the generator made at {users_line()} has a fixed seed")
            made = real(*arguments, **named)  # For a fixed layout, say, which is no draw at all.
            self.seeded[users_line()] = fingerprints([made])
            return made

        class Impostor(type):
            __call__ = staticmethod(construct)

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, kind)

        return Impostor(kind.__name__, (), {})


def state_of(generator: Any) -> Any:
    if isinstance(generator, Generator):
        return generator.bit_generator.state
    if isinstance(generator, RandomState):
        return RandomState.get_state(generator, legacy=False)
    return GENERATORS[2].getstate(generator)


def fingerprints(generators: Iterable[Any]) -> list[bytes]:
    return [pickle.dumps(state_of(generator)) for generator in generators]


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, RandomState):
        generator.set_state(state)
    else:
        GENERATORS[2].setstate(generator, state)


def reseed(generators: Iterable[Any], seed: Iterable[int]) -> None:
    """Generators that are in step stay so, since that is part of how the simulator behaves."""
    streams: dict[bytes, int] = {}
    distinct = {id(generator): generator for generator in generators}.values()
    for generator, fingerprint in zip(distinct, fingerprints(distinct), strict=True):
        stream = streams.setdefault(fingerprint, len(streams))
        fresh = int(np.random.SeedSequence([*seed, stream]).generate_state(1)[0])
        if isinstance(generator, Generator):
            set_state(generator, type(generator.bit_generator)(fresh).state)
        elif isinstance(generator, RandomState):
            bits = getattr(np.random, state_of(generator)["bit_generator"])
            set_state(generator, bits(fresh).state)
        else:
            generator.seed(fresh)
