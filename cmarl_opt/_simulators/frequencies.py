"""Whether outcomes came about as often as their probabilities say."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from fractions import Fraction
from math import log

SURPRISE = 36.0
"""By Chernoff's bound, a count is this surprising with probability under e^−36. That leaves under
one false alarm in ten million checks, after a union over every count and every number of tries."""


class Frequencies:
    def __init__(self) -> None:
        self._counts: dict[tuple[Hashable, tuple[float, ...]], Counter[int]] = defaultdict(Counter)

    def add(self, place: Hashable, chances: Sequence[Fraction], outcome: int) -> None:
        """Places with the same probabilities are also pooled, since most are seldom visited."""
        if len(chances) > 1:
            row = tuple(map(float, chances))
            self._counts[place, row][outcome] += 1
            self._counts[None, row][outcome] += 1

    def anomaly(self) -> tuple[Hashable, str] | None:
        """A place whose frequencies are far off, which is None for a pool, and the figures."""
        for (place, row), counts in sorted(self._counts.items(), key=lambda c: c[0][0] is None):
            tries = counts.total()
            for outcome, chance in enumerate(row):
                if _surprise(counts[outcome], tries, chance) > SURPRISE:
                    return place, (
                        f"an outcome of probability {chance:.4g} came {counts[outcome]:,} times "
                        f"in {tries:,}"
                    )
        return None


def _surprise(hits: int, tries: int, chance: float) -> float:
    """The tries times the relative entropy of the frequency from the probability."""
    sides = (hits, chance), (tries - hits, 1 - chance)
    return sum(count * log(count / max(tries * p, 1e-300)) for count, p in sides if count)
