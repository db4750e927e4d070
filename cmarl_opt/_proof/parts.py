"""The parts of a proof. docs/proof.md says what they mean, and `writer.py` makes JSON of them.

Numbers are in the user's units. Points are the reachable ones, numbered from 0 in order.
"""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.numbers import Extended

from .play import Play


class Decimals(NamedTuple):
    """Stands for `values` × 10^exponent, with each value first rounded to `places` or more."""

    values: Floats
    places: int
    exponent: int


Vector = Decimals | Sequence[Fraction]
"""One number for each point."""

Multipliers = Sequence[Fraction | Decimal]


class Witness(NamedTuple):
    """A policy, and for each signal a potential that bounds its value."""

    policy: Play
    potentials: Sequence[Vector]


class Line(NamedTuple):
    """Multipliers and a potential that a whole tree shares, and that its nodes may lower."""

    multipliers: Multipliers
    infeasible: bool
    unit: Fraction
    potential: list[int]
    """In whole `unit`s."""


class Lowering(NamedTuple):
    line: int
    points: list[int]
    values: list[int]


class Split(NamedTuple):
    """The first subtree has π ≤ `at`, for the agent and those `alike`; the second has π ≥ `at`."""

    point: int
    agent: int
    action: int
    at: Fraction | float | None = None
    """None for π = 0 and π = 1."""
    alike: Sequence[int] = ()
    lowered: Sequence[Lowering] = ()


class Slope(NamedTuple):
    """How a leaf's potential depends on the row that `agent` plays at `point`."""

    point: int
    agent: int
    values: Decimals  # [point, action]


class Leaf(NamedTuple):
    multipliers: Multipliers
    potential: Vector
    infeasible: bool = False
    slopes: Sequence[Slope] = ()
    prices: Sequence[Decimals] = ()  # [agent][point, action]
    lowered: Sequence[Lowering] = ()


class LineLeaf(NamedTuple):
    line: int
    lowered: Sequence[Lowering] = ()


class LowerBound(NamedTuple):
    """A claim of −inf needs neither a witness nor a mixture."""

    claim: Extended
    witness: Witness | None = None
    mixture: Sequence[tuple[Fraction, Witness]] = ()
    """For the dual of a tied class: weights, and their policies."""


class UpperBound(NamedTuple):
    claim: Extended
    tree: Sequence[Split | Leaf | LineLeaf]
    """In preorder."""
    lines: Sequence[Line] = ()

    @property
    def multipliers(self) -> tuple[Fraction, ...]:
        """Those of the last leaf. In a dual's proof, every leaf has the same."""
        leaf = self.tree[-1]
        assert not isinstance(leaf, Split)
        source = self.lines[leaf.line] if isinstance(leaf, LineLeaf) else leaf
        return tuple(Fraction(multiplier) for multiplier in source.multipliers)


class Proof(NamedTuple):
    """Of the optimum, or of the dual."""

    lower: LowerBound
    upper: UpperBound
