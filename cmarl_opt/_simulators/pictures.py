"""A picture of some objects: enough to put them back, and to tell whether two are alike."""

from collections.abc import Callable, Iterable, Mapping
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from .following import generator_of
from .kinds import RANDOM, Atom, Holder, Parts, kind_of

Node = tuple[Any, Holder, Parts]
Key = tuple[tuple[Any, ...], ...]
"""A record (class, *codes of its parts) for each mutable object, in the order of first sight.

A part's code is an atom's own, (class, *codes) if it is immutable, or (its record's number,).
"""

_PLAIN = frozenset({int, str, bool, bytes, type(None), np.int64, np.int32})
_SETS = (set, frozenset)
_SEEDING = ("_np_random", "_np_random_seed")
"""Gymnasium sets these when a generator is first used."""


class Picture(NamedTuple):
    nodes: list[Node]
    key: Key
    generators: list[Any]

    def restore(self) -> None:
        for thing, holder, parts in reversed(self.nodes):  # A dict's keys before the dict.
            holder.put(thing, parts)

    def substitute(self, replacement: Callable[[Any], Any]) -> None:
        """Change the objects themselves, wherever `replacement` returns something else."""

        def replaced(value: Any) -> Any:
            other, kind = replacement(value), kind_of(value)
            if other is not value or isinstance(kind, Atom) or kind.mutable:
                return other
            parts = kind.parts(value)
            others = list(map(replaced, parts))
            return value if all(map(is_, parts, others)) else kind.put(value, others)

        for thing, holder, parts in self.nodes:
            if not all(map(is_, parts, others := list(map(replaced, parts)))):
                holder.put(thing, others)


def picture(roots: Iterable[object], constants: Mapping[int, Any]) -> Picture:
    """All that `roots` lead to. The objects in `constants`, by id, have the code given there."""
    things: list[Any] = [list(roots)]
    numbers: dict[int, tuple[int]] = {}
    nodes: list[Node] = []
    records, generators = [], []

    def code(value: Any) -> Any:
        if known := constants.get(id(value)) or numbers.get(id(value)):
            return known
        kind = kind_of(value)
        if kind is RANDOM or (callable(value) and generator_of(value) is not None):
            generators.append(generator_of(value))
            return None
        if isinstance(kind, Atom):
            return kind.code(value)
        if not kind.mutable:
            return record(value, kind.parts(value))
        numbers[id(value)] = (len(things),)
        things.append(value)
        return numbers[id(value)]

    def record(thing: Any, parts: Parts) -> tuple[Any, ...]:
        codes = [part if type(part) in _PLAIN else code(part) for part in parts]
        if isinstance(thing, _SETS):
            return type(thing), frozenset(codes)
        if type(thing) is dict and _SEEDING[1] in thing:
            for name in filter(thing.__contains__, _SEEDING):
                place = codes.index(name)
                del codes[place + len(codes) // 2], codes[place]
        return type(thing), *codes

    for thing in things:
        holder: Any = kind_of(thing)
        parts = holder.parts(thing)
        nodes.append((thing, holder, parts))
        records.append(record(thing, parts))
    return Picture(nodes, tuple(records), generators)
