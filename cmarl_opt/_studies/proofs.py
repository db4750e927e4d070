"""Accepted certificates, and how two about one game and class make one that is as good as both."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cmarl_opt._base.errors import CmarlError
from cmarl_opt._base.numbers import Extended
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import Policy
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._proof.stored import spliced, stored_policy
from cmarl_opt._solving.result import Result, Verified
from cmarl_opt._solving.verify import verify


@dataclass(frozen=True)
class Certified:
    bounds: Verified
    certificate: dict[str, Any]
    replaces: int | None = None
    """The position, among the stored documents, of one that proves no more than this."""

    @classmethod
    def of(cls, result: Result) -> "Certified":
        return cls(Verified(result.optimum, result.dual), result.certificate)

    @classmethod
    def among(cls, stored: Iterable[object], space: PolicySpace) -> "Certified | None":
        """The first document that the checker accepts as a proof about this game and class."""
        for position, document in enumerate(stored):
            with suppress(CmarlError):
                if isinstance(document, dict):
                    bounds = verify(document, game=space.game)
                    if bounds.policies == space.words:
                        return cls(bounds, document, position)
        return None

    def policy(self, space: PolicySpace) -> Policy | None:
        """The policy that proves the optimum's lower bound, over points."""
        if isinstance(self.bounds.optimum.lower, float):
            return None
        return stored_policy(space, self.certificate["optimum"]["policy"])

    def joined(self, other: "Certified | None", game: Game) -> "Certified":
        """A proof of the better of each bound, to take the place of `other`."""
        if other and _covers(other.bounds, self.bounds):
            return other
        if other is None or _covers(self.bounds, other.bounds):
            return replace(self, replaces=other.replaces if other else None)
        try:
            return replace(self._spliced(other, game), replaces=other.replaces)
        except CmarlError:  # Their versions do not mix. Neither may then take the other's place.
            return min(other, replace(self, replaces=None), key=_widths)

    def _spliced(self, other: "Certified", game: Game) -> "Certified":
        best = dict(max(self.certificate, other.certificate, key=lambda c: str(c["format"])))
        for part in ("optimum", "dual"):
            claims = [(getattr(p.bounds, part), p.certificate) for p in (self, other)]
            _, below = max(claims, key=lambda claim: claim[0].lower)
            _, above = min(claims, key=lambda claim: claim[0].upper)
            best[part] = spliced(part, below, above)
        return Certified(verify(best, game=game), best)


def _covers(one: Verified, other: Verified) -> bool:
    pairs = (one.optimum, other.optimum), (one.dual, other.dual)
    return all(own.lower >= its.lower and own.upper <= its.upper for own, its in pairs)


def _widths(proof: Certified) -> tuple[Extended, Extended]:
    return proof.bounds.optimum.width, proof.bounds.dual.width
