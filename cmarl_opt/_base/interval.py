"""An interval with exact ends: the form of every proved claim."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, Context, Decimal, localcontext
from fractions import Fraction

from .numbers import ZERO, Extended, decimal_text, exact_text, short_text


@dataclass(frozen=True, repr=False)
class Interval:
    """The numbers from `lower` to `upper`. An end is a `Fraction`, or a float if it is infinite."""

    lower: Extended
    upper: Extended

    @property
    def exact(self) -> bool:
        return self.lower == self.upper

    @property
    def width(self) -> Extended:
        if self.exact:
            return ZERO
        if isinstance(self.lower, float) or isinstance(self.upper, float):
            return math.inf
        return self.upper - self.lower

    def __contains__(self, value: Extended) -> bool:
        return self.lower <= value <= self.upper

    def __add__(self, shift: Fraction) -> "Interval":
        ends = (self.lower, self.upper)
        return Interval(*(end if isinstance(end, float) else end + shift for end in ends))

    def __sub__(self, other: "Interval") -> "Interval":
        """Every difference, if the ends of `other` are finite."""
        return Interval(
            (self + -Fraction(other.upper)).lower, (self + -Fraction(other.lower)).upper
        )

    def __neg__(self) -> "Interval":
        return Interval(-self.upper, -self.lower)

    def to_json(self) -> dict[str, str]:
        return {"lower": exact_text(self.lower), "upper": exact_text(self.upper)}

    def outward(self) -> tuple[str, str]:
        """Both ends as decimals, rounded outward, with digits enough to show the width."""
        return self.rounded(fewest=6 if 0 < self.width < math.inf else 10)

    def __float__(self) -> float:
        """The midpoint; NaN if there is none."""
        if self.exact:
            return float(self.lower)
        return float((self.lower + self.upper) / 2) if self.width < math.inf else math.nan

    def __format__(self, spec: str) -> str:
        """One number if both ends read alike in this format, or else the two, rounded outward."""
        if not spec.endswith(tuple("eEfFgG%")) and "." not in spec:
            return format(str(self), spec)
        if (text := format(float(self.lower), spec)) == format(float(self.upper), spec):
            return text
        lower = _formatted(self.lower, spec, ROUND_FLOOR)
        return f"[{lower}, {_formatted(self.upper, spec, ROUND_CEILING)}]"

    def __str__(self) -> str:
        return self.leading_digits(10) if self.exact else "[{}, {}]".format(*self.outward())

    def __repr__(self) -> str:
        return f"Interval({self})"

    def rounded(self, fewest: int) -> tuple[str, str]:
        """`outward`, with at least so many digits."""
        digits = fewest
        if isinstance(width := self.width, Fraction) and width:
            size = Fraction(max(-self.lower, self.upper)) / width
            digits = min(max(math.ceil(math.log10(math.ceil(size))) + 2, fewest), 80)
        return decimal_text(self.lower, "down", digits), decimal_text(self.upper, "up", digits)

    def leading_digits(self, digits: int) -> str:
        """The one value: in full if that is short, or else its first digits and three dots."""
        if isinstance(self.lower, float) or not short_text(self.lower).startswith("≈"):
            return short_text(self.lower)
        leading = Context(digits, ROUND_DOWN).divide(*self.lower.as_integer_ratio())
        mantissa, e, exponent = f"{leading:g}".partition("e")
        return f"{mantissa}...{e}{exponent}"


def _formatted(end: Extended, spec: str, rounding: str) -> str:
    if isinstance(end, float):
        return format(end, spec)
    with localcontext(prec=200, rounding=rounding):  # A Decimal is formatted by its context.
        return format(Decimal(end.numerator) / end.denominator, spec)
