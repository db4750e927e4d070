"""The outcome of auditing one policy."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import Any, Literal

from cmarl_opt._base.interval import Interval
from cmarl_opt._base.numbers import ZERO, exact_text, short_text
from cmarl_opt._model.evaluation import ConstraintValue, Evaluation
from cmarl_opt._model.game import Game
from cmarl_opt._reports.blocks import Block, Reportable, Table
from cmarl_opt._reports.wording import class_name, constraint_blocks
from cmarl_opt._solving.result import ConstraintBounds

FindingKind = Literal[
    "optimal",
    "infeasible",
    "correlated",
    "outside class",
    "above optimum",
    "improvable",
    "stuck",
    "suboptimal",
    "undecided",
    "multipliers",
    "capped",
    "claim",
]


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    message: str

    def to_json(self) -> dict[str, str]:
        return asdict(self)


@dataclass(frozen=True, repr=False)
class Audit(Reportable):
    """A policy's standing in `game`, whose limits are loosened if a slack was asked for."""

    game: Game
    loosened_by: Fraction
    """The most by which a limit was loosened."""
    feasible: bool
    """Whether every limit is proved to be met."""
    value: Fraction
    constraints: tuple[ConstraintValue, ...]
    optimum: Interval
    suboptimality: Interval
    """optimum − value. It is negative only for a policy that is infeasible or outside the class."""
    correlations: dict[str, Fraction]
    """For each visited state where a joint table is no product: its distance from one."""
    gains: tuple[Interval, ...]
    """What each agent gains by its best feasible change alone, within the class; −inf if it has
    none. Empty if the policy is outside the class, or is shared."""
    findings: tuple[Finding, ...]
    settled: bool
    """Whether the optimum is known to the tolerance, and feasibility is decided."""
    width: Fraction = field(default=ZERO, kw_only=True)
    """How much greater than `value` the true value may be; 0 if it is exact."""
    policies: tuple[str, ...] = field(default=(), kw_only=True)
    """The words that name the class of `optimum`."""
    departures: tuple[str, ...] = field(default=(), kw_only=True)
    """Where an independent policy leaves that class."""
    loosenings: tuple[Fraction, ...] = field(default=(), kw_only=True)
    """By how much each limit was loosened."""

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.value, self.constraints, width=self.width)

    @property
    def in_class(self) -> bool:
        return not self.correlations and not self.departures

    def to_json(self) -> dict[str, Any]:
        gains = zip(self.game.agents, self.gains, strict=False)
        return self.evaluation.to_json() | {
            "policies": list(self.policies),
            "in_class": self.in_class,
            "loosened_by": exact_text(self.loosened_by),
            "loosenings": list(map(exact_text, self.loosenings)),
            "optimum": self.optimum.to_json(),
            "suboptimality": self.suboptimality.to_json(),
            "settled": self.settled,
            "correlations": {state: exact_text(far) for state, far in self.correlations.items()},
            "gains": [{"agent": agent.name} | gain.to_json() for agent, gain in gains],
            "findings": [finding.to_json() for finding in self.findings],
        }

    def blocks(self) -> Iterator[Block]:
        evaluation = self.evaluation
        verdict = "feasible" if self.feasible else "infeasible"
        verdict = verdict if evaluation.decided else "too near a limit to tell if it is feasible"
        yield f"The policy is {verdict}{self._loosening()}."
        figures = [evaluation.bounds, self.optimum, self.suboptimality]
        names = ["value", "optimum", "optimum − value"]
        yield Table(["", ""], list(zip(names, figures, strict=True)))
        yield f"The optimum is over {class_name(self.policies, self.game.horizon)}."
        yield from constraint_blocks(
            self.game,
            (
                ConstraintBounds(c.name, c.sense, c.limit, c.bounds, c.slack_bounds)
                for c in self.constraints
            ),
        )
        if not evaluation.exact:
            yield "The exact values would take too long, so they are enclosed in proved intervals."
        yield from (finding.message for finding in self.findings)
        if self.optimum.width and not self.settled and evaluation.decided:
            yield "The optimum is not known to the tolerance, but its bounds are proved."

    def _loosening(self) -> str:
        if len(set(self.loosenings)) > 1:
            pairs = zip(self.constraints, self.loosenings, strict=True)
            amounts = (f"{c.name} by {short_text(amount)}" for c, amount in pairs if amount)
            return f", with limits loosened: {', '.join(amounts)}"
        if self.loosened_by:
            return f", with every limit loosened by {short_text(self.loosened_by)}"
        return ""
