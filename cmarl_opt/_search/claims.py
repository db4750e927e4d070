"""The two numbers that a proof claims."""

import math
from fractions import Fraction

from cmarl_opt._base.numbers import Extended

from . import settings

SEARCH_SHARE = 1 - 2 * settings.ROUNDING_SHARE
"""What rounding the claims leaves of a tolerance."""


def rounded_claims(
    value: Extended, bound: Extended, unit: Fraction, tolerance: Fraction
) -> tuple[Extended, Extended]:
    """The interval in the user's units, with long numbers rounded outward."""
    lower, upper = (x if x == -math.inf else Fraction(x) * unit for x in (value, max(value, bound)))
    if lower == upper:
        return lower, upper
    width = Fraction(upper - lower) if isinstance(lower, Fraction) else unit / 10**10
    finest = min(tolerance, unit) / 10**4  # Finer would serve nobody.
    room = max(width * settings.ROUNDING_SHARE, finest)
    if isinstance(lower, Fraction) and lower.denominator > 10**4:
        step = _power_of_ten(min(room, max(abs(lower), unit / 10**7) / 10**7))  # Keep its digits.
        lower = math.floor(lower / step) * step
    if isinstance(upper, Fraction) and upper.denominator > 10**4:
        step = _power_of_ten(room)
        upper = math.ceil(upper / step) * step
    return lower, upper


def _power_of_ten(most: Fraction) -> Fraction:
    """The greatest one below `most`."""
    exponent = math.log10(most.numerator) - math.log10(most.denominator)
    return Fraction(10) ** math.floor(exponent - 1e-9)
