"""One game's share of a study: what a worker is sent, what it does, and what it sends back."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from cmarl_opt._base.budget import Budget, Stop
from cmarl_opt._base.interval import Interval
from cmarl_opt._model.game import Game
from cmarl_opt._model.policy_class import PolicySpace
from cmarl_opt._model.tolerance import Tolerance
from cmarl_opt._solving.result import Status, Verified
from cmarl_opt._solving.solve import certified

from .proofs import Proof


@dataclass(frozen=True)
class Outcome:
    """One row of a study. The intervals are None if nothing was proved."""

    status: Status | Literal["failed"]
    optimum: Interval | None = None
    dual: Interval | None = None
    gap: Interval | None = None
    reason: str | None = None
    resumed: bool = field(default=False, compare=False)
    """Whether a stored certificate served."""

    @classmethod
    def of(cls, proved: Verified, tolerance: Tolerance, reason: str | None) -> "Outcome":
        """`reason` is kept only if the bounds do not meet the tolerance."""
        status = proved.status_at(tolerance.width(proved.optimum.lower, proved.optimum.upper))
        why = (reason or Stop.BOUNDS_APART.value) if status == "stopped" else None
        return cls(status, proved.optimum, proved.dual, proved.gap, why)

    @property
    def settled(self) -> bool:
        return self.status in ("optimal", "infeasible")

    def to_json(self) -> dict[str, Any]:
        claims = {"optimum": self.optimum, "dual": self.dual, "gap": self.gap}
        bounds = {key: claim and claim.to_json() for key, claim in claims.items()}
        return {"status": self.status} | bounds | {"reason": self.reason}


class Job(NamedTuple):
    """Everything that a worker needs, so that it shares no files with its caller."""

    key: int
    game: Game
    policies: tuple[str, ...]
    tol: Fraction | None
    time_limit: float
    wants_certificate: bool = False
    stored: dict[str, Any] | None = None
    """An earlier certificate for the same class, not yet checked."""


class Done(NamedTuple):
    key: int
    outcome: Outcome
    certificate: dict[str, Any] | None = None
    """A certificate to store, which proves at least what the stored one did."""


def work(job: Job) -> Done:
    """Solve, unless the stored certificate is about this game and meets the tolerance."""
    space, tolerance = PolicySpace(job.game, job.policies), Tolerance.of(job.game, job.tol)
    earlier = Proof.accepted(job.stored, job.game)
    if earlier and (outcome := Outcome.of(earlier.bounds, tolerance, None)).settled:
        return Done(job.key, replace(outcome, resumed=True))
    budget = Budget(job.time_limit)
    result = certified(space, job.tol, budget, start=earlier and earlier.policy(space))
    best = Proof(result, result.certificate).joined(earlier, job.game)
    wanted = job.wants_certificate and best is not earlier
    outcome = Outcome.of(best.bounds, tolerance, result.reason)
    return Done(job.key, outcome, best.certificate if wanted else None)
