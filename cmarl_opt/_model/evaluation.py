"""A policy's values in the user's own terms.

Where an exact value is too dear, it is enclosed between proved bounds. The plain fields then hold
the less favourable end, so that whatever they promise is true, and `width` is not 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from cmarl_opt._base.interval import Interval
from cmarl_opt._base.numbers import ZERO, exact_text, short_text

from .game import Game, Sense


@dataclass(frozen=True, repr=False)
class ConstraintValue:
    """A constraint under one policy, in the user's own sign. `slack` is ≥ 0 where it is met."""

    name: str
    sense: Sense
    limit: Fraction
    value: Fraction
    slack: Fraction
    width: Fraction = field(default=ZERO, kw_only=True)
    """How much greater the true slack may be."""

    @property
    def slack_bounds(self) -> Interval:
        return Interval(self.slack, self.slack + self.width)

    @property
    def bounds(self) -> Interval:
        """Where the true value lies."""
        return (self.slack_bounds if self.sense == "at_least" else -self.slack_bounds) + self.limit

    def to_json(self) -> dict[str, Any]:
        numbers = {self.sense: self.limit, "value": self.value, "slack": self.slack}
        texts = {key: exact_text(value) for key, value in numbers.items()}
        return {"name": self.name} | texts | _enclosure(self.bounds)

    def __repr__(self) -> str:
        limit = f"{self.sense}={short_text(self.limit)}"
        return f"ConstraintValue({self.name!r}, {limit}, value={_text(self.bounds)})"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A policy's discounted reward, and how it stands with each constraint."""

    value: Fraction
    constraints: tuple[ConstraintValue, ...]
    width: Fraction = field(default=ZERO, kw_only=True)
    """How much greater the true value may be."""
    agent_values: dict[str, Interval] = field(default_factory=dict, kw_only=True, hash=False)
    """From `evaluate` and a selfish audit: the value of each agent's own reward, by its name."""

    @property
    def bounds(self) -> Interval:
        """Where the true value lies."""
        return Interval(self.value, self.value + self.width)

    @property
    def exact(self) -> bool:
        values = [self.bounds, *(c.bounds for c in self.constraints), *self.agent_values.values()]
        return all(value.exact for value in values)

    @property
    def violation(self) -> Fraction:
        """The largest amount by which a limit is missed; 0 if none is."""
        return max([ZERO, *(-c.slack for c in self.constraints)])

    @property
    def violation_bounds(self) -> Interval:
        least = max([ZERO, *(-c.slack - c.width for c in self.constraints)])
        return Interval(least, self.violation)

    @property
    def feasible(self) -> bool | None:
        """Whether every limit is met; None if an enclosure lies on both sides of one."""
        if self.violation_bounds.lower:
            return False
        return None if self.violation else True

    @property
    def decided(self) -> bool:
        return self.feasible is not None

    def to_json(self) -> dict[str, Any]:
        agents = [{"agent": name} | own.to_json() for name, own in self.agent_values.items()]
        return {
            "feasible": self.feasible,
            "exact": self.exact,
            "value": exact_text(self.value),
            **_enclosure(self.bounds),
            "violation": exact_text(self.violation),
            "constraints": [c.to_json() for c in self.constraints],
        } | ({"agent_values": agents} if agents else {})

    def __repr__(self) -> str:
        return (
            f"Evaluation(value={_text(self.bounds)}, feasible={self.feasible}, "
            f"constraints={self.constraints})"
        )


def evaluation(game: Game, values: Sequence[Interval]) -> Evaluation:
    """Put bounds on V_0 … V_K, in which `at_most` signals are negated, into the user's terms."""
    (value, width), *others = ((Fraction(v.lower), Fraction(v.width)) for v in values)
    constraints = tuple(
        ConstraintValue(c.name, c.sense, c.limit, c.sign * low, low - c.sign * c.limit, width=wide)
        for c, (low, wide) in zip(game.constraints, others, strict=True)
    )
    return Evaluation(value, constraints, width=width)


def _enclosure(bounds: Interval) -> dict[str, Any]:
    return {} if bounds.exact else {"bounds": bounds.to_json()}


def _text(bounds: Interval) -> str:
    return short_text(bounds.lower) if bounds.exact else str(bounds)
