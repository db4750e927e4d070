"""Accepted certificates, and how two about one game and class make one that is as good as both."""

from typing import Any, NamedTuple

from cmarl_opt._base.errors import CmarlError
from cmarl_opt._formats.policy_reader import read_product
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy import Policy
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._solving.result import Verified
from cmarl_opt._solving.verify import verify

_UPPER_BOUND = ("upper", "tree")
"""The keys that prove an upper bound. The others prove the lower one, and are checked apart."""


class Proof(NamedTuple):
    bounds: Verified
    certificate: dict[str, Any]

    @classmethod
    def accepted(cls, certificate: dict[str, Any] | None, game: Game) -> "Proof | None":
        """None unless the checker accepts it as a certificate about this game."""
        try:
            return cls(verify(certificate, game=game), certificate) if certificate else None
        except CmarlError:
            return None

    def policy(self, space: PolicySpace) -> Policy | None:
        """The policy that proves the optimum's lower bound, over points."""
        if isinstance(self.bounds.optimum.lower, float):
            return None
        return read_product(space, self.certificate["optimum"]["policy"])

    def joined(self, other: "Proof | None", game: Game) -> "Proof":
        """A proof of the better of each bound."""
        if other is None or self._covers(other):
            return self
        if other._covers(self):
            return other
        best = dict(max(self.certificate, other.certificate, key=lambda c: str(c["format"])))
        for part in ("optimum", "dual"):
            claims = [(getattr(p.bounds, part), p.certificate[part]) for p in (self, other)]
            _, below = max(claims, key=lambda claim: claim[0].lower)
            _, above = min(claims, key=lambda claim: claim[0].upper)
            best[part] = below | {key: above[key] for key in _UPPER_BOUND}
        return Proof(verify(best, game=game), best)

    def _covers(self, other: "Proof") -> bool:
        pairs = (self.bounds.optimum, other.bounds.optimum), (self.bounds.dual, other.bounds.dual)
        return all(own.lower >= its.lower and own.upper <= its.upper for own, its in pairs)
