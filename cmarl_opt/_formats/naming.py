"""Name or index? The one rule for references to states, observations, actions and agents.

References that arrive together are all names or all indices, never a mix. Text is a name wherever
it can be. An integer can be either, so where both readings fit and differ, it is refused.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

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
            name, index = next(
                pair for pair in zip(named, indexed, strict=True) if len({*pair}) > 1
            )
            one, other = brief(self.names[name]), brief(self.names[index])
            raise InputError(
                f"the integer {index} is the name of the {self.noun} {one} and the index of the "
                f"{self.noun} {other}; say which by giving the name as text, {one} or {other}"
            )
        return indexed if None in named else named

    def _readings(self, references: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """As names and as indices, with None wherever that fails."""
        return [self.by_name.get(str(r)) for r in references], list(map(self._index, references))

    def _index(self, reference: Any) -> int | None:
        # JSON and the command line turn an index into text.
        written = isinstance(reference, str) and is_whole(reference) and not self.misleading
        if (written or isinstance(reference, Integral)) and 0 <= int(reference) < len(self):
            return int(reference)
        return None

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
