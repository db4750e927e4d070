"""Whether a policy belongs to a class, judged at every point that some policy can reach."""

from collections.abc import Iterator, Sequence

import numpy as np

from cmarl_opt._base.arrays import Floats
from cmarl_opt._base.numbers import ZERO, short_text

from .policy import Policy
from .policy_class import PolicySpace

_ROUNDING = 1e-14


class Membership:
    def __init__(self, space: PolicySpace) -> None:
        self.space, self._class = space, space.policy_class
        self._places = self._first_places = np.zeros(0, np.int64)
        """Places that repeat a row, and where it is first played, as agent × points + point."""
        if self._class.tied:
            rows = space.rows[:, space.points].ravel()
            starts = np.arange(len(space.rows))[:, None] * space.game.point_count
            places = np.ravel(starts + space.points)
            _, first_places, copies = np.unique(rows, return_index=True, return_inverse=True)
            firsts = places[first_places][copies]
            repeats = places != firsts
            self._places, self._first_places = places[repeats], firsts[repeats]

    def departures(self, policy: Policy) -> Iterator[str]:
        """One place where the policy breaks a tie, and one where it should not randomise."""
        rows = [row for table in policy for row in table]
        for first, place in zip(self._first_places.tolist(), self._places.tolist(), strict=True):
            if rows[first] != rows[place]:
                pairs = zip(rows[first], rows[place], strict=True)
                distance = sum((p - q for p, q in pairs if p > q), ZERO)
                yield (
                    f"{self._name(first)} and {self._name(place)} must play alike, but differ by "
                    f"{short_text(distance)} in total variation"
                )
                break
        if self._class.deterministic:
            starts = range(0, len(rows), self.space.game.point_count)
            places = (start + point for start in starts for point in self.space.points.tolist())
            mixed = next((place for place in places if 1 not in rows[place]), None)
            if mixed is not None:
                yield f"{self._name(mixed)} randomises"

    def seems_to_hold(self, policy: Sequence[Floats]) -> bool:
        """The same test in floating point."""
        if self._class.deterministic and any(
            table[self.space.points].max(axis=1).min() < 1 - _ROUNDING for table in policy
        ):
            return False
        if not len(self._places):
            return True
        rows = stacked(policy)
        return bool(np.abs(rows[self._places] - rows[self._first_places]).max() <= _ROUNDING)

    def _name(self, place: int) -> str:
        game = self.space.game
        agent, point = divmod(place, game.point_count)
        step, state = game.step_and_state(point)
        return game.place_name(agent, state, step)


def stacked(tables: Sequence[Floats]) -> Floats:
    """The agents' tables one after another, padded with 0 to the longest list of actions."""
    points = tables[0].shape[-2]
    shape = (*tables[0].shape[:-2], len(tables) * points, max(t.shape[-1] for t in tables))
    rows = np.zeros(shape)
    for m, table in enumerate(tables):
        rows[..., m * points : (m + 1) * points, : table.shape[-1]] = table
    return rows
