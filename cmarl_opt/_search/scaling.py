"""The game as a floating-point search sees it, and the way back to the user's terms.

Points that no policy reaches are dropped, so a search numbers the others from 0. Each signal is
divided by a power of ten that brings it near 1, and every constraint reads V_k ≥ ξ_k. Values are
compared *per step*, that is divided by the total discount T: a value of 1 stands for `unit`.
"""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.numbers import Extended, exact_text
from cmarl_opt._model.floats import float_view
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import Row
from cmarl_opt._model.policy_class import PolicySpace

EPSILON = 2.0**-53
LARGEST_SIGNAL = 4.0
"""Every scaled signal is smaller than this."""

PolicyText = list[list[list[str]]]
"""[agent][point][action], over all points, as a certificate holds it."""

_DIGITS = 15
_MANY_UNREACHABLE = 100_000


class Scaling:
    def __init__(self, space: PolicySpace, reward_exponent: int | None = None) -> None:
        """A `reward_exponent` below the default leaves penalties past −`LARGEST_SIGNAL`."""
        self.game = game = space.game
        self.points = space.points
        cells = game.cells_at(self.points)
        self.exponents = [round(_log_largest(r.take(cells).values)) for r in game.signal_tables]
        if reward_exponent is not None:
            self.exponents[0] = reward_exponent
        self.unit = Fraction(10) ** self.exponents[0] * game.total_discount
        self.per_step = float(1 / game.total_discount)
        """1/T, which floating point holds even where the discount rounds to 1."""
        self.step_limits = self._step_limits()
        """ξ_k/T, scaled."""
        limits = self.step_limits / max(self.per_step, EPSILON)
        self.view = float_view(game, self.points, self.exponents, limits)

    def unscaled(self, value: Extended) -> Extended:
        """A value per step, in the user's units."""
        return value if value in (-math.inf, math.inf) else Fraction(value) * self.unit

    def rounded_policy(self, tables: Sequence[Floats]) -> tuple[PolicyText, list[Floats]]:
        """Tables [point, action] in decimals that sum to exactly 1, as text and as floats."""
        whole, texts, rounded = 10**_DIGITS, [], []
        for m, table in enumerate(tables):
            shares = np.rint(table * whole).astype(np.int64)
            shares[np.arange(len(shares)), shares.argmax(axis=1)] += whole - shares.sum(axis=1)
            rounded.append(shares / whole)
            words = np.full(shares.shape, "0", object)
            words[shares == whole] = "1"
            partial = (shares > 0) & (shares < whole)
            words[partial] = [f"0.{n:0{_DIGITS}d}".rstrip("0") for n in shares[partial].tolist()]
            texts.append(self._table_everywhere(words, m, len(tables)))
        return texts, rounded

    def exact_policy(self, tables: Sequence[Sequence[Row]]) -> PolicyText:
        words = ([list(map(exact_text, row)) for row in table] for table in tables)
        return [self._table_everywhere(table, m, len(tables)) for m, table in enumerate(words)]

    def float_potentials(self, values: Floats) -> list[list[str]]:
        """A policy's scaled values [k, point], as the potentials of a witness."""
        finite = np.nan_to_num(values, posinf=0, neginf=0).tolist()
        return [
            self.everywhere(decimals(own, _DIGITS, exponent), "0")
            for own, exponent in zip(finite, self.exponents, strict=True)
        ]

    def exact_potentials(self, values: Iterable[Iterable[Fraction]]) -> list[list[str]]:
        return [self.everywhere(list(map(exact_text, own)), "0") for own in values]

    def float_leaf(
        self, multipliers: Floats, potential: Floats, room: float
    ) -> tuple[list[str], list[str]]:
        """A leaf's scaled numbers as text, rounded as coarsely as keeps its bound within `room`."""
        sensitivity = 3 + 2 * LARGEST_SIGNAL * len(multipliers)
        # The bound's own allowance for rounding always leaves an EPSILON of room.
        digits = max(0, math.ceil(math.log10(sensitivity / 2 / min(room + EPSILON, 1.0))))
        exponent, *others = self.exponents
        texts = [
            decimals([value], digits, exponent - own)[0]
            for value, own in zip(multipliers.tolist(), others, strict=True)
        ]
        filler = "0"
        if self._log_sizes:
            sizes = (np.abs(potential).max(), *multipliers)
            first, *logs = (math.log10(abs(size) + 1) + exponent for size in sizes)
            filler = self._filler(first, [a - b for a, b in zip(logs, others, strict=True)])
        return texts, self.everywhere(decimals(potential.tolist(), digits, exponent), filler)

    def exact_leaf(
        self, multipliers: Sequence[Fraction], potential: Sequence[Fraction]
    ) -> tuple[list[str], list[str]]:
        filler = "0"
        if self._log_sizes:
            logs = [_log_largest([value]) for value in multipliers]
            filler = self._filler(_log_largest(potential), logs)
        texts = list(map(exact_text, potential))
        return list(map(exact_text, multipliers)), self.everywhere(texts, filler)

    def everywhere(self, reachable: list[str], filler: str) -> list[str]:
        """A vector over the reachable points, spread over all."""
        if len(reachable) == self.game.point_count:
            return reachable
        texts = [filler] * self.game.point_count
        for point, text in zip(self.points.tolist(), reachable, strict=True):
            texts[point] = text
        return texts

    def _table_everywhere(self, words: object, agent: int, agents: int) -> list[list[str]]:
        """One agent's rows, with its first available action at the points that are not reached.

        A lone agent owns the joint action.
        """
        game, reached = self.game, np.asarray(words, object).tolist()
        if len(reached) == game.point_count:
            return list(reached)
        lowest = [mask.argmax(axis=1) for mask in game.action_masks]
        first = lowest[agent] if agents > 1 else np.ravel_multi_index(lowest, game.action_counts)
        actions = range(len(reached[0]))
        pure = {a: [str(int(a == b)) for b in actions] for a in np.unique(first).tolist()}
        table = [pure[action] for action in first.tolist()] * (game.horizon or 1)
        for point, row in zip(self.points.tolist(), reached, strict=True):
            table[point] = row
        return table

    def _filler(self, log_potential: float, log_multipliers: list[float]) -> str:
        """A potential for unreachable states, so high that they never decide the bound.

        With R a bound on the weighted signals, (2R + 2 max|u|) T is enough.
        """
        weights = zip([0.0, *log_multipliers], self._log_sizes, strict=True)
        largest = max(log_potential, *(weight + size for weight, size in weights))
        factor = 2 * (len(log_multipliers) + 2) * self.game.total_discount
        return f"1e{math.ceil(largest + math.log10(math.ceil(factor)) + 0.01)}"

    @cached_property
    def _log_sizes(self) -> list[float]:
        """log10 max|r_k| over all cells; empty if no filler is needed.

        Only version 1 of the certificate bounds unreachable states.
        """
        if skips_unreachable(self.game) or len(self.points) == len(self.game.states):
            return []
        return [_log_largest(table.values) for table in self.game.signal_tables]

    def _step_limits(self) -> Floats:
        """Past the largest signal, only the sign of a limit matters."""
        limits = [
            limit / self.game.total_discount / Fraction(10) ** exponent
            for limit, exponent in zip(self.game.floors, self.exponents[1:], strict=True)
        ]
        return np.array([max(-LARGEST_SIGNAL, min(x, LARGEST_SIGNAL)) for x in limits], float)


def skips_unreachable(game: Game) -> bool:
    """Whether a proof leaves unreachable points out of its bounds, as version 2 allows."""
    return bool(game.horizon) or len(game.states) - len(game.reachable_points) > _MANY_UNREACHABLE


def _log_largest(values: Iterable[Fraction]) -> float:
    ratios = (value.as_integer_ratio() for value in values)
    return max((math.log10(abs(n)) - math.log10(d) for n, d in ratios if n), default=0.0)


def decimals(values: list[float], digits: int, exponent: int) -> list[str]:
    """Each value × 10^exponent, with the value rounded to `digits` decimal places or more.

    Ordinary units get no exponent, as the checker reads plain decimals much faster.
    """
    if abs(exponent) <= 12:
        # The product is rounded too, which a bound's allowance for rounding covers.
        pattern, factor = f"%.{max(digits - exponent, 0)}f", 10.0**exponent
        return [pattern % (value * factor) for value in values]
    pattern = f"%.{digits}fe{exponent}"
    return [pattern % value for value in values]
