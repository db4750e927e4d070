"""Name or index? The one rule for references to states, observations, actions and agents.

Whole numbers that arrive together, in one table or one file, are all names or all indices. Text is
a name wherever it can be. Integers can be either, so where both readings fit and differ, they are
refused.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from cmarl_opt._base.errors import InputError, brief, unknown

_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")


def is_whole(word: str) -> bool:
    return bool(_WHOLE.fullmatch(word))


class Names:
    """The things of one kind, in order."""

    def __init__(self, noun: str, names: Sequence[str]) -> None:
        self.noun, self.names = noun, names

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def by_name(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def misleading(self) -> bool:
        """Whether some name is a whole number other than its own index."""
        return any(is_whole(name) and name != str(i) for i, name in enumerate(self.names))

    def fits(self, references: Sequence[Any]) -> bool:
        return any(None not in reading for reading in self._readings(references))

    def position(self, reference: Any) -> int:
        return self.positions([reference])[0]

    def positions(self, references: Sequence[Any]) -> list[int]:
        """What each reference means."""
        named, indexed = self._readings(references)
        if None in named and None in indexed:
            raise self._stranger(references, named, indexed)
        if None not in named and None not in indexed and named != indexed:
            name, index = next((n, i) for n, i in zip(named, indexed, strict=True) if n != i)
            one, other = brief(self.names[name]), brief(self.names[index])
            raise InputError(
                f"the integer {index} is the name of the {self.noun} {one} and the index of the "
                f"{self.noun} {other}; say which by giving the name as text, {one} or {other}"
            )
        return indexed if None in named else named

    def _readings(self, references: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """As names and as indices, with None wherever that fails."""
        pairs = list(map(self._meanings, references))
        return [name for name, _ in pairs], [index for _, index in pairs]

    def _meanings(self, reference: Any) -> tuple[int | None, int | None]:
        named = self.by_name.get(str(reference))
        integer = isinstance(reference, Integral) and not isinstance(reference, bool)
        if named is not None and not integer:
            return named, named
        if isinstance(reference, str):  # JSON keys and the command line turn an index into text.
            whole = is_whole(reference) and not self.misleading
        else:
            real = isinstance(reference, bool | float | np.floating)
            whole = integer or (real and float(reference).is_integer())
        if not whole:
            return None, None
        number = int(reference)
        return self.by_name.get(str(number)), number if 0 <= number < len(self) else None

    def _stranger(self, given: Sequence[Any], named: list[Any], indexed: list[Any]) -> InputError:
        for reference, name, index in zip(given, named, indexed, strict=True):
            if name is None and index is None:
                if isinstance(reference, str):
                    return unknown(self.noun, reference, self.names)
                return InputError(
                    f"no {self.noun} has the name or index {brief(reference)}; "
                    f"indices are integers from 0 to {len(self) - 1}"
                )
        return InputError(
            f"{brief(given[indexed.index(None)])} is a name and {brief(given[named.index(None)])} "
            f"is an index; give every {self.noun} by name, as text"
        )


def written_as_indices(words: Iterable[tuple[Names, str, int]]) -> bool:
    """Whether the whole numbers in a text are indices, given each word with its kind and line."""
    only: dict[bool, str] = {}
    for names, word, line in words:
        if is_whole(word) and (index := 0 <= int(word) < len(names)) != (word in names.by_name):
            only.setdefault(index, f"the {names.noun} {word} on line {line}")
    if len(only) == 2:
        raise InputError(
            f"{only[False]} can only be a name, and {only[True]} only an index; a file's numbers "
            "must be all names or all indices, so use one kind, or names that are not numbers"
        )
    return True in only
