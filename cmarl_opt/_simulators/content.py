"""An environment's objects, split into those that move and those that only hold its rules.

Only the moving ones are pictured at each step. The others, which may be large tables, are watched:
`Moved` is raised if one changes after all, and the work then starts again with that one moving.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .following import is_random
from .kinds import Holder, Mark, kind_of
from .pictures import Node, Picture, picture

_WATCHED_PER_STEP = 20_000
"""In parts. Past this, looking at all the constant objects is spread over several steps."""
_BYTES_PER_PART, _PARTS_PER_OBJECT, _SHORT_TUPLE = 200, 20, 32


class Moved(Exception):
    """An object that was taken to be constant has changed."""


class Content:
    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = roots
        self.whole = picture(roots, {})
        """Everything, as it was at first."""
        self._nodes = {id(node[0]): node for node in graph(roots)}
        self._parents = defaultdict(list)
        self._moving: set[int] = set()
        for identity, (_, _, parts) in self._nodes.items():
            for part in parts:
                if is_random(part):  # Its stand-in will come and go.
                    self._moving.add(identity)
                elif id(part) in self._nodes:
                    self._parents[id(part)].append(identity)
        self.settle()

    def picture(self) -> Picture:
        return picture(self._moving_roots, self.constants)

    def unreadable(self) -> list[type]:
        """The classes of objects whose content cannot be seen."""
        nodes = self._nodes.values()
        return [type(thing) for thing, _, parts in nodes if parts and parts[0] is Mark.UNREADABLE]

    def watch(self, *, now: bool = False) -> None:
        """Call this after each step, and with `now` after the last."""
        self._steps += 1
        if (now or self._steps % self._stride == 0) and self.note_changes():
            raise Moved

    def note_changes(self) -> bool:
        """Whether a constant object has changed. If so it will move, after `settle`."""
        others = [holder.parts(thing) for thing, holder, _ in self._others]
        now = [self._containers, list(map(np.ndarray.tobytes, self._arrays)), others]
        if _same(now, [self._copies, self._bytes, self._others_parts]):
            return False
        for thing, holder, parts in self._watched:
            if not _same(holder.parts(thing), parts):
                self._moving.add(id(thing))
                for parent in self._parents[id(thing)]:
                    if isinstance(siblings := self._nodes[parent][0], list):  # as a grid's rows
                        self._moving.update(map(id, siblings))
        return True

    def settle(self) -> None:
        """Put everything back as it was at first. What leads to a moving object moves too."""
        self.whole.restore()
        queue = list(self._moving)
        for identity in queue:
            queue += set(self._parents[identity]) - self._moving
            self._moving.update(self._parents[identity])
        still = [node for identity, node in self._nodes.items() if identity not in self._moving]
        self.constants = {
            id(thing): (Content, id(thing))
            for thing, _, parts in still
            if not isinstance(thing, tuple | frozenset) or len(parts) > _SHORT_TUPLE
        }
        self._moving_roots = [root for root in self._roots if id(root) in self._moving]
        self._watched = [node for node in still if node[1].mutable]
        # Python compares plain containers with their copies far faster than we can take them apart.
        self._containers = [thing for thing, _, _ in self._watched if type(thing) in (list, dict)]
        self._copies = [container.copy() for container in self._containers]
        self._arrays = [thing for thing, _, _ in self._watched if _is_numeric(thing)]
        self._bytes = list(map(np.ndarray.tobytes, self._arrays))
        self._others = [
            n for n in self._watched if type(n[0]) not in (list, dict) and not _is_numeric(n[0])
        ]
        self._others_parts = [parts for _, _, parts in self._others]
        self._steps, self._stride = 0, 1 + sum(map(_size, self._watched)) // _WATCHED_PER_STEP


def graph(roots: Iterable[object]) -> Iterator[Node]:
    """Every object with parts that `roots` lead to, immutable ones included."""
    queue, seen = list(roots), set()
    for thing in queue:
        kind = kind_of(thing)
        if isinstance(kind, Holder) and id(thing) not in seen and not is_random(thing):
            seen.add(id(thing))
            parts = kind.parts(thing)
            queue += parts
            yield thing, kind, parts


def _same(now: list[Any], before: list[Any]) -> bool:
    try:
        return now == before  # Identical parts are equal without being asked.
    except Exception:  # An array, say, has taken the place of another.
        return False


def _is_numeric(thing: object) -> bool:
    return type(thing) is np.ndarray and not thing.dtype.hasobject


def _size(node: Node) -> int:
    thing, _, parts = node
    data = thing.nbytes // _BYTES_PER_PART if isinstance(thing, np.ndarray) else 0
    return _PARTS_PER_OBJECT + len(parts) + data
