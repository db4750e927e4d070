"""How wide an interval may be and still count as settled.

By default that follows the size of the value itself, so neither the units nor a reward that no
good policy collects can loosen it.
"""

from dataclasses import dataclass
from fractions import Fraction

from cmarl_opt._base.numbers import ZERO, Extended

from .game import Game

RELATIVE_WIDTH = Fraction(1, 10**7)


@dataclass(frozen=True)
class Tolerance:
    asked: Fraction | None
    """The absolute width that the user asked for, if any."""
    least_size: Fraction
    """The smallest reward that is not 0. It stands in for the size of a value near 0."""
    greatest_size: Fraction
    """The largest reward, collected at every step."""

    @classmethod
    def of(cls, game: Game, asked: Fraction | None = None) -> "Tolerance":
        rewards = game.signal_tables[0].take(game.cells_at(game.reachable_points)).values
        sizes = [abs(reward) for reward in rewards if reward] or [ZERO]
        return cls(asked, min(sizes), max(sizes) * game.total_discount)

    def width(self, lower: Extended, upper: Extended) -> Fraction:
        """The width allowed for a value that is known to lie between `lower` and `upper`."""
        if self.asked is not None:
            return self.asked
        size = min(max(lower, -upper, self.least_size), self.greatest_size)
        return RELATIVE_WIDTH * Fraction(size)
