"""A uniform draw that is decided only as far as comparisons ask.

It starts as the interval from 0 to 1. A comparison with a number inside the interval is a branch,
which keeps one part. The probability of a run is the width that is left.
"""

import math
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from cmarl_opt._base.numbers import ONE, ZERO, number

from .draws import MOST_WAYS, Draws, users_line

_SUMMING_ERROR = 2.0**-45
"""The relative error of a cumulative sum of a few thousand probabilities."""


@lru_cache(maxsize=1 << 14, typed=True)
def meant(value: Any) -> Fraction:
    """A probability or a threshold, without the error that summing floats has left in it."""
    if isinstance(value, float):
        exact = Fraction(value)
        for short in (exact.limit_denominator(10_000), Fraction(f"{value:.9e}")):
            if abs(short - exact) <= _SUMMING_ERROR * abs(value):
                return short
    return number(value)


class _Interval:
    def __init__(self, draws: Draws) -> None:
        draws.begin_draw()
        draws.continuous.append(self)
        self.draws, self.run, self.drawn_at = draws, draws.continuous, users_line()
        self.low, self.high = ZERO, ONE

    @property
    def probability(self) -> Fraction:
        return self.high - self.low

    def is_below(self, cut: Fraction) -> bool:
        if self.run is not self.draws.continuous:
            self.refuse(f"is kept for a later step, and used at {users_line()}")
        if cut <= self.low or cut >= self.high:
            return cut > self.low
        if self.draws.branch(2):
            self.low = cut
            return False
        self.high = cut
        return True

    def refuse(self, fate: str) -> NoReturn:
        self.draws.refuse(
            f"the continuous draw at {self.drawn_at} {fate}. No finite table holds that; "
            "a uniform draw may only be compared with numbers, or rounded to a whole one"
        )


class Uniform:
    """shift + scale × u, for a draw u. No single value has any probability, so ≤ is <."""

    __slots__ = ("_interval", "_scale", "_shift")

    def __init__(self, interval: _Interval, shift: Fraction = ZERO, scale: Fraction = ONE) -> None:
        self._interval, self._shift, self._scale = interval, shift, scale

    @classmethod
    def drawn(cls, draws: Draws) -> "Uniform":
        return cls(_Interval(draws))

    def refuse(self, fate: str) -> NoReturn:
        self._interval.refuse(fate)

    def __lt__(self, other: Any) -> Any:
        if other is self:  # NumPy's `searchsorted` asks this.
            return False
        if not self._takes(other):
            return NotImplemented
        if not math.isfinite(other):
            return other > 0
        cut = meant(other)
        if self._shift is ZERO and self._scale is ONE:
            return self._interval.is_below(cut)
        return self._interval.is_below((cut - self._shift) / self._scale) == (self._scale > 0)

    def __gt__(self, other: Any) -> Any:
        if other is self:
            return False
        below = self.__lt__(other)
        return below if below is NotImplemented else not below and not math.isnan(other)

    def __le__(self, other: Any) -> Any:
        return other is self or self.__lt__(other)

    def __ge__(self, other: Any) -> Any:
        return other is self or self.__gt__(other)

    def __add__(self, other: Any) -> Any:
        if not self._takes(other):
            return NotImplemented
        return Uniform(self._interval, self._shift + meant(other), self._scale)

    def __mul__(self, other: Any) -> Any:
        if not self._takes(other):
            return NotImplemented
        factor = meant(other)
        if not factor:
            return 0.0
        return Uniform(self._interval, self._shift * factor, self._scale * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __sub__(self, other: Any) -> Any:
        return self + -meant(other) if self._takes(other) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / meant(other)) if self._takes(other) else NotImplemented

    def __floordiv__(self, other: Any) -> float:
        return float(math.floor(self / other))

    def __floor__(self) -> int:
        ends = self._shift, self._shift + self._scale
        low, high = math.floor(min(ends)), math.ceil(max(ends))
        if high - low > MOST_WAYS:
            self._used()
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self < middle else (middle, high)
        return low

    def __ceil__(self) -> int:
        return math.floor(self) + 1

    def __int__(self) -> int:
        return math.ceil(self) if self < 0 else math.floor(self)

    __trunc__ = __int__

    def __round__(self, digits: int | None = None) -> int:
        if digits is not None:
            self._used()
        whole: int = math.floor(self + Fraction(1, 2))
        return whole

    def _takes(self, other: Any) -> bool:
        if isinstance(other, Uniform):
            self.refuse(f"is combined with another at {users_line()}")
        return isinstance(other, float | int | Real | np.bool_)

    def _used(self, *_: object) -> NoReturn:
        self.refuse(f"is used as a number at {users_line()}")

    __float__ = __format__ = __repr__ = __pow__ = __rpow__ = __rtruediv__ = __mod__ = _used
    # NumPy's functions look for methods of their own names on an object.
    log = log2 = log10 = log1p = exp = sqrt = sin = cos = tan = tanh = rint = _used
